"""Small neural networks, on NumPy or JAX arrays alike, so that a saved one needs no JAX."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import Any, TypeAlias

import numpy as np
from scipy.linalg import block_diag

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


def after_affine(layers: Layers, matrix: Array, offset: Array) -> Layers:
    """The network of x, for one that sees matrix @ x + offset."""
    (first, bias), *rest = layers
    return [(first @ matrix, first @ offset + bias), *rest]


def side_by_side(networks: Sequence[Layers]) -> Layers:
    """One network with the outputs of several, which have the same inputs and depth."""
    stages = [list(zip(*stage, strict=True)) for stage in zip(*networks, strict=True)]
    return [
        (block_diag(*matrices) if depth else np.vstack(matrices), np.concatenate(biases))
        for depth, (matrices, biases) in enumerate(stages)
    ]


def plus_linear(layers: Layers, weights: Array) -> Layers:
    """A network with one output, and weights · x added to it. Two more units carry that, as relu(z) − relu(−z)."""
    shift = 1 / np.pi  # Both units' slopes are 0 at z = 0, which inputs that are all 0 must not hit.
    signs = np.array([1.0, -1.0])
    carrier = [(np.outer(signs, weights), signs * shift), *[(np.eye(2), np.zeros(2))] * (len(layers) - 2)]
    *hidden, (matrix, bias) = side_by_side([layers, [*carrier, (signs[None], np.array([-shift]))]])
    return [*hidden, (matrix.sum(axis=0, keepdims=True), bias.sum(keepdims=True))]
