"""The parts that a fitted reward may have beside its weighted sum of features."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..kernels.jit import Array


class Effects(NamedTuple):
    """A free reward for each group of moves."""

    per: str  # "move", or the "place" (state or link) that it belongs to
    values: Array
    penalty: float

    def by_move(self, places: Array) -> Array:
        return self.values if self.per == "move" else self.values[places]


def perceptron(layers: Sequence[Sequence[Any]], x: Any, normalise: Callable[[Any], Any] | None = None) -> Any:
    """Rectified layers of (matrix, bias), on NumPy or JAX arrays. A saved model thus needs no JAX."""
    for matrix, bias in layers[:-1]:
        x = x @ matrix.T + bias
        x = x if normalise is None else normalise(x)
        x = x * (x > 0)
    return x @ layers[-1][0].T + layers[-1][1]


class Neural(NamedTuple):
    """A small network over standardised features."""

    centre: Array
    scale: Array
    layers: tuple[tuple[Array, Array], ...]

    def __call__(self, features: Array) -> Array:
        inputs = (features.T - self.centre) / self.scale
        parts = np.array_split(inputs, 1 + len(inputs) // 8192)  # that stay in the cache
        return np.concatenate([perceptron(self.layers, part)[:, 0] for part in parts])


Term = Effects | Neural
