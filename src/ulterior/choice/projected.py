"""The likelihood of decisions at continuous states, whose values lie in the span of a basis.

With V(s) = b(s) · w and E[b(s′) | s, a] = b(s) Mₐ, the Bellman equation is projected on the basis at some *anchors*:

    Q(s, a) = r(s, a) + γ b(s) Mₐ w        w = projection · logsumexp Q

Move i · actions + a is action a at row i. Arrays by move are held as actions × rows.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import lu_factor, lu_solve

from ..kernels.jit import Array
from .base import ByDecision, Derivatives, Evaluation, Expansion, Likelihood, Slope, Tally

_BLOCK = 4096  # rows of a basis in single precision that are widened at a time


def times(basis: Array, columns: Array) -> Array:
    """(basis @ columns)ᵀ, in double precision whatever the basis is kept in."""
    if basis.dtype == np.float64:
        return columns.T @ basis.T
    blocks = (basis[start : start + _BLOCK].astype(float) for start in range(0, len(basis), _BLOCK))
    return np.concatenate([columns.T @ block.T for block in blocks], axis=-1)


def against(by_row: Array, basis: Array) -> Array:
    """by_row @ basis, likewise."""
    if basis.dtype == np.float64:
        return by_row @ basis
    blocks = (slice(start, start + _BLOCK) for start in range(0, len(basis), _BLOCK))
    return np.sum([by_row[..., rows] @ basis[rows].astype(float) for rows in blocks], axis=0)


def softmax(q: Array) -> tuple[Array, Array]:
    """Over the first axis: the probabilities, and logsumexp."""
    top = q.max(axis=0)
    chances = np.exp(q - top)
    totals = chances.sum(axis=0)
    return chances / totals, top + np.log(totals)


class Solution(NamedTuple):
    coefficients: Array  # w
    chances: Array  # actions × anchors


class Projected:
    """The planner. It keeps its last answer and a factorised Jacobian, which only make the next one quicker."""

    def __init__(self, basis: Array, anchors: Array, projection: Array, onward: Array, barred: Array | None) -> None:
        self.basis = basis  # rows × functions
        self.anchors = anchors
        self.anchored = basis[anchors].astype(float)
        self.projection = projection  # functions × anchors
        self.onward = onward  # actions × functions × functions: γ Mₐ
        self.barred = barred  # by move
        self._last = np.zeros(basis.shape[1])
        self._factors: tuple[Array, Array] | None = None

    def by_action(self, reward: Array) -> Array:
        by_action = reward.reshape(-1, len(self.onward)).T
        return by_action if self.barred is None else np.where(self.barred, -np.inf, by_action)

    def _ahead(self, basis: Array, coefficients: Array) -> Array:
        """γ E[V′] by action and row. With several columns of coefficients, by action, column and row."""
        each = np.moveaxis(self.onward @ coefficients, 0, 1)
        return times(basis, each.reshape(len(each), -1)).reshape(*each.shape[1:], -1)

    def _back(self, basis: Array, by_move: Array) -> Array:
        """The transpose of `_ahead`, for actions × columns × rows."""
        return np.einsum("akj,apk->jp", self.onward, against(by_move, basis))

    def _factorise(self, chances: Array) -> None:
        jacobian = np.sum(
            [(self.projection * p) @ self.anchored @ m for p, m in zip(chances, self.onward, strict=True)], 0
        )
        self._factors = lu_factor(np.eye(len(jacobian)) - jacobian, check_finite=False)

    def _is_stable(self) -> bool:
        """A projected equation can have further roots, at which values feed themselves. They turn its determinant."""
        assert self._factors is not None
        upper, pivots = self._factors
        return not (np.count_nonzero(np.diag(upper) < 0) + np.count_nonzero(pivots != np.arange(len(pivots)))) % 2

    def _newton(self, reward: Array, coefficients: Array, tolerance: float) -> Solution | None:
        before = np.inf
        for _ in range(30):
            chances, values = softmax(reward + self._ahead(self.anchored, coefficients))
            residual = self.projection @ values - coefficients
            size = np.abs(self.anchored[::16] @ residual).max() / (1 + np.abs(values).max())
            if not np.isfinite(size):
                break
            if self._factors is None or 1e-9 < size > before / 4:
                self._factorise(chances)
            if size < tolerance or before / 2 < size < 1e-9:
                return Solution(coefficients, chances) if self._is_stable() else None
            coefficients, before = coefficients + lu_solve(self._factors, residual, check_finite=False), size
        return None

    def _gradually(self, reward: Array, tolerance: float) -> Solution | None:
        """From indifference, through ever larger shares of the reward."""
        share, stride, coefficients = 0.0, 0.25, 0 * self._last
        while stride > 1 / 128:
            self._factors, trial = None, min(share + stride, 1)
            solution = self._newton(
                trial * reward, coefficients * trial / (share or 1), tolerance if trial == 1 else 1e-4
            )
            if solution is None:
                stride /= 4
            elif trial == 1:
                return solution
            else:
                share, stride, coefficients = trial, 2 * stride, solution.coefficients
        return None

    def solve(self, reward: Array, rough: float = 0.0) -> Solution | None:
        """None if the equation has no solution that can be found."""
        at_anchors, tolerance = self.by_action(reward)[:, self.anchors], max(1e-3 * rough, 1e-13)
        with np.errstate(all="ignore"):
            solution = self._newton(at_anchors, self._last, tolerance)
            solution = solution or self._gradually(at_anchors, tolerance)
        if solution is not None:
            self._last = solution.coefficients
        return solution

    def choose(self, reward: Array, solution: Solution) -> tuple[Array, Array, Array]:
        """At every row: Q, the probabilities, and V."""
        q = self.by_action(reward) + self._ahead(self.basis, solution.coefficients)
        return q, *softmax(q)

    def _inverse(
        self, solution: Solution, apply: Callable[[Array], Array], right: Array, transposed: bool, rough: float
    ) -> Array:
        """x = right + apply(x), by refinement from the factors at hand for as long as those serve."""
        answer, before = np.zeros_like(right), np.inf
        residual, unit = right, np.abs(right).max(initial=1e-300)
        if not rough or self._factors is None:
            self._factorise(solution.chances)
            return lu_solve(self._factors, right, int(transposed), check_finite=False)
        while (size := np.abs(residual).max(initial=0) / unit) > rough:
            if size > before / 2:
                return self._inverse(solution, apply, right, transposed, 0.0)
            answer, before = answer + lu_solve(self._factors, residual, int(transposed), check_finite=False), size
            residual = right + apply(answer) - answer
        return answer

    def through_values(self, solution: Solution, by_q: Array, rough: float = 0.0) -> Array:
        """From gradients by Q, actions × columns × rows: those by the anchors' V, columns × anchors."""

        def apply(adjoint: Array) -> Array:
            return self._back(self.anchored, solution.chances[:, None] * (adjoint.T @ self.projection))

        return self._inverse(solution, apply, self._back(self.basis, by_q), True, rough).T @ self.projection

    def pullback(self, solution: Solution, by_q: Array, rough: float = 0.0) -> Array:
        """From gradients by Q to those by the reward, both actions × columns × rows."""
        by_reward = by_q.copy()
        by_reward[..., self.anchors] += solution.chances[:, None] * self.through_values(solution, by_q, rough)
        return by_reward

    def tangents(self, solution: Solution, directions: Array) -> Array:
        """How Q changes along some directions of the reward, both actions × directions × rows."""
        by_value = (solution.chances[:, None] * directions[..., self.anchors]).sum(axis=0)
        self._factorise(solution.chances)
        return directions + self._ahead(self.basis, lu_solve(self._factors, self.projection @ by_value.T))

    def step(self, basis: Array, visits: Array) -> Array:
        """Where some visits, actions × the rows of `basis`, lead: as a discounted mass on the anchors."""
        return self._back(basis, visits[:, None])[:, 0] @ self.projection


class Decisions(NamedTuple):
    """An entry for each."""

    row: Array
    action: Array
    episode: Array


# From w and gradients by the reward, actions × columns × rows: each decision's pull on them through Mₐ.
Influence = Callable[[Array, Array], Array]


class ProjectedLikelihood(Likelihood):
    def __init__(self, planner: Projected, decisions: Decisions, influence: Influence) -> None:
        self.planner = planner
        self.decisions = decisions
        self.influence = influence

    def evaluate(self, reward: Array, parameters: Array, weights: Array, rough: float = 0.0) -> Evaluation | None:
        solution = self.planner.solve(reward, rough)
        if solution is None:
            return None
        q, chances, values = self.planner.choose(reward, solution)
        row, action, _ = self.decisions
        return ProjectedEvaluation(self, solution, chances, q[action, row] - values[row], weights)

    def expansion(self, directions: Array, scale: Array, offset: Array | float) -> Expansion:
        return _ProjectedExpansion(self, directions / scale[:, None], offset)


@dataclass(eq=False)
class ProjectedEvaluation(ByDecision):
    likelihood: ProjectedLikelihood
    solution: Solution
    chances: Array  # actions × rows
    terms: Array  # by decision
    weights: Array

    @property
    def episode(self) -> Array:
        return self.likelihood.decisions.episode

    def by_row(self, counts: Array) -> Array:
        return np.bincount(self.likelihood.decisions.row, counts, self.chances.shape[1])

    def by_q(self, counts: Array) -> Array:
        """The gradient of Σ counts · terms, as actions × 1 × rows."""
        row, action, _ = self.likelihood.decisions
        slope = -self.chances * self.by_row(counts)
        slope[action, row] += counts
        return slope[:, None]

    def pullback(self, weights: Array | None = None, rough: float = 0.0) -> Slope:
        by_q = self.by_q(self.counts if weights is None else weights)
        return Slope(self.likelihood.planner.pullback(self.solution, by_q, rough)[:, 0].T.ravel(), np.empty(0))

    def reweighted(self, weights: Array) -> Evaluation:
        return replace(self, weights=weights)

    def tally(self) -> Tally:
        row, action, _ = self.likelihood.decisions
        return Tally(np.zeros_like(row), row * len(self.chances) + action, self.counts)


class _ProjectedExpansion:
    joint = False

    def __init__(self, likelihood: ProjectedLikelihood, directions: Array, offset: Array | float) -> None:
        self.likelihood = likelihood
        self.directions = directions
        self.offset = offset
        actions = len(likelihood.planner.onward)
        self.by_action = directions.reshape(len(directions), -1, actions).transpose(2, 0, 1)

    def evaluate(self, point: Array, weights: Array, rough: float) -> Evaluation | None:
        return self.likelihood.evaluate(point @ self.directions + self.offset, np.empty(0), weights, rough)

    def gradient(self, evaluation: Evaluation, rough: float) -> Array:
        return self.directions @ evaluation.pullback(rough=rough).by_reward

    def derivatives(self, point: Array, evaluation: Evaluation, rough: float) -> Derivatives:
        assert isinstance(evaluation, ProjectedEvaluation)
        planner, solution, counts = self.likelihood.planner, evaluation.solution, evaluation.counts
        (row, action, episode), chances = self.likelihood.decisions, evaluation.chances[:, None]
        centred = planner.tangents(solution, self.by_action)
        centred -= (chances * centred).sum(axis=0)
        scores = centred[action, :, row]
        bending = evaluation.by_row(counts)
        expected = -centred * chances * bending  # how the gradient changes with Q, on average over the actions
        if rough < 0.03:  # Further out, the expected information is the safer guide.
            bending[planner.anchors] -= planner.through_values(solution, evaluation.by_q(counts), 1e-12)[0]
        information = np.sum([side * (p * bending) @ side.T for side, p in zip(centred, chances, strict=True)], axis=0)
        if rough:
            return Derivatives(counts @ scores, information)
        drift = self.likelihood.influence(solution.coefficients, planner.pullback(solution, expected, 1e-12))
        firsts = np.flatnonzero(np.diff(episode, prepend=-1))
        by_episode = np.zeros((2, len(evaluation.weights), len(point)))
        by_episode[:, episode[firsts]] = np.add.reduceat([scores, drift], firsts, axis=1)
        return Derivatives(counts @ scores, information, by_episode[0], scores.T * counts @ scores, by_episode[1])
