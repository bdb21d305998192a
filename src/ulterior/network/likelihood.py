"""The likelihood of trips: p(τ) = exp r(τ) / Z[o, d], the recursive logit model.

Where trips have gaps, each inner place goes unrecorded with probability q. Consecutive recorded
vertices a, b then weigh [M (I − qM)⁻¹][a, b], and each recorded inner place 1 − q.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from ..errors import FitError
from ..interfaces import Likelihood, Objective, Tally
from ..kernels import tallies
from ..kernels.jit import Array
from ..kernels.paths import Paths

if TYPE_CHECKING:
    from .trips import Trips


class TripLikelihood:
    """`own` holds logit q if there are gaps, and `own_gradient` the derivative by it."""

    def __init__(self, trips: "Trips") -> None:
        self.trips, self.routing, self.ways = trips, trips.routing, trips.ways
        self.paths, self.inner = Paths(self.routing), np.maximum(trips.decisions - 1, 0)
        self.own = np.log([max(trips.gaps, 1) / (self.inner.sum() + 1)] if self.ways.bridges is not None else [])
        self.weigh(trips.weights)

    def weigh(self, weights: Array) -> None:
        ways, pairs, self.weights = self.ways, self.trips.pairs, weights
        self.demand = np.bincount(pairs.of, weights, len(pairs))
        self.certain = tallies.count(ways.keys, ways.bounds, weights, len(ways.bridges or self.routing.tail))

    def evaluate(self, reward: Array, rough: float = 0.0) -> float:
        """The flows come with the sums, unless every weight is 0."""
        rewards, ways, wanted = self.routing.rewards(reward), self.ways, self.weights.any()
        self.paths.load(rewards)
        if (planned := self.paths.log_sums(self.trips.pairs, self.demand if wanted else None)) is None:
            return -np.inf
        (self.log_z, self.flows), self.key_weights, self.log_kept = planned, rewards, 0.0
        if ways.bridges is not None:
            log_lost, self.log_kept = -np.logaddexp(0, -self.own[0]), -np.logaddexp(0, self.own[0])
            self.paths.load(rewards + log_lost)
            # Without open trips the bridges' counts are known beforehand, and one pass is enough.
            bridged = self.paths.log_sums(ways.bridges, self.certain if wanted and not len(ways.open) else None)
            assert bridged is not None  # since smaller sums cannot diverge
            self.key_weights = bridged[0] - log_lost
        total, self.counts = ways.expect(self.key_weights, self.weights, self.certain)
        self.own_gradient = np.empty(0)
        if ways.bridges is not None and bridged is not None:
            recorded = self.counts.sum()
            self.counts = (self.paths.log_sums(ways.bridges, self.counts) if wanted and len(ways.open) else bridged)[1]  # type: ignore[index]
            lost, kept = self.counts.sum() - recorded, self.weights @ self.inner
            self.own_gradient = np.array([lost * np.exp(self.log_kept) - kept * np.exp(log_lost)])
        return float(total + self.log_kept * (self.weights @ self.inner) - self.demand @ self.log_z)

    def by_episode(self) -> Array:
        return self.ways.totals(self.key_weights) + self.log_kept * self.inner - self.log_z[self.trips.pairs.of]

    def gradient(self, rough: float = 0.0) -> Array:
        return self.routing.by_move(self.counts - self.flows, self.trips.world.moves)

    def tally(self) -> Tally:
        made = np.flatnonzero(counts := self.routing.by_move(self.counts, self.trips.world.moves))
        return Tally(0 * made, made, counts[made])

    def linear(self, features: Array, scale: Array, offset: Array | float) -> Objective:
        return Differenced(self, features, scale, offset)


class Differenced:
    """Second derivatives from differences of exact gradients, and from BFGS updates in between.

    A central difference is two plain evaluations, which costs less than carrying a tangent through
    the elimination and its reverse, and agrees with that to about eight digits.
    """

    joint, noise = False, 1e-8

    def __init__(self, likelihood: Likelihood, features: Array, scale: Array, offset: Array | float) -> None:
        self.likelihood: Any = likelihood
        self.features, self.scale, self.offset, self.own = features, scale, offset, self.likelihood.own.copy()
        self._last: tuple[Array, Array, Array] | None = None  # a point, its gradient, its information
        self._exact: tuple[Array, Array, Array] | None = None  # a point, its weights, its information
        self._age, self._weights = 0, likelihood.weights

    def value(self, parameters: Array, rough: float = 0.0) -> float:
        self.parameters, count = parameters, len(self.scale)
        self.likelihood.own = parameters[count:]
        return self.likelihood.evaluate(parameters[:count] / self.scale @ self.features + self.offset)

    def gradient(self, rough: float = 0.0) -> Array:
        return np.append(self.features @ self.likelihood.gradient() / self.scale, self.likelihood.own_gradient)

    def _differences(self, gradient: Array, central: bool) -> Array:
        point, rows, scores = self.parameters, [], []
        for axis in np.eye(len(point)):
            for step in (2e-5, -2e-5, 1e-8, -1e-8) if central else (1e-6, -1e-6, 1e-9, -1e-9):
                sides = [
                    (self.gradient(), self.likelihood.by_episode() if central else 0.0)
                    for sign in (1, -1)[: 1 + central]
                    if np.isfinite(self.value(point + sign * step * axis))
                ] + [(gradient, 0.0)] * (not central)
                if len(sides) == 2:
                    break
            else:
                raise FitError("The weights came to the very edge of those whose path sums are finite.")
            rows.append((sides[1][0] - sides[0][0]) / (step * (1 + central)))
            scores.append((sides[0][1] - sides[1][1]) / (2 * step))
        self.parameters, information = point, np.reshape(rows, (len(point), len(point)))
        if central:
            self._scores = np.reshape(scores, (len(point), len(self.likelihood.weights))).T
            self.value(point)
        return (information + information.T) / 2

    def derivatives(self, rough: float = 0.0) -> tuple[Array, Array]:
        point, gradient, weights = self.parameters, self.gradient(), self.likelihood.weights
        self._age += 1
        if rough == 0:
            if not (self._exact and self._exact[1] is weights and np.abs(self._exact[0] - point).max(initial=0) < 1e-7):
                self._exact = point, weights, self._differences(gradient, True)
            information = self._exact[2]
        elif self._last is None or (weights is not self._weights and self._age > 3):
            information, self._age = self._differences(gradient, False), 0
        else:
            step, change, information = point - self._last[0], self._last[1] - gradient, self._last[2]
            expected = information @ step
            same = weights is self._weights and step.any()
            agreement = change @ step / max(expected @ step, 1e-300) if same else 0.0
            if agreement > 1e-8:
                information = (
                    information
                    + np.outer(change, change) / (change @ step)
                    - np.outer(expected, expected) / (expected @ step)
                )
            if agreement and not 0.7 < agreement < 1.4 and self._age > len(point) // 2:
                information, self._age = self._differences(gradient, False), 0
        self._last, self._weights = (point, gradient, information), weights
        return gradient, information

    def scores(self) -> Array:
        return self._scores

    def outer_product(self) -> Array:
        return self._scores.T * self.likelihood.weights @ self._scores
