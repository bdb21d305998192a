"""The coordinates that optimisers work in: the free parameters, scaled so that no feature's unit matters."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..kernels.jit import Array
from ..worlds.base import Demonstrations
from .model import Model


@dataclass(frozen=True, eq=False)
class Coordinates:
    """One context's values[free] = origin[free] + stretch · point / scale."""

    origin: Array
    free: Array
    scale: Array
    weights: int  # how many of the first coordinates are weights
    stretch: Array | None = None  # symmetric, on those
    has_extremes: bool = False  # whether moves that nobody made dwarf the others' features

    @classmethod
    def of(cls, model: Model, demos: Demonstrations) -> Self:
        """Scaled by the moves that were made, so that one which nobody would make sets no scale."""
        reward = model.reward
        is_free = np.ones(model.width, bool)
        is_free[[model.slots[name] for name in model.fixed]] = False
        free = np.flatnonzero(is_free)
        scale = np.append(reward.scale, [parameter.scale for parameter in model.choice.parameters])[free]
        weights = int(np.count_nonzero(free < len(reward.names)))
        made = demos.moves_made()
        if not weights or len(made) < 2 or reward.names != reward.features.selection.names:
            return cls(model.start, free, scale, weights)
        sample = np.take(reward.features.values, made, axis=1)[free[:weights]]
        spread = sample.std(axis=1)
        overstated = (spread < scale[:weights] / 10) & (spread > 1e-9 * np.abs(sample).max(axis=1))
        has_extremes = bool((overstated & (spread < scale[:weights] / 50)).any())
        scale[:weights][overstated] = spread[overstated]
        if demos.world.endless:
            sample -= sample.mean(axis=1, keepdims=True)
        stretch = _stretch(sample / scale[:weights, None])
        return cls(model.start, free, scale, weights, stretch, has_extremes)

    def _stretched(self, vector: Array) -> Array:
        if self.stretch is None:
            return vector
        return np.append(self.stretch @ vector[: self.weights], vector[self.weights :])

    def values(self, point: Array) -> Array:
        values = self.origin.copy()
        values[self.free] += self._stretched(point) / self.scale
        return values

    def point(self, values: Array) -> Array:
        point = (values - self.origin)[self.free] * self.scale
        if self.stretch is not None:
            point[: self.weights] = np.linalg.solve(self.stretch, point[: self.weights])
        return point

    def pullback(self, by_value: Array) -> Array:
        """From a gradient by the values to one by the point."""
        return self._stretched(by_value[self.free] / self.scale)

    @cached_property
    def jacobian(self) -> Array:
        """Values × coordinates."""
        jacobian = np.zeros((len(self.origin), len(self.free)))
        jacobian[self.free] = np.diag(1 / self.scale)
        if self.stretch is not None:
            jacobian[:, : self.weights] = jacobian[:, : self.weights] @ self.stretch
        return jacobian


def _stretch(sample: Array) -> Array | None:
    """Lengthen the directions in which features × moves are nearly collinear, so that curvature there is measured.

    The Hessian squares such a near miss, and would lose it in rounding. Exact collinearity is left as it is.
    """
    sample = sample / np.sqrt(sample.shape[1])
    if np.linalg.eigvalsh(sample @ sample.T)[0] > 1e-4 and np.abs(sample).max() < 1e3:
        return None
    axes, spreads, _ = np.linalg.svd(sample, full_matrices=False)
    near = (spreads < 1e-2) & (spreads > 1e-10 * max(spreads[0], 1))
    if not near.any():
        return None
    return np.eye(len(sample)) + axes[:, near] * (1 / spreads[near] - 1) @ axes[:, near].T
