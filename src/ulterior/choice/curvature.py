"""Exact second derivatives of a tabular likelihood, along a few directions of the reward.

The *tangents* dV/dθ are carried along with V, in blocks of eight directions. The information is
−Σ w(s) Var_π(dQ), less the variance of dV over the outcomes for `maxent`, and less the candidates'
posterior variance where actions are hidden (Louis's formula).
"""

from functools import partial

import numpy as np

from ..errors import FitError
from ..kernels import bellman, tallies
from ..kernels.jit import Array, PerThread, Span, aligned, in_parallel
from ..kernels.planners import Stationary
from .base import Derivatives, Evaluation, Expansion
from .tabular import NEVER_ENDS, TabularEvaluation, TabularLikelihood, Workspace

_NONE = np.empty(0)


class ExpandableLikelihood(TabularLikelihood):
    def expansion(self, directions: Array, scale: Array, offset: Array | float) -> Expansion | None:
        return None if self.discounting else TabularExpansion(self, directions, scale, offset)


class _Tangents:
    def __init__(self, blocks: int, states: int, candidates: int) -> None:
        self.after, self.now = aligned((2, blocks, states, 8))  # dV of the next layer, and E_π dQ in this one
        self.advantages = aligned((blocks, candidates, 8))  # dQ − dV
        self.anchor: tuple[Array, Array] | None = None  # the point and the values at which a stationary plan's hold


class TabularExpansion:
    def __init__(self, likelihood: TabularLikelihood, directions: Array, scale: Array, offset: Array | float) -> None:
        dynamics = likelihood.setup.dynamics
        blocks = max(1, -(-len(directions) // 8))
        self.likelihood = likelihood
        self.offset = offset
        self.count = len(directions)
        self.joint = likelihood.setup.horizon is None
        self.widest = int(dynamics.choices.max())
        # Where nothing ends, a constant reward changes no choice, and only makes the values large.
        sample = directions[:, :: 1 + directions.shape[1] // 200]
        centre = np.zeros(self.count) if dynamics.terminal.any() else np.median(sample, axis=1)
        self.directions = aligned((blocks, len(dynamics.state_of), 8))
        tallies.pack(directions, centre, scale, self.directions)
        self.tangents = PerThread(partial(_Tangents, blocks, dynamics.size, len(likelihood.groups.seen[0])))

    def _in_blocks(self, point: Array) -> Array:
        padded = np.zeros(8 * len(self.directions))
        padded[: self.count] = point
        return padded.reshape(-1, 8)

    def from_blocks(self, blocks: Array) -> Array:
        """Blocks × rows × 8 as rows × directions."""
        return np.hstack(list(blocks))[:, : self.count]

    def evaluate(self, point: Array, weights: Array, rough: float) -> Evaluation | None:
        tangents = self.tangents.get()
        if tangents.anchor is not None:  # The tangents predict the new values.
            origin, values = tangents.anchor
            change = tallies.combine(tangents.after, self._in_blocks(point - origin))
            self.likelihood.workspace.get().plan.values[:] = values + change
        reward = tallies.combine(self.directions, self._in_blocks(point))[: self.likelihood.setup.dynamics.pairs]
        reward += self.offset
        return self.likelihood.evaluate(reward, _NONE, weights, rough)

    def gradient(self, evaluation: Evaluation, rough: float) -> Array:
        slope = evaluation.pullback(rough=rough).by_reward
        return (slope @ self.directions[:, : len(slope)]).ravel()[: self.count]

    def derivatives(self, point: Array, evaluation: Evaluation, rough: float) -> Derivatives:
        assert isinstance(evaluation, TabularEvaluation)
        space, tangents, groups = evaluation.workspace(), self.tangents.get(), self.likelihood.groups
        counts = evaluation.counts
        # Far from the optimum, visits in place of −w keep the information positive and save a solve.
        scoring = rough > 0.01 and space.plan.rule != "optimistic"
        # On a second core an early adjoint costs nothing, and warms up the later ones.
        threaded = self.joint and space.plan.dynamics.size > 3000
        if self.joint:
            self._solve(evaluation, space, rough, threaded or not scoring, threaded)
            tangents.anchor = point, space.plan.values.copy()
        else:
            tangents.after[:] = 0
            if not scoring:
                evaluation.pullback()
        information = self._information(space, counts, scoring)
        gradient = counts @ tangents.advantages
        if self.joint and (threaded or not scoring):  # The adjoint cancels the tangents' error to first order.
            mass = space.adjoint + np.bincount(groups.seen[0], counts, len(space.adjoint))
            gradient += mass @ tangents.now - mass @ tangents.after
        gradient = gradient.ravel()[: self.count]
        by_group = tangents.advantages
        if groups.first is not None and evaluation.posterior is not None and not scoring:
            by_group = np.add.reduceat(by_group * evaluation.posterior[:, None], groups.first, axis=1)
            deviations = self.from_blocks(tangents.advantages - by_group[:, groups.owner])
            information -= deviations.T * counts @ deviations
        found = Derivatives(gradient, information)
        return found if rough else self.with_scores(found, by_group, evaluation)

    def with_scores(self, found: Derivatives, by_group: Array, evaluation: TabularEvaluation) -> Derivatives:
        """From each group's own gradient, in blocks."""
        groups = self.likelihood.groups
        by_episode = np.empty((len(by_group), len(evaluation.weights), 8))
        for block, totals in zip(by_group, by_episode, strict=True):
            tallies.add_up(groups.of, self.likelihood.bounds, np.ascontiguousarray(block), totals)
        scores = self.from_blocks(by_group)
        outer_product = scores.T * evaluation.group_counts @ scores
        return found._replace(scores=self.from_blocks(by_episode), outer_product=outer_product)

    def _solve(
        self, evaluation: TabularEvaluation, space: Workspace, rough: float, with_adjoint: bool, threaded: bool
    ) -> None:
        """A stationary plan's tangents, from (I − γ Π P) dV = E_π dr."""
        plan, tangents = space.plan, self.tangents.get()
        assert isinstance(plan, Stationary)
        if not plan.load():
            raise FitError(NEVER_ENDS)

        def solve(adjoint: bool) -> None:
            if adjoint:
                evaluation.solve_adjoint(space, rough)
                return
            # The blocks take turns, since the solver has one workspace for each direction.
            for directions, now, after in zip(self.directions, tangents.now, tangents.after, strict=True):
                bellman.average(plan.dynamics.first, plan.policy, directions, now)
                if not plan.solver.solve(now, after, rough or space.exact):
                    raise FitError(NEVER_ENDS)

        in_parallel(solve, [False, True] if with_adjoint else [False], threaded)

    def _information(self, space: Workspace, counts: Array, scoring: bool) -> Array:
        """Differentiate each layer's backup. That also leaves the candidates' advantages."""
        plan, tangents, groups = space.plan, self.tangents.get(), self.likelihood.groups
        dynamics = plan.dynamics
        state, pair, following = groups.seen
        adjoint = space.adjoint.reshape(-1, dynamics.size)
        width = 8 * len(self.directions)

        def sweep(result: Array, mass: Array, luck: Array, span: Span) -> Array:
            part = np.zeros((width * len(result), 8))
            arrays = plan.weights, plan.policy, self.directions, tangents.after, result, mass, luck
            bellman.tangents(dynamics.rows, *arrays, part, self.widest, span)
            return part.reshape(width, width)

        matrix = np.zeros((width, width))
        for now, after in space.layers(solved=True):
            span = groups.span(now)
            taken = slice(*span)
            mass = np.bincount(state[taken], counts[taken], dynamics.size) if scoring else -adjoint[now]
            luck = _NONE
            if plan.rule == "optimistic":
                luck = plan.policy * mass[dynamics.state_of]
                luck -= np.bincount(pair[taken], counts[taken] * (following[taken] < 0), len(luck))
                luck[dynamics.pairs :] = -adjoint[after, dynamics.states :]
            if dynamics.pools:
                matrix += sweep(tangents.now if self.joint else tangents.after, mass, luck, plan.pools)
            for part in in_parallel(partial(sweep, tangents.now, mass, luck), dynamics.parts):
                matrix += part
            for block, advantages in enumerate(tangents.advantages):
                arrays = self.directions[block], tangents.after[block], tangents.now[block]
                bellman.advantages(dynamics.rows, plan.weights, *arrays, groups.seen, span, advantages)
            if not self.joint:
                tangents.after, tangents.now = tangents.now, tangents.after
        upper = np.triu(matrix[: self.count, : self.count])
        return upper + np.triu(upper, 1).T
