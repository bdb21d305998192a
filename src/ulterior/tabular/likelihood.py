"""The causal and maximum-entropy likelihoods of a tabular world, with exact derivatives.

Each decision adds a *term*: Q(s, a) − V(s) or, for `maxent` where the outcome s′ is known,
r(s, a) + V(s′) − V(s), which adds up over an episode to r(τ) − log Z. Where the action is hidden,
the decision adds the log of Σ P(s′ | s, a) exp(term) over its candidate actions.

The gradient comes from one adjoint pass w. The information is −Σ w(s) Var_π(dQ), less the variance
of dV over the outcomes for `maxent`, and less the candidates' posterior variance (Louis's formula).
"""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from ..data.labels import encode_integers
from ..errors import FitError, InputError
from ..interfaces import Objective, Tally
from ..kernels import bellman, tallies
from ..kernels.jit import Array, aligned, in_parallel, pointers
from ..kernels.planners import Layered, Stationary, planner

if TYPE_CHECKING:
    from .demos import Demos
    from .world import World


def soft_planner(world: "World", method: str, longest: int) -> Stationary | Layered:
    """The planner behind a likelihood, for episodes of at most `longest` decisions."""
    horizon = world.horizon
    if method == "maxent" and world.gamma < 1:
        raise InputError("--method maxent takes no discount. Leave it out, or use --method causal.")
    if method == "maxent" and horizon is None and not world.dynamics.terminal.any():
        horizon = longest
    else:
        world.require_ending()
    return planner(world.dynamics, world.gamma, "optimistic" if method == "maxent" else "soft", horizon)


class TabularLikelihood:
    own = np.empty(0)

    def __init__(self, demos: "Demos", method: str) -> None:
        self.demos, self.dynamics = demos, demos.world.dynamics
        self.planner = soft_planner(demos.world, method, int(demos.decisions.max()))
        self.adjoint = np.zeros_like(self.planner.values)
        # The residual of an exact solve. The error of a linear reward's gradient is its square.
        self.exact = 1e-12 if self.dynamics.size < 500 else max(1e-11, 2e-5 * (1 - demos.world.gamma))
        self._index(method)
        self.weigh(demos.weights)

    def _index(self, method: str) -> None:
        """Merge equal decisions into groups, sorted by layer, and list each group's candidates."""
        demos, dynamics, layers = self.demos, self.dynamics, 1
        keys = demos.state if demos.pair is None else demos.pair
        if demos.pair is None or method == "maxent":
            keys = encode_integers(keys.astype(np.int64) * (dynamics.size + 1) + demos.following + 1).codes
        if isinstance(self.planner, Layered):
            remaining = (demos.world.horizon or np.repeat(demos.decisions, demos.decisions)) - demos.step
            keys, layers = remaining * (int(keys.max()) + 1) + keys, self.planner.horizon + 1
        groups = encode_integers(keys)
        self.group, example = groups.codes, tallies.examples(groups.codes, len(groups.labels))
        state, following, self.owner = demos.state[example], demos.following[example], None
        if demos.pair is None:
            pair, chances, owner = tallies.explanations(
                dynamics.rows, dynamics.chances, dynamics.states, state, following
            )
            self.owner, self.log_chances, self.owned = (owner, np.log(chances), pointers(owner, len(state))[:-1])
            if np.bincount(owner, minlength=len(state)).min() == 0:
                raise InputError("The demonstrations have no actions, and a move that the model's dynamics never make.")
            state, following, example = state[owner], following[owner], example[owner]
        else:
            pair = demos.pair[example]
        self.seen = state, pair, following if method == "maxent" else np.full_like(state, -1)
        self.layer_start = pointers(remaining[example], layers) if layers > 1 else np.array([0, len(state)])
        self.groups, self.terms = len(groups.labels), np.empty(len(state))

    def span(self, layer: int) -> tuple[int, int]:
        return int(self.layer_start[layer]), int(self.layer_start[layer + 1])

    def weigh(self, weights: Array) -> None:
        self.weights = weights
        self.group_counts = tallies.count(self.group, self.demos.bounds, weights, self.groups)

    def layers(self, solved: bool = False) -> Iterator[tuple[int, int]]:
        """Enter each layer of the current plan, last decision first: its index and its successor's."""
        if not isinstance(plan := self.planner, Layered):
            yield 0, 0
            return
        for layer in range(1, plan.horizon + 1):
            (plan.recall if solved else plan.enter)(layer)
            yield layer, layer - 1

    def evaluate(self, reward: Array, rough: float = 0.0) -> float:
        plan = self.planner
        if isinstance(plan, Layered):
            plan.reward = self.dynamics.padded(reward)
        elif not plan.solve(reward, rough):
            return -np.inf
        values = plan.values.reshape(-1, self.dynamics.size)
        for now, after in self.layers():
            here = values[now] if isinstance(plan, Layered) else plan.backed
            tallies.terms(plan.q, plan.reward, here, values[after], self.seen, self.span(now), self.terms)
        self.group_terms = self.terms
        if self.owner is not None:
            joint = self.terms + self.log_chances
            self.group_terms = np.logaddexp.reduceat(joint, self.owned)
            self.posterior = np.exp(joint - self.group_terms[self.owner])
        total = float(self.group_counts @ self.group_terms)
        return total if np.isfinite(total) else -np.inf

    @property
    def counts(self) -> Array:
        """How often each candidate was taken."""
        return self.group_counts if self.owner is None else self.group_counts[self.owner] * self.posterior

    def by_episode(self) -> Array:
        totals = np.empty(len(self.weights))
        tallies.add_up(self.group, self.demos.bounds, self.group_terms, totals)
        return totals

    def tally(self) -> Tally:
        return Tally(
            np.repeat(np.arange(len(self.layer_start) - 1), np.diff(self.layer_start)), self.seen[1], self.counts
        )

    def solve_adjoint(self, rough: float) -> None:
        """A stationary plan's w, from (I − γ Π P)ᵀ w = the terms' own derivative by V."""
        plan = self.planner
        assert isinstance(plan, Stationary)
        by_value, nothing = np.zeros((2, self.dynamics.size))
        self.by_q = np.zeros_like(plan.q)
        tallies.seed(self.counts, self.seen, self.span(0), self.by_q, by_value, by_value)
        plan.push(nothing, self.by_q, by_value, (0, self.dynamics.states))
        if not plan.occupancy(by_value, self.adjoint, rough or self.exact):
            raise FitError("The linear solver did not converge: the discount may be too close to 1 for this world.")

    def gradient(self, rough: float = 0.0) -> Array:
        plan, counts, (_, pair, following) = self.planner, self.counts, self.seen
        if isinstance(plan, Stationary):
            self.solve_adjoint(rough)
            gradient = self.by_q + plan.policy * self.adjoint[self.dynamics.state_of]
        else:
            self.adjoint[:] = 0
            gradient = np.zeros_like(plan.q)
            for layer in range(plan.horizon, 0, -1):
                flow, now, after = np.zeros_like(plan.q), self.adjoint[layer], self.adjoint[layer - 1]
                tallies.seed(counts, self.seen, self.span(layer), flow, now, after)
                plan.forward(layer, now, flow, after)
                gradient += flow
        if plan.rule == "optimistic":
            gradient += np.bincount(pair, counts * (following >= 0), len(gradient))
        return gradient[: self.dynamics.pairs]

    def linear(self, features: Array, scale: Array, offset: Array | float) -> Objective:
        return _Linear(self, features, scale, offset)


class _Linear:
    """Carries dV/dθ along with V, so that a step in θ also predicts the new values."""

    noise, own = 1e-11, np.empty(0)

    def __init__(self, likelihood: TabularLikelihood, features: Array, scale: Array, offset: Array | float) -> None:
        self.likelihood, self.plan, self.offset = likelihood, likelihood.planner, offset
        dynamics, self.count = likelihood.dynamics, len(features)
        self.joint, blocks = isinstance(self.plan, Stationary), max(1, -(-len(features) // 8))
        # Where nothing ends, a constant reward changes no choice, and only makes the values large.
        centre = np.zeros(self.count) if dynamics.terminal.any() else features.mean(axis=1)
        self.features = aligned((blocks, len(dynamics.state_of), 8))
        tallies.pack(features, centre, scale, self.features)
        self.tangents, self.means = aligned((2, blocks, dynamics.size, 8))
        self.advantages = aligned((blocks, len(likelihood.terms), 8))
        self.widest = int(dynamics.choices.max())
        self.anchor: tuple[Array, Array] | None = None  # the parameters and values at which the tangents hold

    def _padded(self, parameters: Array) -> Array:
        return np.concatenate([parameters, np.zeros(8 * len(self.features) - self.count)]).reshape(-1, 8)

    def value(self, parameters: Array, rough: float = 0.0) -> float:
        if self.anchor is not None:
            self.plan.values[:] = self.anchor[1] + tallies.combine(
                self.tangents, self._padded(parameters - self.anchor[0])
            )
        self.parameters = parameters
        reward = tallies.combine(self.features, self._padded(parameters))[: self.likelihood.dynamics.pairs]
        reward += self.offset
        return self.likelihood.evaluate(reward, rough)

    def gradient(self, rough: float = 0.0) -> Array:
        slope = self.likelihood.gradient(rough)
        return (slope @ self.features[:, : len(slope)]).ravel()[: self.count]

    def _solve_tangents(self, block: int, rough: float) -> None:
        assert isinstance(self.plan, Stationary)
        bellman.average(self.plan.dynamics.first, self.plan.policy, self.features[block], self.means[block])
        if not self.plan.solver.solve(self.means[block], self.tangents[block], rough or self.likelihood.exact):
            raise FitError("The linear solver did not converge: the discount may be too close to 1 for this world.")

    def _sweep(self, after: Array, means: Array, mass: Array, luck: Array, parts: Any) -> Array:
        def run(span: tuple[int, int]) -> Array:
            matrix, plan = np.zeros((8 * len(means) ** 2, 8)), self.plan
            bellman.tangents(
                plan.dynamics.rows,
                plan.weights,
                plan.policy,
                self.features,
                after,
                means,
                mass,
                luck,
                matrix,
                self.widest,
                span,
            )
            return matrix

        return sum(in_parallel(run, parts), np.zeros(1))

    def derivatives(self, rough: float = 0.0) -> tuple[Array, Array]:
        likelihood, plan, dynamics = self.likelihood, self.plan, self.likelihood.dynamics
        counts, optimistic, pools = (likelihood.counts, plan.rule == "optimistic", [plan.pools] * bool(dynamics.pools))
        # Far from the optimum, visits in place of −w keep the information positive and save a solve.
        scoring = rough > 0.01 and not optimistic
        if isinstance(plan, Stationary):
            plan.load()
            tasks = [partial(self._solve_tangents, block, rough) for block in range(len(self.features))]
            # On a second core an early adjoint costs nothing, and warms up the later ones.
            threaded = dynamics.size > 3000
            tasks += [partial(likelihood.solve_adjoint, rough)] if threaded or not scoring else []
            in_parallel(lambda task: task(), tasks, threaded)
            self.anchor = self.parameters, plan.values.copy()
        else:
            self.tangents[:] = 0
            if not scoring:
                likelihood.gradient()
        adjoint, matrix = likelihood.adjoint.reshape(-1, dynamics.size), np.zeros(1)
        for now, after in likelihood.layers(solved=True):
            span, mass, luck = likelihood.span(now), -adjoint[now], np.empty(0)
            taken = slice(*span)
            if scoring:
                mass = np.bincount(likelihood.seen[0][taken], counts[taken], dynamics.size)
            if optimistic:
                luck = plan.policy * mass[dynamics.state_of]
                luck -= np.bincount(
                    likelihood.seen[1][taken], counts[taken] * (likelihood.seen[2][taken] < 0), len(luck)
                )
                luck[dynamics.pairs :] = -adjoint[after, dynamics.states :]
            if pools:
                matrix = matrix + self._sweep(
                    self.tangents, self.means if self.joint else self.tangents, mass, luck, pools
                )
            matrix = matrix + self._sweep(self.tangents, self.means, mass, luck, dynamics.parts)
            for parts in zip(self.features, self.tangents, self.means, self.advantages, strict=True):
                bellman.advantages(dynamics.rows, plan.weights, *parts[:3], likelihood.seen, span, parts[3])
            if not self.joint:
                self.tangents, self.means = self.means, self.tangents
        gradient = counts @ self.advantages
        if self.joint and (threaded or not scoring):  # The adjoint cancels the tangents' error to first order.
            mass = likelihood.adjoint + np.bincount(likelihood.seen[0], counts, dynamics.size)
            gradient += mass @ self.means - mass @ self.tangents
        upper = np.triu(matrix.reshape(gradient.size, gradient.size)[: self.count, : self.count])
        information = upper + np.triu(upper, 1).T
        if likelihood.owner is not None and not scoring:
            deviations = np.hstack(list(self.advantages - self._group_scores()[:, likelihood.owner]))[:, : self.count]
            information -= deviations.T * counts @ deviations
        return gradient.ravel()[: self.count], information

    def _group_scores(self) -> Array:
        if self.likelihood.owner is None:
            return self.advantages
        return np.add.reduceat(self.advantages * self.likelihood.posterior[:, None], self.likelihood.owned, axis=1)

    def scores(self) -> Array:
        likelihood = self.likelihood
        totals = np.empty((len(self.features), len(likelihood.weights), 8))
        for block, total in zip(self._group_scores(), totals, strict=True):
            tallies.add_up(likelihood.group, likelihood.demos.bounds, np.ascontiguousarray(block), total)
        return np.hstack(list(totals))[:, : self.count]

    def outer_product(self) -> Array:
        scores = np.hstack(list(self._group_scores()))[:, : self.count]
        return scores.T * self.likelihood.group_counts @ scores
