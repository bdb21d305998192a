"""The same forecast in two worlds, and the interval of the change between them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from ..kernels.jit import Array
from ..results.fit import Fit
from ..worlds.base import same_rows


class Layout(NamedTuple):
    """The rows of an answer: the old world's, then those that only the new one has."""

    keys: pl.DataFrame
    rows: tuple[Array, Array]  # of each side's keys

    @classmethod
    def of(cls, old: pl.DataFrame, new: pl.DataFrame) -> "Layout":
        rows = same_rows(old, new)
        added = np.flatnonzero(rows < 0)
        rows = np.where(rows < 0, len(old) + np.cumsum(rows < 0) - 1, rows)
        return cls(pl.concat([old, new[added]], how="vertical_relaxed"), (np.arange(len(old)), rows))

    def by_row(self, side: int, values: Array) -> Array:
        return np.bincount(self.rows[side], values, len(self.keys))


def _shifts(fit: Fit, level: float) -> tuple[list[Array], float] | None:
    """Independent changes of the named parameters, of one standard error each, and how many make the interval."""
    named, spread = fit.model.named, fit.uncertainty(level)
    errors = np.sqrt(np.diag(spread.covariance))
    varies = ~named.is_fixed & (~named.is_share | (errors > 0))
    covariance = spread.covariance[np.ix_(varies, varies)]
    if not varies.any() or not np.isfinite(covariance).all():
        return None
    sizes = np.where(errors[varies] > 0, errors[varies], 1)
    variances, axes = np.linalg.eigh(covariance / np.outer(sizes, sizes))
    shifts = np.zeros((len(variances), len(varies)))
    shifts[:, varies] = (axes * np.sqrt(np.maximum(variances, 0))).T * sizes
    return list(shifts), spread.quantile


def _step(fit: Fit, shift: Array) -> float:
    """How much of a shift a slope is taken over. Best routes jump, so for them it is all of it."""
    others = fit.model.named.is_share
    step = 1.0 if fit.log_likelihood is None else 1e-3
    room = 1 - fit.estimate.named_values[others]  # A discount must stay below 1.
    return min(step, (0.01 * room / np.maximum(np.abs(shift[others]), 1e-300)).min(initial=step))


def changes(fit: Fit, both: Callable[[Array], Array], level: float, central: Array | None = None) -> pl.DataFrame:
    """Before, after, change, low and high, for a function of the named parameters that gives 2 × quantities.

    `central` is its value at the estimates, if that is at hand.
    """
    values = fit.estimate.named_values
    before, after = both(values) if central is None else central
    change, margin = after - before, np.full(len(before), np.nan)

    def slope(shift: Array) -> Array:
        step = _step(fit, shift)
        old, new = both(values + step * shift)
        return (new - old - change) / step

    if spread := _shifts(fit, level):
        shifts, quantile = spread
        margin = quantile * np.sqrt(sum(slope(shift) ** 2 for shift in shifts))
    columns = {"before": before, "after": after, "change": change, "low": change - margin, "high": change + margin}
    return pl.DataFrame(columns)
