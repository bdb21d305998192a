"""The `maxent` likelihood with a horizon, without a logarithm for each state and step.

exp V is linear in the next layer's, through one matrix A = Σ P exp r, in which a terminal state keeps its 1. That is
many times quicker than a backup. Where the sums lie too far apart for it, the backups are used after all.
"""

from functools import partial

import numpy as np
import scipy.sparse as sp

from ..kernels import powers
from ..kernels.jit import Array, PerThread, aligned
from ..kernels.planners import Setup
from .base import Derivatives, Evaluation, Expansion, Slope
from .curvature import ExpandableLikelihood, TabularExpansion
from .tabular import Decisions, Solution, TabularEvaluation

_LARGEST = 100.0  # reward, of either sign, whose exponential is safe to multiply


class _Sums:
    """One thread's, for the reward that it saw last."""

    def __init__(self, horizon: int, states: int) -> None:
        self.z, self.norms = np.ones((horizon + 1, states)), np.ones(horizon + 1)
        self.reward = self.entries = np.empty(0)
        self.is_sound = False


class PowerLikelihood(ExpandableLikelihood):
    def __init__(self, decisions: Decisions, setup: Setup, allowed: Array) -> None:
        super().__init__(decisions, setup, allowed)
        assert setup.horizon is not None
        setup.planner()  # It refuses a horizon that the memory cannot hold.
        dynamics, (state, pair, following) = setup.dynamics, self.groups.seen
        structure, slots = dynamics.chain
        self.pattern = structure.pattern
        shape = dynamics.pairs, len(self.pattern[1])
        self.outcomes = sp.csr_array((dynamics.chances, slots, dynamics.indptr), shape)  # pairs × entries of A
        self.layer = self.groups.layer
        self.seen = state, pair, np.maximum(following, 0)  # After the last decision every state is worth the same.
        self._sums = PerThread(partial(_Sums, setup.horizon, dynamics.size))

    @staticmethod
    def serves(decisions: Decisions, setup: Setup, allowed: Array) -> bool:
        """Whether each decision's term is a reward and two values."""
        if setup.rule != "optimistic" or setup.horizon is None or setup.dynamics.pools or decisions.pair is None:
            return False
        is_cut_off = (decisions.lengths > 0) & (decisions.lengths < allowed)
        return bool((decisions.following[decisions.bounds[1:][is_cut_off] - 1] >= 0).all())

    def sums(self, reward: Array) -> _Sums:
        sums = self._sums.get()
        if sums.reward is not reward:
            sums.reward, sums.is_sound = reward, bool(np.abs(reward).max() < _LARGEST)
            if sums.is_sound:
                sums.entries = np.exp(reward) @ self.outcomes
                sums.entries[self.pattern[2][self.setup.dynamics.terminal]] = 1.0
                sums.is_sound = powers.forward(self.pattern, sums.entries, sums.z, sums.norms)
        return sums

    def evaluate(
        self, reward: Array, parameters: Array, weights: Array, rough: float = 0.0
    ) -> TabularEvaluation | None:
        reward = reward.copy()
        sums, layer, (state, pair, following) = self.sums(reward), self.layer, self.seen
        if not sums.is_sound:
            return super().evaluate(reward, parameters, weights, rough)
        terms = reward[pair] + np.log(sums.z[layer - 1, following] / sums.z[layer, state]) - np.log(sums.norms)[layer]
        solution = Solution(object(), reward, 1.0, None)
        return PowerEvaluation(self, solution, terms, None, weights, self.group_counts(weights))

    def expansion(self, directions: Array, scale: Array, offset: Array | float) -> Expansion:
        return _PowerExpansion(self, directions, scale, offset)


class PowerEvaluation(TabularEvaluation):
    likelihood: PowerLikelihood

    def adjoint(self) -> tuple[_Sums, Array, Array]:
        """The sums, the total's derivative by them, and its derivative by the reward through them."""
        likelihood, reward = self.likelihood, self.solution.reward
        sums, layer, (state, _, following) = likelihood.sums(reward), likelihood.layer, likelihood.seen
        u, by_entry = np.zeros_like(sums.z), np.zeros_like(sums.entries)
        np.add.at(u, (layer - 1, following), self.counts)
        np.subtract.at(u, (layer, state), self.counts)
        u /= sums.z
        powers.backward(likelihood.pattern, sums.entries, sums.z, sums.norms, u, by_entry)
        return sums, u, np.exp(reward) * (likelihood.outcomes @ by_entry)

    def pullback(self, weights: Array | None = None, rough: float = 0.0) -> Slope:
        if weights is not None:
            return super().pullback(weights, rough)
        flows = self.adjoint()[2]
        return Slope(flows + np.bincount(self.likelihood.seen[1], self.counts, len(flows)), np.empty(0))


class _PowerExpansion(TabularExpansion):
    def derivatives(self, point: Array, evaluation: Evaluation, rough: float) -> Derivatives:
        """The second derivative of log z is that of z, over z, less the square of the first."""
        if not isinstance(evaluation, PowerEvaluation):
            return super().derivatives(point, evaluation, rough)
        likelihood, counts, (sums, u, flows) = evaluation.likelihood, evaluation.counts, evaluation.adjoint()
        blocks, weights = len(self.directions), np.exp(evaluation.solution.reward)[:, None]
        changes = np.stack([likelihood.outcomes.T @ (weights * block) for block in self.directions])
        crossed = aligned(changes.shape)
        here, there = aligned((2, blocks, len(counts), 8))
        for b in range(blocks):
            layers = sums.z, sums.norms, u, likelihood.seen, likelihood.groups.layer_start
            work = aligned((2, sums.z.shape[1], 8))
            powers.tangents(likelihood.pattern, sums.entries, changes[b], *layers, work, crossed[b], here[b], there[b])
        by_group = np.take(self.directions, likelihood.seen[1], axis=1) + there - here
        features, here, there = map(self.from_blocks, (self.directions, here, there))
        both = self.from_blocks(changes).T @ self.from_blocks(crossed)
        squares = (there - here).T * counts @ (there + here)
        information = (squares + squares.T) / 2 - features.T * flows @ features - both - both.T
        found = Derivatives(counts @ self.from_blocks(by_group), information)
        return found if rough else self.with_scores(found, by_group, evaluation)
