"""The causal and maximum-entropy likelihoods of a tabular world.

Each decision adds a *term*: Q(s, a) − V(s) or, for `maxent` where the outcome s′ is known,
r(s, a) + V(s′) − V(s), which adds up over an episode to r(τ) − log Z. Where the action is hidden,
the decision adds the log of Σ P(s′ | s, a) exp(term) over its *candidates*, the actions that explain it.

The gradient comes from one adjoint pass w: (I − γ Π P)ᵀ w = the terms' derivative by V.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..data.labels import encode_integers
from ..errors import FitError, InputError
from ..kernels import tallies
from ..kernels.bellman import Seen
from ..kernels.jit import Array, PerThread, Span, pointers
from ..kernels.planners import Layered, Setup, Stationary
from .base import Evaluation, Likelihood, Peaks, Slope, Tally

NEVER_ENDS = "At these weights episodes would all but never end, so the likelihood has no derivatives."


@dataclass(frozen=True, eq=False)
class Decisions:
    """Episode e is the decisions bounds[e] : bounds[e + 1]."""

    bounds: Array
    state: Array
    pair: Array | None  # None where the actions were not logged
    following: Array  # −1 where the last decision's outcome is not known

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.bounds)

    @cached_property
    def step(self) -> Array:
        return np.arange(len(self.state)) - np.repeat(self.bounds[:-1], self.lengths)


class Groups(NamedTuple):
    """Equal decisions merged, and sorted by layer: the decisions left to go."""

    of: Array  # by decision
    size: int
    seen: Seen  # by candidate
    layer_start: Array  # into the candidates
    owner: Array | None = None  # by candidate: its group, where actions are hidden
    first: Array | None = None  # and by group: its first candidate
    log_chances: Array | None = None  # by candidate: of the outcome

    @property
    def layer(self) -> Array:
        """Of each candidate."""
        return np.repeat(np.arange(len(self.layer_start) - 1), np.diff(self.layer_start))

    def span(self, layer: int) -> Span:
        return int(self.layer_start[layer]), int(self.layer_start[layer + 1])


def _groups(decisions: Decisions, setup: Setup, allowed: Array) -> Groups:
    dynamics = setup.dynamics
    by_outcome = setup.rule == "optimistic"
    keys = decisions.state if decisions.pair is None else decisions.pair
    if decisions.pair is None or by_outcome:
        keys = encode_integers(keys.astype(np.int64) * (dynamics.size + 1) + decisions.following + 1).codes
    if setup.horizon is not None:
        remaining = np.repeat(allowed, decisions.lengths) - decisions.step
        keys = remaining * (int(keys.max()) + 1) + keys
    ids = encode_integers(keys)
    example = tallies.examples(ids.codes, len(ids.labels))
    hidden = {}
    if decisions.pair is None:
        pair, chances, owner = tallies.explanations(
            dynamics.rows, dynamics.chances, dynamics.states, decisions.state[example], decisions.following[example]
        )
        if np.bincount(owner, minlength=len(example)).min() == 0:
            raise InputError("The demonstrations have no actions, and a move that the model's dynamics never make.")
        hidden = {"owner": owner, "first": pointers(owner, len(example))[:-1], "log_chances": np.log(chances)}
        example = example[owner]
    else:
        pair = decisions.pair[example]
    state = decisions.state[example]
    following = decisions.following[example] if by_outcome else np.full_like(state, -1)
    layer_start = (
        np.array([0, len(state)]) if setup.horizon is None else pointers(remaining[example], setup.horizon + 1)
    )
    return Groups(ids.codes, len(ids.labels), (state, pair, following), layer_start, **hidden)


def _peaks(decisions: Decisions, setup: Setup, allowed: Array) -> Peaks:
    """V is convex in the reward, and the value of where an episode was cut off counts with a plus sign."""
    if decisions.pair is None:
        return "unknown"
    last = decisions.following[decisions.bounds[1:] - 1]
    unseen = np.where((last >= 0) & setup.dynamics.terminal[last], 0.0, np.inf)  # decisions after each episode
    if setup.horizon is not None:
        unseen = np.minimum(unseen, allowed - decisions.lengths)
    known_outcomes = (last >= 0).all() or setup.horizon is not None
    if setup.discount == 0 or (setup.rule == "optimistic" and not unseen.any() and known_outcomes):
        return "one"  # It is a logit.
    return "often several" if setup.discount > 0.99 and unseen.max() > 10 else "perhaps several"


class Workspace:
    """One thread's planner and adjoint. Each plan starts from the last, which only makes it quicker."""

    def __init__(self, setup: Setup, precise: bool) -> None:
        self.plan = setup.planner()
        self.adjoint = np.zeros_like(self.plan.values)
        self.holder: object = None  # stands for the evaluation whose plan this is
        # The residual of an exact solve. The error of an expansion's gradient is its square.
        self.exact = 1e-12 if precise or setup.dynamics.size < 500 else max(1e-11, 2e-5 * (1 - setup.discount))
        if precise and isinstance(self.plan, Stationary):
            self.plan.goal = 1e-13

    def layers(self, solved: bool = False) -> Iterator[tuple[int, int]]:
        """Enter each layer of the plan, last decision first: its index and its successor's."""
        plan = self.plan
        if isinstance(plan, Stationary):
            yield 0, 0
            return
        enter = plan.recall if solved else plan.enter
        for layer in range(1, plan.horizon + 1):
            enter(layer)
            yield layer, layer - 1


class TabularLikelihood(Likelihood):
    """Episode e began with allowed[e] decisions to go. If `discounting`, the discount is the rule's one parameter."""

    def __init__(self, decisions: Decisions, setup: Setup, allowed: Array, discounting: bool = False) -> None:
        self.bounds = decisions.bounds
        self.setup = setup
        self.discounting = discounting
        self.groups = _groups(decisions, setup, allowed)
        self.peaks = _peaks(decisions, setup, allowed)
        self.workspace = PerThread(partial(Workspace, setup, discounting))
        self._counted = (np.empty(0), np.empty(0))

    def group_counts(self, weights: Array) -> Array:
        known, counts = self._counted
        if known is not weights:
            counts = tallies.count(self.groups.of, self.bounds, weights, self.groups.size)
            self._counted = weights, counts
        return counts

    def evaluate(
        self, reward: Array, parameters: Array, weights: Array, rough: float = 0.0
    ) -> "TabularEvaluation | None":
        space, groups = self.workspace.get(), self.groups
        plan = space.plan
        space.holder = holder = object()
        if self.discounting:
            if parameters[0] >= 1:
                return None
            plan.rediscount(float(parameters[0]))
        if isinstance(plan, Layered):
            plan.load_reward(reward)
        elif not plan.solve(reward, rough):
            return None
        values = plan.values.reshape(-1, plan.dynamics.size)
        terms = np.empty(len(groups.seen[0]))
        for now, after in space.layers():
            here = values[now] if isinstance(plan, Layered) else plan.backed
            tallies.terms(plan.q, plan.reward, here, values[after], groups.seen, groups.span(now), terms)
        if not np.isfinite(terms.sum()):
            return None
        posterior = None
        if groups.first is not None and groups.log_chances is not None:
            joint = terms + groups.log_chances
            terms = np.logaddexp.reduceat(joint, groups.first)
            posterior = np.exp(joint - terms[groups.owner])
        kept = plan.values.copy() if isinstance(plan, Stationary) else None
        solution = Solution(holder, reward, plan.discount, kept)
        return TabularEvaluation(self, solution, terms, posterior, weights, self.group_counts(weights))


class Solution(NamedTuple):
    """Enough to bring a plan back."""

    holder: object
    reward: Array
    discount: float
    values: Array | None


@dataclass(eq=False)
class TabularEvaluation(Evaluation):
    likelihood: TabularLikelihood
    solution: Solution
    terms: Array  # by group
    posterior: Array | None  # by candidate, where actions are hidden
    weights: Array
    group_counts: Array

    def __post_init__(self) -> None:
        self.total = float(self.group_counts @ self.terms)

    @cached_property
    def by_episode(self) -> Array:
        totals = np.empty(len(self.weights))
        tallies.add_up(self.likelihood.groups.of, self.likelihood.bounds, self.terms, totals)
        return totals

    @property
    def shares(self) -> Array:
        return self.terms[self.likelihood.groups.of]

    def distinct_shares(self) -> tuple[Array, Array]:
        return self.terms, self.group_counts

    def reweighted(self, weights: Array) -> "TabularEvaluation":
        return replace(self, weights=weights, group_counts=self.likelihood.group_counts(weights))

    @property
    def counts(self) -> Array:
        """How often each candidate was taken."""
        owner = self.likelihood.groups.owner
        return self.group_counts if owner is None else self.group_counts[owner] * self.posterior

    def tally(self) -> Tally:
        groups = self.likelihood.groups
        return Tally(groups.layer, groups.seen[1], self.counts)

    def workspace(self) -> Workspace:
        """This thread's workspace, holding this evaluation's plan."""
        space, solution = self.likelihood.workspace.get(), self.solution
        if space.holder is not solution.holder:
            space.plan.rediscount(solution.discount)
            if isinstance(space.plan, Stationary) and solution.values is not None:
                space.plan.restore(solution.reward, solution.values)
            else:
                space.plan.solve(solution.reward)
            space.holder = solution.holder
        return space

    def solve_adjoint(self, space: Workspace, rough: float) -> Array:
        """Find a stationary plan's w, and return the terms' derivative by Q."""
        plan, groups = space.plan, self.likelihood.groups
        assert isinstance(plan, Stationary)
        by_value, nothing = np.zeros((2, plan.dynamics.size))
        by_q = np.zeros_like(plan.q)
        tallies.seed(self.counts, groups.seen, groups.span(0), by_q, by_value, by_value)
        plan.push(nothing, by_q, by_value, (0, plan.dynamics.states))
        if not plan.occupancy(by_value, space.adjoint, rough or space.exact):
            raise FitError(NEVER_ENDS)
        return by_q

    def _flows(self, space: Workspace, rough: float) -> Iterator[tuple[Array, Array]]:
        """For each layer, first decision first: the derivative by its Q, and the values that follow it."""
        plan, groups, counts = space.plan, self.likelihood.groups, self.counts
        if isinstance(plan, Stationary):
            by_q = self.solve_adjoint(space, rough)
            yield by_q + plan.policy * space.adjoint[plan.dynamics.state_of], plan.values
            return
        space.adjoint[:] = 0
        for layer in range(plan.horizon, 0, -1):
            flow = np.zeros_like(plan.q)
            now, after = space.adjoint[layer], space.adjoint[layer - 1]
            tallies.seed(counts, groups.seen, groups.span(layer), flow, now, after)
            plan.forward(layer, now, flow, after)
            yield flow, plan.values[layer - 1]

    def pullback(self, weights: Array | None = None, rough: float = 0.0) -> Slope:
        likelihood, groups = self.likelihood, self.likelihood.groups
        if weights is not None:
            return replace(self, group_counts=np.bincount(groups.of, weights, groups.size)).pullback(rough=rough)
        space, dynamics = self.workspace(), likelihood.setup.dynamics
        pairs = dynamics.pairs
        by_reward, by_discount = np.zeros(pairs), 0.0
        for flow, after in self._flows(space, rough):
            by_reward += flow[:pairs]
            if likelihood.discounting:
                # A change in γ pays each pair E[V′]. Where nothing ends, the level of V cancels, and only adds error.
                level = 0.0 if dynamics.terminal.any() else after.mean()
                by_discount += flow[:pairs] @ (dynamics.matrix @ (after - level))[:pairs]
        if likelihood.setup.rule == "optimistic":
            _, pair, following = groups.seen
            by_reward += np.bincount(pair, self.counts * (following >= 0), pairs)
        return Slope(by_reward, np.array([by_discount] if likelihood.discounting else []))
