"""Worlds whose state also holds the K states before it."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np
import polars as pl
import scipy.sparse as sp

from ...choice.tabular import Decisions
from ...data.labels import labels_at
from ...kernels.bellman import Rows
from ...kernels.dynamics import Dynamics
from ...kernels.histories import histories
from ...kernels.jit import Array, kernel, ranges
from .process import Past, Process

ARROW = " > "
P = TypeVar("P", bound=Process)


def remembering(world: P, length: int) -> P:
    """The world over the histories that can occur. Its first states are the base ones, with no past."""
    dynamics, size = world.dynamics, len(world.states)
    outcomes = dynamics.unpooled().tocoo()
    arcs, arc_of = np.unique(world.state_of[outcomes.row].astype(np.int64) * size + outcomes.col, return_inverse=True)
    first_arc = np.searchsorted(arcs, np.arange(size + 1) * size)
    found = histories(first_arc, arcs % size, length, 300 * max(1, outcomes.nnz / len(arcs)))
    state = found.paths[:, -1]
    choices = dynamics.choices[state]
    pair = ranges(dynamics.first[state], choices)
    first_outcome = np.searchsorted(outcomes.row, np.arange(world.moves + 1))
    counts = np.diff(first_outcome)[pair]
    # From here on, one entry for each outcome of each history's pairs.
    outcome = ranges(first_outcome[pair], counts)
    history = np.repeat(np.repeat(np.arange(len(state)), choices), counts)
    following = found.head[found.start[history] + arc_of[outcome] - first_arc[state[history]]]
    chances = outcomes.data[outcome]
    matrix = sp.csr_array((chances, following, np.append(0, np.cumsum(counts))), (len(pair), len(state)))
    returns = (found.paths[history, :-1] == outcomes.col[outcome, None]).any(axis=1)
    revisit = np.bincount(np.repeat(np.arange(len(pair)), counts), chances * returns)
    names = world.states.cast(pl.String)
    steps = [labels_at(names, codes).alias(str(age)) for age, codes in enumerate(found.paths.T)]
    labels = pl.DataFrame(steps).select(state=pl.concat_str(pl.all(), separator=ARROW, ignore_nulls=True))
    return with_past(
        Past(world, length, state, pair, revisit),
        Dynamics.of(np.append(0, np.cumsum(choices)), matrix),
        labels["state"],
    )  # type: ignore[return-value]


def base_states(world: Process) -> Array:
    """By state: the one that it is without its history."""
    return np.arange(len(world.states)) if world.past is None else world.past.state


def with_past(past: Past, dynamics: Dynamics, states: pl.Series) -> Process:
    base = past.base
    action_of = base.action_of[past.pair]
    return replace(
        base, dynamics=dynamics, states=states, action_of=action_of, feature_sources=(), parts=None, past=past
    )


@kernel
def _follow(rows: Rows, current: Array, bounds: Array, state: Array, following: Array) -> int:
    """Replace base states by histories; return a decision whose outcome cannot occur, or −1."""
    first, indptr, indices = rows
    for episode in range(len(bounds) - 1):
        for i in range(bounds[episode], bounds[episode + 1]):
            if i > bounds[episode]:
                state[i] = following[i - 1]
            found = -1
            for entry in range(indptr[first[state[i]]], indptr[first[state[i] + 1]]):
                if current[indices[entry]] == following[i]:
                    found = indices[entry]
            if found < 0 and following[i] >= 0:
                return i
            following[i] = found
    return -1


def lift(decisions: Decisions, world: Process, error: Callable[[int, str], Exception]) -> Decisions:
    """Decisions in the base world, as seen in the one that remembers."""
    if world.past is None:
        return decisions
    state, following = decisions.state.copy(), decisions.following.copy()
    bad = _follow(world.dynamics.rows, world.past.state, decisions.bounds, state, following)
    if bad >= 0:
        here, there = (str(world.base.states[int(codes[bad])]) for codes in (decisions.state, decisions.following))
        raise error(bad, f"the model has no history for the move from state {here!r} to {there!r}, which it never saw.")
    pair = None if decisions.pair is None else world.pair(state, world.base.action_of[decisions.pair])
    return Decisions(decisions.bounds, state, pair, following)
