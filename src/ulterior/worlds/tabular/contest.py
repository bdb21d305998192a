"""The margin methods in a tabular world: the expert's visits, and best responses to a reward."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import scipy.sparse as sp

from ...choice.base import BEST, Choice, Contest, Likelihood, Response
from ...choice.tabular import Decisions
from ...data.tables import Table
from ...errors import FitError, InputError
from ...kernels.dynamics import Dynamics
from ...kernels.jit import Array, pointers
from ...kernels.planners import Layered, Setup, Stationary
from ..base import Demonstrations
from ..starts import Starts
from .planning import MOST_STEPS, StartLike, as_start, following
from .process import Process


def read_policy(table: Table, world: Process) -> Array:
    """π by pair, from a table of state, action and [probability] that covers every state with a choice."""
    states, actions = world.coding.states(table).ids, world.coding.actions(table)
    pairs = world.pair(states.among(world.states), actions.among(world.actions))
    if pairs.min() < 0:
        row = pairs.argmin()
        raise table.error(row, f"action {actions(row)} is not available in state {states(row)}.")
    table.distinct(pairs, "state and action")
    policy = np.bincount(pairs, table.amounts("probability") if "probability" in table else None, world.moves)
    sums = np.bincount(world.state_of, policy)[world.state_of]
    wrong = np.abs(sums - 1) > 0.005
    if wrong.any():
        state = str(world.states[int(world.state_of[wrong.argmax()])])
        raise InputError(
            f"{table.name}: the probabilities for state {state!r} sum to {sums[wrong.argmax()]:.6g}, not 1."
        )
    return policy / sums


def _tails(world: Process, decisions: Decisions, weights: Array, shares: Array) -> Array:
    """What the episodes with these `weights` would have gone on to do, by the observed action shares.

    Only the visited states have such shares, so transitions are renormalised over them.
    """
    lengths = decisions.lengths
    cut = np.flatnonzero((weights > 0) & (lengths > 0) & (lengths < (world.horizon or np.inf)))
    visits = np.zeros(world.moves)
    if not len(cut) or world.gamma == 0:
        return visits
    taken = np.flatnonzero(shares)
    state_of = world.state_of[taken]
    known = world.terminal.copy()
    known[state_of] = True
    size, code_of = int(known.sum()), np.cumsum(known) - 1
    outcomes = world.dynamics.unpooled(taken)[:, np.flatnonzero(known)]
    stays = np.flatnonzero(np.diff(outcomes.indptr) == 0)
    outcomes = outcomes + sp.csr_array((np.ones(len(stays)), (stays, code_of[state_of[stays]])), outcomes.shape)
    outcomes.data /= np.repeat(outcomes.sum(axis=1), np.diff(outcomes.indptr))
    dynamics = Dynamics.of(pointers(code_of[state_of], size), outcomes)
    planner = Setup(dynamics, world.gamma, "fixed", world.horizon).planner()
    planner.follow(shares[taken])

    def arrivals(episodes: Array) -> Array:
        assert decisions.pair is not None
        last = decisions.bounds[episodes + 1] - 1
        mass = weights[episodes] * world.gamma ** lengths[episodes]
        there = decisions.following[last]
        seen = (there >= 0) & known[there]
        unseen = np.bincount(np.searchsorted(taken, decisions.pair[last[~seen]]), mass[~seen], len(taken))
        return np.bincount(code_of[there[seen]], mass[seen], size) + unseen @ outcomes

    if isinstance(planner, Layered):
        mass = np.zeros(size)
        for step in range(lengths[cut].min(), planner.horizon):
            flow, after = np.zeros(len(taken)), np.zeros(size)
            planner.forward(planner.horizon - step, mass + arrivals(cut[lengths[cut] == step]), flow, after)
            visits[taken] += flow
            mass = after
    elif world.gamma == 1 and np.isinf(dynamics.steps_to_end).any():
        raise InputError(
            "Some episodes were cut off where the demonstrations show no way to an end. Give a discount or a horizon."
        )
    else:
        visits[taken] = planner.visits(arrivals(cut))
    return visits


class TabularContest:
    """`shares` is the expert's policy, as far as it was seen, and `expert` its visits from `start`."""

    def __init__(self, world: Process, start: Array, shares: Array, expert: Array, divergence: str | None) -> None:
        self.world = world
        self.start = start
        self.expert = expert
        self.planner = world.setup(BEST).planner()
        visited = np.bincount(world.state_of, shares)[world.state_of] > 0
        # A deterministic policy attains the largest KL, and for those it is a bonus on each pair.
        if divergence == "kl":
            uniform = 1 / world.dynamics.choices[world.state_of]
            self.bonus = -np.log(np.where(visited, 0.9 * shares + 0.1 * uniform, uniform))
        elif divergence == "disagreement":
            self.bonus = visited * (1 - shares)
        else:
            self.bonus = np.zeros(world.moves)

    @classmethod
    def of_episodes(
        cls, world: Process, decisions: Decisions, weights: Array, first: Array, ended: Array, divergence: str | None
    ) -> Self:
        if decisions.pair is None:
            raise InputError("The margin methods need the actions. Add an action column, or use `method='causal'`.")
        world.require_ending()
        by_decision = np.repeat(weights, decisions.lengths)
        counts = np.bincount(decisions.pair, by_decision, world.moves)
        shares = counts / np.maximum(np.bincount(world.state_of, counts), 1e-300)[world.state_of]
        visits = np.bincount(decisions.pair, by_decision * world.gamma**decisions.step, world.moves)
        visits += _tails(world, decisions, weights * ~ended, shares)
        mass = weights * (decisions.lengths > 0)
        start = np.bincount(first, mass, len(world.states))
        return cls(world, start / mass.sum(), shares, visits / mass.sum(), divergence)

    def respond(self, reward: Array, tolerance: float = 0.0, enough: float = np.inf) -> Response:
        planner = self.planner
        if isinstance(planner, Stationary):
            planner.aim_at(self.start, tolerance)
        if planner.solve(reward + self.bonus):
            rows = [_sparse(flow) for flow in planner.flows(self.start)]
            visits = rows[0] if len(rows) == 1 else sp.vstack(rows, format="csr")
            return Response(visits, (visits @ self.bonus).sum(keepdims=True))
        if isinstance(planner, Stationary) and self.world.gamma == 1:
            traps = planner.traps()
            if traps.shape[0]:
                return Response(traps, traps @ self.bonus, bounded=False)
        raise FitError("The best response could not be planned: its values overflow.")

    def rivals(self, table: Table) -> dict[str, Array]:
        policies = {name: read_policy(rows, self.world) for name, rows in table.split("policy").items()}
        return {name: following(self.world, policy).visits(self.start) for name, policy in policies.items()}


def _sparse(values: Array) -> sp.csr_array:
    used = np.flatnonzero(values > 0)
    return sp.csr_array((values[used], used, np.array([0, len(used)])), (1, len(values)))


@dataclass(frozen=True, eq=False, kw_only=True)
class KnownExpert(Demonstrations):
    """An expert's whole policy, in place of episodes. Each state is an episode, weighted by its chance to be first."""

    world: Process
    policy: Array

    @classmethod
    def read(cls, table: Table, world: Process, start: StartLike) -> Self:
        world.require_ending()
        return cls(world=world, labels=world.states, weights=as_start(world, start), policy=read_policy(table, world))

    @property
    def lengths(self) -> Array:
        return 1 * ~self.world.terminal

    def likelihood(self, choice: Choice) -> Likelihood:
        raise InputError("A policy table has no likelihood. Give episodes, or use a margin method.")

    def contest(self, divergence: str | None) -> Contest:
        visits = following(self.world, self.policy).visits(self.weights)
        return TabularContest(self.world, self.weights, self.policy, visits, divergence)

    def weighted(self, weights: Array) -> Self:
        raise InputError("A known policy has no sampling error, so there is nothing to resample or hold out.")

    def starts(self) -> Starts:
        world = self.world
        steps = world.horizon or (int(5 / (1 - world.gamma)) if world.gamma < 1 else MOST_STEPS)
        return Starts(np.arange(len(self.weights)), np.full(len(self.weights), steps), self.weights)
