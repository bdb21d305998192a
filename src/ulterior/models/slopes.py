"""Derivatives of cheap and smooth functions, by central differences."""

from collections.abc import Callable
from itertools import combinations_with_replacement

import numpy as np

from ..kernels.jit import Array

_STEP = 1e-4


def slopes(function: Callable[[Array], Array], point: Array, coordinates: Array | None = None) -> Array:
    """Along some coordinates, or all. Those are the last axis."""
    axes = _STEP * np.eye(len(point))[slice(None) if coordinates is None else coordinates]
    return np.stack([function(point + axis) - function(point - axis) for axis in axes], axis=-1) / (2 * _STEP)


def bends(function: Callable[[Array], float], point: Array, coordinates: Array) -> Array:
    """The Hessian, which is 0 but for some coordinates."""
    hessian, axes = np.zeros((len(point),) * 2), 2 * _STEP * np.eye(len(point))
    for i, j in combinations_with_replacement(coordinates, 2):
        along, across = axes[i] + axes[j], axes[i] - axes[j]
        total = function(point + along) + function(point - along) - function(point + across) - function(point - across)
        hessian[i, j] = hessian[j, i] = total / (4 * _STEP) ** 2
    return hessian
