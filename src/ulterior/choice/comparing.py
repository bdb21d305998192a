"""The likelihood of comparisons between episodes: Bradley and Terry's model, with Davidson's ties.

If one total reward leads by d, then it wins, loses and ties in the ratio exp(d/2) : exp(−d/2) : 2t / (1 − t).
So t is the chance of a tie between equals, and a comparison that is no tie is won with probability σ(d).
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ..kernels.jit import Array
from .base import Evaluation, Likelihood, Slope, Tally

TIE = "tie_probability"


class Comparisons(NamedTuple):
    """An entry for each."""

    better: Array
    worse: Array
    is_tie: Array


def outcomes(leads: Array, tie: float) -> Array:
    """The log-probabilities of a win, a loss and a tie."""
    odds = np.array([leads / 2, -leads / 2, np.full(len(leads), np.log(2 * tie / (1 - tie)) if tie else -np.inf)])
    return odds - np.logaddexp.reduce(odds)


class ComparisonLikelihood(Likelihood):
    """`totals` is episodes × moves. Where there are ties, their chance is the one parameter."""

    def __init__(self, totals: sp.csr_array, comparisons: Comparisons) -> None:
        self.totals = totals
        self.comparisons = comparisons

    def evaluate(self, reward: Array, parameters: Array, weights: Array, rough: float = 0.0) -> Evaluation | None:
        if len(parameters) and not 0 < parameters[0] < 1:
            return None
        earned, (better, worse, _) = self.totals @ reward, self.comparisons
        return _Compared(self, outcomes(earned[better] - earned[worse], parameters.sum()), parameters, weights)


@dataclass(eq=False)
class _Compared(Evaluation):
    likelihood: ComparisonLikelihood
    outcomes: Array
    parameters: Array
    weights: Array

    def __post_init__(self) -> None:
        self.total = float(self.weights @ self.by_episode)

    @cached_property
    def by_episode(self) -> Array:
        return np.where(self.likelihood.comparisons.is_tie, self.outcomes[2], self.outcomes[0])

    def _by_move(self, of_better: Array, of_worse: Array) -> Array:
        totals, (better, worse, _) = self.likelihood.totals, self.likelihood.comparisons
        return (
            np.bincount(better, of_better, totals.shape[0]) + np.bincount(worse, of_worse, totals.shape[0])
        ) @ totals

    def pullback(self, weights: Array | None = None, rough: float = 0.0) -> Slope:
        weights, is_tie = self.weights if weights is None else weights, self.likelihood.comparisons.is_tie
        wins, loses, ties = np.exp(self.outcomes)
        by_lead = weights * (~is_tie - (wins - loses)) / 2
        return Slope(
            self._by_move(by_lead, -by_lead), weights @ (is_tie - ties) / (self.parameters * (1 - self.parameters))
        )

    def reweighted(self, weights: Array) -> Evaluation:
        return replace(self, weights=weights)

    def tally(self) -> Tally:
        """The moves of the episodes that were preferred, and half of each in a tie."""
        shared = self.weights * self.likelihood.comparisons.is_tie / 2
        return Tally.of(self._by_move(self.weights - shared, shared))


class Together(Likelihood):
    """Of two kinds of evidence. The first has the first `size` weights and `count` parameters."""

    def __init__(self, first: Likelihood, second: Likelihood, size: int, count: int) -> None:
        self.parts, self.size, self.count, self.peaks = (first, second), size, count, first.peaks

    def evaluate(self, reward: Array, parameters: Array, weights: Array, rough: float = 0.0) -> Evaluation | None:
        parts = zip(self.parts, np.split(parameters, [self.count]), np.split(weights, [self.size]), strict=True)
        first, second = (part.evaluate(reward, own, share, rough) for part, own, share in parts)
        return None if first is None or second is None else _Both(first, second, weights)


@dataclass(eq=False)
class _Both(Evaluation):
    first: Evaluation
    second: Evaluation
    weights: Array

    def __post_init__(self) -> None:
        self.total = self.first.total + self.second.total

    @cached_property
    def by_episode(self) -> Array:
        return np.append(self.first.by_episode, self.second.by_episode)

    def pullback(self, weights: Array | None = None, rough: float = 0.0) -> Slope:
        if weights is not None:
            return self.reweighted(weights).pullback(rough=rough)
        one, other = self.first.pullback(rough=rough), self.second.pullback()
        return Slope(one.by_reward + other.by_reward, np.append(one.by_parameter, other.by_parameter))

    def reweighted(self, weights: Array) -> Evaluation:
        one, other = np.split(weights, [len(self.first.weights)])
        return _Both(self.first.reweighted(one), self.second.reweighted(other), weights)

    def tally(self) -> Tally:
        return self.first.tally()
