"""The likelihood of trips: p(τ) = exp r(τ) / Z[o, d], the recursive logit model.

Where trips have gaps, each inner place goes unrecorded with probability q, the rule's one parameter.
Consecutive recorded vertices a, b then weigh [M (I − qM)⁻¹][a, b], and each recorded inner place 1 − q.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ..errors import FitError
from ..kernels.jit import Array, PerThread
from ..kernels.paths import Pairs, Paths
from .base import Choice, Evaluation, Expansion, Likelihood, Parameter, Slope, Tally
from .ways import Routing, Ways

GAP = "gap_probability"


def recursive(rule: str, gaps: int, lengths: Array) -> Choice:
    """The rule for trips of these `lengths`. With gaps, how often a place is lost must be estimated too."""
    if not gaps:
        return Choice(rule)
    start = gaps / (gaps + np.maximum(lengths - 1, 0).sum() + 1)
    return Choice(rule, (Parameter(GAP, start, start**-0.5),))


class TripLikelihood(Likelihood):
    is_precise = True

    def __init__(self, routing: Routing, ways: Ways, pairs: Pairs, lengths: Array) -> None:
        self.routing = routing
        self.ways = ways
        self.pairs = pairs
        self.inner = np.maximum(lengths - 1, 0)
        self.paths = PerThread(partial(Paths, routing))
        self._counted = (np.empty(0), np.empty(0), np.empty(0))

    def _counts(self, weights: Array) -> tuple[Array, Array]:
        """The demand of each pair, and the count of each key in the trips that have one way."""
        known, demand, certain = self._counted
        if known is not weights:
            demand = np.bincount(self.pairs.of, weights, len(self.pairs)).astype(float)
            certain = self.ways.certain_counts(weights, self.routing)
            self._counted = weights, demand, certain
        return demand, certain

    def evaluate(self, reward: Array, parameters: Array, weights: Array, rough: float = 0.0) -> Evaluation | None:
        """The flows come in the same pass as the sums, so the gradient is worked out now."""
        paths, ways = self.paths.get(), self.ways
        wanted = bool(weights.any())
        demand, certain = self._counts(weights)
        lost = 0.0 if ways.bridges is None else float(parameters[0])
        if ways.bridges is not None and not 0 < lost < 1:
            return None
        rewards = self.routing.rewards(reward)
        paths.load(rewards)
        planned = paths.log_sums(self.pairs, demand if wanted else None)
        if planned is None:
            return None
        log_z, flows = planned
        recorded_inner = weights @ self.inner
        if ways.bridges is None:
            key_weights, by_parameter = rewards, np.empty(0)
            total, counts = ways.expect(rewards, weights, certain)
        else:
            paths.load(rewards + np.log(lost))
            # Without open trips the bridges' counts are known beforehand, and one pass is enough.
            one_pass = wanted and not len(ways.open)
            bridged, counts = _finite(paths.log_sums(ways.bridges, certain if one_pass else None))
            key_weights = bridged - np.log(lost)
            total, crossings = ways.expect(key_weights, weights, certain)
            if wanted and not one_pass:
                _, counts = _finite(paths.log_sums(ways.bridges, crossings))
            unrecorded = counts.sum() - crossings.sum()
            by_parameter = np.array([unrecorded / lost - recorded_inner / (1 - lost)])
        log_kept = np.log1p(-lost)
        return TripEvaluation(
            again=partial(self.evaluate, reward, parameters),
            weights=weights,
            total=float(total + log_kept * recorded_inner - demand @ log_z),
            trip_totals=lambda: ways.totals(key_weights) + log_kept * self.inner - log_z[self.pairs.of],
            slope=Slope(self.routing.by_move(counts - flows), by_parameter),
            visits=partial(self.routing.by_move, counts),
        )


def _finite(sums: tuple[Array, Array] | None) -> tuple[Array, Array]:
    if sums is None:
        raise FitError("The sums over the ways to fill the gaps are not finite.")
    return sums


@dataclass(eq=False, kw_only=True)
class TripEvaluation(Evaluation):
    """A gradient for other weights needs another pass, which is `again`."""

    again: Callable[[Array], Evaluation | None]
    weights: Array
    total: float
    trip_totals: Callable[[], Array]
    slope: Slope
    visits: Callable[[], Array]
    _by_episode: Array | None = None

    @property
    def by_episode(self) -> Array:
        # Python 3.11's `cached_property` has one lock for all objects, and a worker in this process would wait on it.
        if self._by_episode is None:
            self._by_episode = self.trip_totals()
        return self._by_episode

    def pullback(self, weights: Array | None = None, rough: float = 0.0) -> Slope:
        return self.slope if weights is None else self.reweighted(weights).pullback()

    def reweighted(self, weights: Array) -> Evaluation:
        evaluation = self if weights is self.weights else self.again(weights)
        assert evaluation is not None  # The weights do not bear on whether the sums are finite.
        return evaluation

    def tally(self) -> Tally:
        return Tally.of(self.visits())


class Shifted(Likelihood):
    """Another likelihood, with something added to the reward of each move."""

    def __init__(self, likelihood: Likelihood, offset: Array) -> None:
        self.likelihood, self.offset = likelihood, offset
        self.peaks, self.is_precise = likelihood.peaks, likelihood.is_precise

    def evaluate(self, reward: Array, parameters: Array, weights: Array, rough: float = 0.0) -> Evaluation | None:
        return self.likelihood.evaluate(reward + self.offset, parameters, weights, rough)

    def expansion(self, directions: Array, scale: Array, offset: Array | float) -> Expansion | None:
        return self.likelihood.expansion(directions, scale, offset + self.offset)
