"""How behaviour is held against demonstrations, apart from their likelihood."""

from typing import NamedTuple

import numpy as np

from ..kernels.jit import Array


class Measure(NamedTuple):
    """A figure for each episode, NaN where there is none, and its weight in their mean."""

    values: Array
    weights: Array

    @property
    def mean(self) -> float:
        known = ~np.isnan(self.values) & (self.weights > 0)
        return float(np.average(self.values[known], weights=self.weights[known])) if known.any() else np.nan


class Cells(NamedTuple):
    """Choices on offer: how often each was, how often it was taken, and how often the model expects that."""

    move: Array
    offered: Array
    observed: Array
    predicted: Array
    counted: str  # what the counts are of
    rated: str  # and what they are, over `offered`

    @classmethod
    def by_chance(cls, action: Array, chances: Array, offered: Array, observed: Array) -> "Cells":
        """Where each move is offered only once: each action, in ten groups of like probability."""
        is_offered = offered * chances > 0
        groups = action * 10 + np.minimum(chances * 10, 9).astype(int)
        cells, cell_of = np.unique(groups[is_offered], return_inverse=True)
        counts = [np.bincount(cell_of, by_move[is_offered]) for by_move in (offered, observed, offered * chances)]
        return cls(cells // 10, counts[0], counts[1], counts[2], "choices of an action", "probability of an action")
