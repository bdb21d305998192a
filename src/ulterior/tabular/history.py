"""Worlds whose state also holds the K states before it."""

from dataclasses import replace

import numpy as np
import polars as pl
import scipy.sparse as sp

from ..errors import InputError
from ..kernels.dynamics import Dynamics
from ..kernels.histories import histories
from ..kernels.jit import Array, kernel, ranges
from .demos import Demos
from .world import Past, World

ARROW = " > "


def remembering(world: World, length: int) -> World:
    """The world over the histories that can occur. Its first states are the base ones, with no past."""
    moves, dynamics, size = world.dynamics.unpooled().tocoo(), world.dynamics, len(world.states)
    keys, arc_of = np.unique(world.state_of[moves.row].astype(np.int64) * size + moves.col, return_inverse=True)
    indptr = np.searchsorted(keys, np.arange(size + 1) * size)
    paths, start, _, head = histories(indptr, keys % size, length, 300 * max(1, moves.nnz / len(keys)))
    state = paths[:, -1]
    pair = ranges(dynamics.first[state], dynamics.choices[state])
    outcome_start = np.searchsorted(moves.row, np.arange(world.moves + 1))
    outcomes = np.diff(outcome_start)[pair]
    entry, owner = (
        ranges(outcome_start[pair], outcomes),
        np.repeat(np.repeat(np.arange(len(paths)), dynamics.choices[state]), outcomes),
    )
    following = head[start[owner] + arc_of[entry] - indptr[state[owner]]]
    matrix = sp.csr_array((moves.data[entry], following, np.append(0, np.cumsum(outcomes))), (len(pair), len(paths)))
    again = (paths[owner, :-1] == moves.col[entry, None]).any(axis=1)
    revisit = np.bincount(np.repeat(np.arange(len(pair)), outcomes), moves.data[entry] * again)
    names = pl.DataFrame(
        {
            str(i): world.states.cast(pl.String).gather(pl.Series(codes).replace(-1, None))
            for i, codes in enumerate(paths.T)
        }
    )
    return replace(
        world,
        dynamics=Dynamics.of(np.append(0, np.cumsum(dynamics.choices[state])), matrix),
        states=names.select(state=pl.concat_str(pl.all(), separator=ARROW, ignore_nulls=True)).to_series(),
        action_of=world.action_of[pair],
        sources=tuple(source.through(pair) for source in world.sources),
        past=Past(world, length, state, pair, revisit),
    )


@kernel
def _follow(rows: tuple[Array, Array, Array], current: Array, bounds: Array, state: Array, following: Array) -> int:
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


def lift(demos: Demos, world: World) -> Demos:
    """Demonstrations in the base world, as seen in the one that remembers."""
    if world.past is None:
        return demos
    state, following = demos.state.copy(), demos.following.copy()
    if (i := _follow(world.dynamics.rows, world.past.state, demos.bounds, state, following)) >= 0:
        episode = int(np.searchsorted(demos.bounds, i, "right")) - 1
        here, there = (str(demos.world.states[int(codes[i])]) for codes in (demos.state, demos.following))
        raise InputError(
            f"Episode {str(demos.labels[episode])!r}, step {i - demos.bounds[episode]}: the model has no "
            f"history for the move from state {here!r} to {there!r}, which it never saw."
        )
    pair = None if demos.pair is None else world.pair(state, demos.world.action_of[demos.pair])
    return replace(demos, world=world, state=state, pair=pair, following=following)
