"""Intervals for weights, and for ratios of weights."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from ..errors import InputError, listing
from ..kernels.jit import Array
from ..methods.estimate import Estimate


class Interval(NamedTuple):
    estimate: float
    low: float
    high: float


class Uncertainty(NamedTuple):
    kind: str
    covariance: Array
    quantile: float  # standard errors on each side
    level: float
    draws: Array | None  # if intervals are their percentiles

    @classmethod
    def of(cls, estimate: Estimate, episodes: float, level: float, kind: str | None) -> "Uncertainty":
        """By default, with enough episodes, the bootstrap's or else robust; with few, the Hessian's."""
        if not 0 < level < 1:
            raise InputError(f"The level is {level}; it must lie between 0 and 1, such as 0.95.")
        known, size = estimate.covariances, len(estimate.weights)
        if kind is not None and kind not in known:
            raise InputError(
                f"This fit has no {kind!r} errors. It has: {listing(known) or 'none; fit it with --bootstrap 200'}."
            )
        order = ("bootstrap", "robust", "hessian") if episodes >= max(30, 5 * size) else ("hessian", "bootstrap")
        kind = kind or next((kind for kind in order if kind in known), "hessian")
        covariance, tail = known.get(kind, np.full((size, size), np.nan)), (1 + level) / 2
        quantile = ndtri(tail)
        if kind in ("robust", "bootstrap") and episodes > 1:
            # For a mean, these factors give Student's own interval.
            quantile = stdtrit(episodes - 1, tail) * np.sqrt((episodes + (kind == "bootstrap")) / (episodes - 1))
        if estimate.added is not None:
            return cls(kind, covariance + estimate.added, float(quantile), level, None)
        # With few episodes, the draws' own percentiles lie too close together.
        draws = estimate.draws if kind == "bootstrap" and episodes >= 30 else None
        return cls(kind, covariance, float(quantile), level, draws)

    def _percentiles(self, draws: Array) -> Array:
        return np.quantile(draws, [(1 - self.level) / 2, (1 + self.level) / 2], axis=0)

    def bounds(self, weights: Array) -> Array:
        errors = np.sqrt(np.diag(self.covariance))
        if self.draws is not None:
            return self._percentiles(self.draws) + 0 * errors
        return weights + np.outer([-1, 1], self.quantile * errors)

    def ratio(self, weights: Array, fixed: Array, top: int, bottom: int) -> Interval:
        """Fieller's interval, which is unbounded where the denominator may be 0."""
        a, b = weights[top], weights[bottom]
        if b == 0:
            raise InputError("The denominator's weight is 0.")
        covariance = np.where(fixed | fixed[:, None], 0, self.covariance) * self.quantile**2
        lead, middle = b * b - covariance[bottom, bottom], a * b - covariance[top, bottom]
        if lead <= 0:
            return Interval(float(a / b), -np.inf, np.inf)
        if self.draws is not None and not np.isnan(middle):
            return Interval(float(a / b), *map(float, self._percentiles(self.draws[:, top] / self.draws[:, bottom])))
        root = np.sqrt(np.maximum(middle**2 - lead * (a * a - covariance[top, top]), 0))
        return Interval(float(a / b), float((middle - root) / lead), float((middle + root) / lead))
