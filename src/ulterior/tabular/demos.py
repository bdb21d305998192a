"""Demonstrations in a tabular world: every decision as codes, checked against the transitions."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from ..errors import InputError
from ..interfaces import Contest, Likelihood, Starts
from ..kernels import tallies
from ..kernels.jit import Array, in_parallel, spans
from .contest import TabularContest
from .likelihood import TabularLikelihood
from .log import CONTINUOUS, Log
from .world import END, World


@dataclass(frozen=True, eq=False)
class Demos:
    """Episode e is the decisions bounds[e] : bounds[e + 1]."""

    world: World
    labels: pl.Series
    weights: Array
    bounds: Array
    first: Array  # by episode: its first state
    ended: Array  # by episode: whether it reached a terminal state
    state: Array
    pair: Array | None  # None where the actions were not logged
    following: Array  # −1 where the last decision's outcome is not known
    notes: tuple[str, ...] = ()

    @cached_property
    def decisions(self) -> Array:
        return np.diff(self.bounds)

    @cached_property
    def step(self) -> Array:
        return np.arange(len(self.state)) - np.repeat(self.bounds[:-1], self.decisions)

    @property
    def digest(self) -> int:
        past, chosen = self.world.past, self.state if self.pair is None else self.pair
        chosen = chosen if past is None else (past.state if self.pair is None else past.pair)[chosen]
        return zlib.crc32(chosen.astype(np.int32, copy=False).data, zlib.crc32(self.bounds.data))

    def likelihood(self, method: str) -> Likelihood:
        return TabularLikelihood(self, method)

    def contest(self, divergence: str | None) -> Contest:
        return TabularContest.of_episodes(self, divergence)

    def weighted(self, weights: Array) -> "Demos":
        return replace(self, weights=weights)

    def uniform_log_likelihood(self) -> float:
        dynamics = self.world.dynamics
        counts = tallies.count(self.state, self.bounds, self.weights, dynamics.size)
        total = -counts @ np.log(np.maximum(dynamics.choices, 1))
        if self.pair is not None:
            return float(total)
        _, chances, decision = tallies.explanations(
            dynamics.rows, dynamics.chances, dynamics.states, self.state, self.following
        )
        return float(total + np.repeat(self.weights, self.decisions) @ np.log(np.bincount(decision, chances)))

    def starts(self) -> Starts:
        # An episode that ended might have gone on for longer.
        lengths = np.where(self.ended, self.world.horizon or 100 * self.decisions.max(), self.decisions)
        return Starts(self.first, lengths, self.weights)


def _known_states(log: Log, world: World) -> tuple[Array, Array]:
    """The codes of each row's state and of each episode's final one."""
    state, final = log.state.among(world.states), log.state._replace(codes=log.final).among(world.states)
    source = "the demonstrations that the model was fitted to" if world.estimated else "the transitions"
    if state.min() < 0:
        label = log.state(row := state.argmin())
        hint = f" {CONTINUOUS}" if "." in label and not world.coding.widths else ""
        raise log.episodes.error(row, f"state {label} is not in {source}.{hint}")
    if (unknown := (final < 0) & (log.final >= 0) & ~log.terminated).any():
        label = log.state._replace(codes=log.final)(unknown.argmax())
        raise log.episodes.error(log.last[unknown.argmax()], f"next state {label} is not in {source}.")
    return state, final


def index(log: Log, world: World) -> Demos:
    """Check a log against a world, and code it."""
    episodes, dynamics, last = log.episodes, world.dynamics, log.last
    state, final = _known_states(log, world)
    closing = log.closing | (dynamics.terminal[state[last]] & (log.action is None))
    following = np.roll(state, -1)
    following[last] = final
    action = None if log.action is None else log.action.among(world.actions)
    rows, first = None, state[episodes.starts[:-1]]
    bounds = episodes.starts - np.concatenate([[0], np.cumsum(closing)])
    if closing.any():
        rows = np.ones(len(state), bool)
        rows[last[closing]] = False
        state, following, action = state[rows], following[rows], None if action is None else action[rows]
    lengths = np.diff(bounds)
    if not lengths @ episodes.weights:
        raise InputError(f"{episodes.table.name} holds no decision: every episode is a single state.")

    def error(decision: int, problem: str) -> InputError:
        return episodes.error(decision if rows is None else np.flatnonzero(rows)[decision], problem)

    def name(code: int) -> str:
        return repr(END if code < 0 else str(world.states[int(code)]))

    if world.horizon is not None and lengths.max() > world.horizon:
        problem = f"the episode has {lengths.max():,} decisions, more than the horizon of {world.horizon:,}."
        raise error(bounds[lengths.argmax()] + world.horizon, problem)
    ending = bounds[1:][log.terminated & (lengths > 0)] - 1
    unsettled = ending[(following[ending] < 0) | ~dynamics.terminal[following[ending]]]
    if world.end >= 0:
        following[unsettled] = world.end
    pair = None
    if action is not None or world.estimated == "moves":
        pair = world.pair(state, following if action is None else action)
        if pair.min() < 0:
            i = int(pair.argmin())
            if log.action is None:
                raise error(i, f"the move from {name(state[i])} to {name(following[i])} was never seen in fitting.")
            label = log.action(i if rows is None else np.flatnonzero(rows)[i])
            why = ", which is terminal. Leave a final state's action empty" if dynamics.terminal[state[i]] else ""
            raise error(i, f"action {label} is not available in state {name(state[i])}{why}.")

    arrays = (dynamics.rows, dynamics.states, state, np.empty(0, np.int32) if pair is None else pair)
    if world.end < 0 and (i := tallies.settle(*arrays, dynamics.terminal, following, unsettled)) >= 0:
        raise error(i, f"it is marked as terminated, but it leads from state {name(state[i])} to no terminal state.")
    if pair is None or not world.estimated:  # Estimated dynamics rule nothing out.
        found = in_parallel(lambda span: tallies.first_impossible(*arrays, following, span), spans(len(state), 200_000))
        if (i := min((i for i in found if i >= 0), default=-1)) >= 0:
            move = f"no action in state {name(state[i])} can" if pair is None else f"{world.describe(pair[i])} cannot"
            raise error(i, f"by the transitions, {move} lead to state {name(following[i])}.")
    outcome = following[np.maximum(bounds[1:] - 1, 0)]
    if pair is not None:  # A last decision with one outcome has a known one.
        open_ = bounds[1:][(outcome < 0) & (lengths > 0)] - 1
        entry = dynamics.indptr[pair[open_]]
        sure = (dynamics.indptr[pair[open_] + 1] == entry + 1) & (dynamics.indices[entry] < dynamics.states)
        following[open_[sure]] = dynamics.indices[entry[sure]]
        outcome = following[np.maximum(bounds[1:] - 1, 0)]
    ended = (outcome >= 0) & dynamics.terminal[outcome] & (lengths > 0)
    notes = episodes.notes + ("There is no action column, so each move's possible actions are summed over.",) * (
        pair is None
    )
    return Demos(world, episodes.labels, episodes.weights, bounds, first, ended, state, pair, following, notes)
