"""Intervals for parameters, and for ratios of them."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtr, ndtri, stdtr, stdtrit

from ..errors import InputError, listing
from ..estimators.estimate import Uncertainty
from ..kernels.jit import Array


class Interval(NamedTuple):
    """An estimate, and the ends of its interval."""

    estimate: float
    low: float
    high: float


class Test(NamedTuple):
    """A test's name, its statistic, and its p-value."""

    test: str = "none is valid"
    statistic: float | None = None
    p_value: float | None = None


class Spread(NamedTuple):
    """The errors that intervals are built on, over the named parameters."""

    kind: str
    covariance: Array
    quantile: float  # standard errors on each side
    level: float
    draws: Array | None  # if intervals are their percentiles
    freedom: float = np.inf  # of Student's t
    inflation: float = 1.0  # what the errors are multiplied by, for a small sample

    @classmethod
    def of(
        cls, uncertainty: Uncertainty, size: int, episodes: float, level: float, kind: str | None, is_plain: bool
    ) -> "Spread":
        """By default, with enough episodes, the bootstrap's or else robust; with few, the Hessian's.

        Those hold only for a plain sample, which has no people and no sampling weights.
        """
        if not 0 < level < 1:
            raise InputError(f"The level is {level}; it must lie between 0 and 1, such as 0.95.")
        known = uncertainty.covariances
        if kind is not None and kind not in known:
            raise InputError(
                f"This fit has no {kind!r} errors. It has: {listing(known) or 'none; fit it with `bootstrap=200`'}."
            )
        if uncertainty.pieces and kind in (None, "bootstrap"):
            kind, episodes = "bootstrap", uncertainty.pieces
        order: tuple[str, ...] = (
            ("bootstrap", "robust", "hessian") if episodes >= max(30, 5 * size) else ("hessian", "bootstrap")
        )
        order = order if is_plain else ("bootstrap", "robust")
        order = ("posterior", *order)
        kind = kind or next((kind for kind in order if kind in known), "hessian" if is_plain else "robust")
        covariance = known.get(kind, np.full((size, size), np.nan))
        tail = (1 + level) / 2
        freedom, inflation = np.inf, 1.0
        if kind in ("robust", "bootstrap") and episodes > 1:
            # For a mean, these factors give Student's own interval.
            count = episodes + 1 if kind == "bootstrap" else episodes
            freedom, inflation = episodes - 1, float(np.sqrt(count / (episodes - 1)))
        quantile = float(ndtri(tail) if np.isinf(freedom) else stdtrit(freedom, tail)) * inflation
        if uncertainty.added is not None:
            return cls(kind, covariance + uncertainty.added, quantile, level, None, freedom, inflation)
        # With few episodes or pieces, the draws' own percentiles lie too close together.
        is_ample = kind == "bootstrap" and episodes >= 30 and not uncertainty.pieces
        draws = uncertainty.draws if kind == "posterior" or is_ample else None
        return cls(kind, covariance, quantile, level, draws, freedom, inflation)

    def p_values(self, z: Array) -> Array:
        """Two-sided, and below 1 − level just where an interval built on the errors leaves 0 out."""
        lower = -np.abs(z) / self.inflation
        return 2 * (ndtr(lower) if np.isinf(self.freedom) else stdtr(self.freedom, lower))

    def percentiles(self, draws: Array) -> Array:
        return np.quantile(draws, [(1 - self.level) / 2, (1 + self.level) / 2], axis=0)

    def bounds(self, values: Array) -> Array:
        """2 × parameters; NaN for those with no error."""
        errors = np.sqrt(np.diag(self.covariance))
        if self.draws is None:
            return values + np.outer([-1, 1], self.quantile * errors)
        return np.where(np.isnan(errors), np.nan, self.percentiles(self.draws))

    def holding(self, is_fixed: Array) -> Array:
        """The covariance, with 0 in place of NaN for the parameters that are fixed."""
        return np.where(is_fixed | is_fixed[:, None], 0.0, self.covariance)

    def ratio(self, values: Array, is_fixed: Array, top: int, bottom: int) -> Interval:
        """Fieller's interval, which is unbounded where the denominator may be 0."""
        a, b = values[top], values[bottom]
        if b == 0:
            raise InputError("The denominator's weight is 0.")
        covariance = self.holding(is_fixed) * self.quantile**2
        lead = b * b - covariance[bottom, bottom]
        middle = a * b - covariance[top, bottom]
        if lead <= 0 and self.kind != "posterior":
            return Interval(float(a / b), -np.inf, np.inf)
        if self.draws is not None and not np.isnan(middle):
            low, high = self.percentiles(self.draws[:, top] / self.draws[:, bottom])
        else:
            root = np.sqrt(np.maximum(middle**2 - lead * (a * a - covariance[top, top]), 0))
            low, high = (middle - root) / lead, (middle + root) / lead
        return Interval(float(a / b), float(low), float(high))
