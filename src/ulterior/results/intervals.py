"""Intervals for parameters, and for ratios of them."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from ..errors import InputError, listing
from ..estimators.estimate import Uncertainty
from ..kernels.jit import Array


class Interval(NamedTuple):
    """An estimate, and the ends of its interval."""

    estimate: float
    low: float
    high: float


class Spread(NamedTuple):
    """The errors that intervals are built on, over the named parameters."""

    kind: str
    covariance: Array
    quantile: float  # standard errors on each side
    level: float
    draws: Array | None  # if intervals are their percentiles

    @classmethod
    def of(cls, uncertainty: Uncertainty, size: int, episodes: float, level: float, kind: str | None) -> "Spread":
        """By default, with enough episodes, the bootstrap's or else robust; with few, the Hessian's."""
        if not 0 < level < 1:
            raise InputError(f"The level is {level}; it must lie between 0 and 1, such as 0.95.")
        known = uncertainty.covariances
        if kind is not None and kind not in known:
            raise InputError(
                f"This fit has no {kind!r} errors. It has: {listing(known) or 'none; fit it with `bootstrap=200`'}."
            )
        order = ("bootstrap", "robust", "hessian") if episodes >= max(30, 5 * size) else ("hessian", "bootstrap")
        kind = kind or next((kind for kind in order if kind in known), "hessian")
        covariance = known.get(kind, np.full((size, size), np.nan))
        tail = (1 + level) / 2
        quantile = ndtri(tail)
        if kind in ("robust", "bootstrap") and episodes > 1:
            # For a mean, these factors give Student's own interval.
            count = episodes + 1 if kind == "bootstrap" else episodes
            quantile = stdtrit(episodes - 1, tail) * np.sqrt(count / (episodes - 1))
        if uncertainty.added is not None:
            return cls(kind, covariance + uncertainty.added, float(quantile), level, None)
        # With few episodes, the draws' own percentiles lie too close together.
        draws = uncertainty.draws if kind == "bootstrap" and episodes >= 30 else None
        return cls(kind, covariance, float(quantile), level, draws)

    def _percentiles(self, draws: Array) -> Array:
        return np.quantile(draws, [(1 - self.level) / 2, (1 + self.level) / 2], axis=0)

    def bounds(self, values: Array) -> Array:
        """2 × parameters; NaN for those with no error."""
        errors = np.sqrt(np.diag(self.covariance))
        if self.draws is None:
            return values + np.outer([-1, 1], self.quantile * errors)
        return np.where(np.isnan(errors), np.nan, self._percentiles(self.draws))

    def ratio(self, values: Array, is_fixed: Array, top: int, bottom: int) -> Interval:
        """Fieller's interval, which is unbounded where the denominator may be 0."""
        a, b = values[top], values[bottom]
        if b == 0:
            raise InputError("The denominator's weight is 0.")
        covariance = np.where(is_fixed | is_fixed[:, None], 0, self.covariance) * self.quantile**2
        lead = b * b - covariance[bottom, bottom]
        middle = a * b - covariance[top, bottom]
        if lead <= 0:
            return Interval(float(a / b), -np.inf, np.inf)
        if self.draws is not None and not np.isnan(middle):
            low, high = self._percentiles(self.draws[:, top] / self.draws[:, bottom])
        else:
            root = np.sqrt(np.maximum(middle**2 - lead * (a * a - covariance[top, top]), 0))
            low, high = (middle - root) / lead, (middle + root) / lead
        return Interval(float(a / b), float(low), float(high))
