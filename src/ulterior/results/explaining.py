"""A result's reward as a function of its features."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from ..data.features import Features
from ..data.formats import TableLike
from ..data.reader import Reader
from ..data.sources import Rows
from ..kernels.jit import Array
from .estimates import Estimates
from .insight import Insight


class Explaining(Estimates):
    @property
    def _reward_values(self) -> Array:
        self.require_one_kind("reward")
        return self.model.reward_values(self.estimate.values)[0]

    def _reward_of(self, features: Array, moves: Array | None = None) -> Array:
        return self.model.reward.predict(self._reward_values, features, moves)

    def predict(self, features: TableLike) -> Array:
        """The reward for raw feature values.

        Args:
            features: A table with the columns in use, or one row as {name: value}.

        Returns:
            One reward a row.

        Examples:
            >>> model.predict({"f0": 1, "f1": 0, "f2": 0}).round(1).tolist()
            [0.8]
        """
        if isinstance(features, Mapping):
            features = {name: np.atleast_1d(np.asarray(values)) for name, values in features.items()}
        return self._reward_of(Features(Rows(Reader()(features, "features")), self.features.selection).values)

    @property
    def _insight(self) -> Insight:
        moves, tally = self.world.moves, self.record.tally
        return Insight(
            self.features, np.ones(moves) if tally is None else np.maximum(tally.by_move(moves), 0), self._reward_of
        )

    def importance(self) -> pl.DataFrame:
        """The standard deviation in reward that each column causes, by shuffling it among the moves made.

        Returns:
            Feature and importance, largest first.

        Examples:
            >>> model.importance()["feature"][0]
            'f0'
        """
        return self._insight.importance()

    def partial_dependence(self, column: str | None = None) -> pl.DataFrame:
        """The mean reward of the moves made, with a column set to each of a range of values.

        Args:
            column: One of those in use; by default each in turn.

        Returns:
            Value and reward, and the feature if no column was given.

        Examples:
            >>> model.partial_dependence("f0")["reward"].is_sorted()
            True
        """
        return self._insight.partial_dependences() if column is None else self._insight.partial_dependence(column)
