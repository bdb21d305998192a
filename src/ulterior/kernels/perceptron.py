"""Small neural networks, on NumPy or JAX arrays alike, so that a saved one needs no JAX."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

from .jit import Array

Tensor: TypeAlias = Any  # a NumPy array, or JAX's, which may not be installed
Layers: TypeAlias = Sequence[tuple[Tensor, Tensor]]  # each a matrix and a bias
WIDTH = 64


def perceptron(layers: Layers, x: Tensor, normalise: Callable[[Tensor], Tensor] | None = None) -> Tensor:
    """Rectified hidden layers, then a linear one."""
    for matrix, bias in layers[:-1]:
        x = x @ matrix.T + bias
        x = x if normalise is None else normalise(x)
        x = x * (x > 0)
    matrix, bias = layers[-1]
    return x @ matrix.T + bias


def unflatten(vector: Array, widths: Sequence[int]) -> Layers:
    """The layers between these widths, from each one's matrix and then its bias, one after another."""
    layers, start = [], 0
    for inputs, outputs in pairwise(widths):
        middle = start + outputs * inputs
        layers.append((vector[start:middle].reshape(outputs, inputs), vector[middle : middle + outputs]))
        start = middle + outputs
    return layers
