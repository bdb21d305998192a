"""The margin methods in a tabular world: the expert's visits, and best responses to a reward."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import scipy.sparse as sp

from ..data.tables import Table
from ..errors import FitError, InputError
from ..interfaces import Contest, Likelihood, Response, Starts
from ..kernels.dynamics import Dynamics
from ..kernels.jit import Array, pointers
from ..kernels.planners import Layered, Stationary, planner
from .planning import as_start, following
from .world import World

if TYPE_CHECKING:
    from .demos import Demos


def read_policy(table: Table, world: World) -> Array:
    """π by pair, from a table of state, action and [probability] that covers every state with a choice."""
    states, actions = world.coding.states(table), table.ids("action")
    pairs = world.pair(states.among(world.states), actions.among(world.actions))
    if pairs.min() < 0:
        raise table.error(row := pairs.argmin(), f"action {actions(row)} is not available in state {states(row)}.")
    table.distinct(pairs, "state and action")
    policy = np.bincount(pairs, table.amounts("probability") if "probability" in table else None, world.moves)
    sums = np.bincount(world.state_of, policy)[world.state_of]
    if (wrong := np.abs(sums - 1) > 0.005).any():
        state = world.states[int(world.state_of[wrong.argmax()])]
        raise InputError(
            f"{table.name}: the probabilities for state {str(state)!r} sum to {sums[wrong.argmax()]:.6g}, not 1."
        )
    return policy / sums


def _tails(demos: "Demos", shares: Array) -> Array:
    """What the episodes that were cut off would have gone on to do, by the observed action shares.

    Only the visited states have such shares, so transitions are renormalised over them.
    """
    world, cut = demos.world, np.flatnonzero(~demos.ended & (demos.decisions > 0) & (demos.weights > 0))
    cut = cut[demos.decisions[cut] < (world.horizon or np.inf)]
    visits, size, taken = np.zeros(world.moves), len(world.states), np.flatnonzero(shares)
    if not len(cut) or world.gamma == 0:
        return visits
    owner, known = world.state_of[taken], world.dynamics.terminal[:size].copy()
    known[owner] = True
    kept = np.flatnonzero(known)
    moves, place = world.dynamics.unpooled(taken)[:, kept], np.cumsum(known) - 1
    stays = np.flatnonzero(np.diff(moves.indptr) == 0)
    moves = moves + sp.csr_array((np.ones(len(stays)), (stays, place[owner[stays]])), moves.shape)
    moves.data /= np.repeat(moves.sum(axis=1), np.diff(moves.indptr))
    plan = planner(Dynamics.of(pointers(place[owner], len(kept)), moves), world.gamma, "fixed", world.horizon)
    plan.follow(shares[taken])

    def arrivals(episodes: Array) -> Array:
        last = demos.bounds[episodes + 1] - 1
        mass, there = (demos.weights[episodes] * world.gamma ** demos.decisions[episodes], demos.following[last])
        seen = (there >= 0) & known[there]
        unseen = np.bincount(np.searchsorted(taken, demos.pair[last[~seen]]), mass[~seen], len(taken))  # type: ignore[index]
        return np.bincount(place[there[seen]], mass[seen], len(kept)) + unseen @ moves

    if isinstance(plan, Layered):
        mass = np.zeros(len(kept))
        for step in range(demos.decisions[cut].min(), plan.horizon):
            flow, after = np.zeros(len(taken)), np.zeros(len(kept))
            plan.forward(plan.horizon - step, mass + arrivals(cut[demos.decisions[cut] == step]), flow, after)
            visits[taken], mass = visits[taken] + flow, after
    elif world.gamma == 1 and np.isinf(plan.dynamics.steps_to_end).any():
        raise InputError(
            "Some episodes were cut off where the demonstrations show no way to an end. Give a discount or a horizon."
        )
    else:
        visits[taken] = plan.visits(arrivals(cut))
    return visits


class TabularContest:
    def __init__(self, world: World, start: Array, shares: Array, expert: Array, divergence: str | None) -> None:
        self.world, self.start, self.expert = world, start, expert
        self.planner = planner(world.dynamics, world.gamma, "hard", world.horizon)
        visited, uniform = (
            np.bincount(world.state_of, shares)[world.state_of] > 0,
            1 / world.dynamics.choices[world.state_of],
        )
        # A deterministic policy attains the largest KL, and for those it is a bonus on each pair.
        if divergence == "kl":
            self.bonus = -np.log(np.where(visited, 0.9 * shares + 0.1 * uniform, uniform))
        else:
            self.bonus = visited * (1 - shares) * (divergence is not None)

    @classmethod
    def of_episodes(cls, demos: "Demos", divergence: str | None) -> "TabularContest":
        world, weights = demos.world, np.repeat(demos.weights, demos.decisions)
        if demos.pair is None:
            raise InputError("The margin methods need the actions. Add an action column, or use --method causal.")
        world.require_ending()
        counts = np.bincount(demos.pair, weights, world.moves)
        shares = counts / np.maximum(np.bincount(world.state_of, counts), 1e-300)[world.state_of]
        visits = np.bincount(demos.pair, weights * world.gamma**demos.step, world.moves) + _tails(demos, shares)
        mass = demos.weights * (demos.decisions > 0)
        return cls(
            world,
            np.bincount(demos.first, mass, len(world.states)) / mass.sum(),
            shares,
            visits / mass.sum(),
            divergence,
        )

    def respond(self, reward: Array, tolerance: float = 0.0, enough: float = np.inf) -> Response:
        if isinstance(plan := self.planner, Stationary):
            plan.aim_at(self.start, tolerance)
        if plan.solve(reward + self.bonus):
            rows = [_sparse(flow) for flow in plan.flows(self.start)]
            visits = rows[0] if len(rows) == 1 else sp.vstack(rows, format="csr")
            return Response(visits, (visits @ self.bonus).sum(keepdims=True))
        if not isinstance(plan, Stationary) or self.world.gamma < 1 or not (traps := plan.traps()).shape[0]:
            raise FitError("The best response could not be planned: the discount may be too close to 1.")
        return Response(traps, traps @ self.bonus, bounded=False)

    def rivals(self, table: Table) -> tuple[list[str], Array]:
        names, tables = table.split("policy")
        return names, np.array(
            [following(self.world, read_policy(own, self.world)).visits(self.start) for own in tables]
        )


def _sparse(values: Array) -> sp.csr_array:
    used = np.flatnonzero(values > 0)
    return sp.csr_array((values[used], used, np.array([0, len(used)])), (1, len(values)))


@dataclass(frozen=True, eq=False)
class KnownExpert:
    """An expert's whole policy, in place of episodes. Each state is an episode of one decision."""

    world: World
    policy: Array
    weights: Array  # the start distribution
    notes: tuple[str, ...] = ()
    digest: int = 0

    @classmethod
    def read(cls, table: Table, world: World, start: Any) -> "KnownExpert":
        world.require_ending()
        return cls(world, read_policy(table, world), as_start(world, start))

    @property
    def labels(self) -> pl.Series:
        return self.world.states

    @property
    def decisions(self) -> Array:
        return 1 * ~self.world.dynamics.terminal[: len(self.weights)]

    def likelihood(self, method: str) -> Likelihood:
        raise InputError("A policy table has no likelihood. Give episodes, or use a margin method.")

    def contest(self, divergence: str | None) -> Contest:
        visits = following(self.world, self.policy).visits(self.weights)
        return TabularContest(self.world, self.weights, self.policy, visits, divergence)

    def weighted(self, weights: Array) -> "KnownExpert":
        raise InputError("A known policy has no sampling error, so there is nothing to resample or hold out.")

    def uniform_log_likelihood(self) -> float:
        return float("nan")

    def starts(self) -> Starts:
        steps = self.world.horizon or (int(5 / (1 - self.world.gamma)) if self.world.gamma < 1 else 10**6)
        return Starts(np.arange(len(self.weights)), np.full(len(self.weights), steps), self.weights)
