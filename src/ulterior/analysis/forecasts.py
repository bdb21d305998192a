"""The same forecast in two worlds, and the interval of the change between them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from ..kernels.jit import Array
from ..results.fit import Fit
from ..results.propagation import around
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


def changes(fit: Fit, both: Callable[[Array], Array], level: float, central: Array | None = None) -> pl.DataFrame:
    """Before, after, change, low and high, for a function of the parameters that gives 2 × quantities.

    `central` is its value at the estimates, if that is at hand.
    """

    def with_change(found: Array) -> Array:
        return np.vstack([found, found[1] - found[0]])

    known = None if central is None else with_change(central)
    (before, after, change), low, high = around(fit, lambda values: with_change(both(values)), level, known)
    return pl.DataFrame({"before": before, "after": after, "change": change, "low": low[2], "high": high[2]})
