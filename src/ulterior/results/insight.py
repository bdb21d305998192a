"""Seeing what a reward learned: each column's importance and partial dependence."""

from collections.abc import Callable

import numpy as np
import polars as pl

from ..data.features import Features
from ..data.tables import key
from ..errors import InputError, listing
from ..kernels.jit import Array


class Insight:
    """Works on a sample of moves, drawn as often as they were made. `reward` takes features × moves, and the moves."""

    def __init__(self, features: Features, frequency: Array, reward: Callable[[Array, Array], Array]) -> None:
        self.features = features
        self.selection = features.selection
        self.reward = reward
        self.moves = np.random.default_rng(0).choice(len(frequency), 3000, p=frequency / frequency.sum())
        self.sample = features.values[:, self.moves]

    def _with(self, column: str, values: Array) -> Array:
        """The sample's rewards, with other values for one column's features."""
        changed = self.sample.copy()
        changed[self.selection.rows_of(column)] = values
        return self.reward(changed, self.moves)

    def importance(self) -> pl.DataFrame:
        base, spreads = self.reward(self.sample, self.moves), []
        for column in self.selection.columns:
            shuffled = np.roll(self.sample[self.selection.rows_of(column)], 1, axis=1)
            spreads.append(np.sqrt(np.mean((self._with(column, shuffled) - base) ** 2) / 2))
        table = pl.DataFrame(
            [self.selection.columns, spreads], {"feature": pl.String, "importance": pl.Float64}, orient="col"
        )
        return table.sort("importance", descending=True, maintain_order=True)

    def partial_dependence(self, name: str) -> pl.DataFrame:
        column = next((column for column in self.selection.columns if key(column) == key(name)), None)
        if column is None:
            raise InputError(f"There is no column {name!r} in this fit. It has {listing(self.selection.columns)}.")
        levels = self.selection.levels.get(column)
        if levels:
            grid, settings = np.array(levels), np.eye(len(levels))[:, column not in self.selection.whole :]
        else:
            [row] = self.selection.rows_of(column)
            grid = np.unique(np.quantile(self.features.values[row], np.linspace(0.01, 0.99, 25), method="nearest"))
            settings = grid[:, None]
        return pl.DataFrame(
            {"value": grid, "reward": [self._with(column, setting[:, None]).mean() for setting in settings]}
        )

    def partial_dependences(self) -> pl.DataFrame:
        if not self.selection.columns:
            raise InputError("This fit has no feature column.")
        tables = [
            self.partial_dependence(name).select(pl.lit(name).alias("feature"), pl.all())
            for name in self.selection.columns
        ]
        return pl.concat(tables, how="vertical_relaxed")
