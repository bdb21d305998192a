"""What a network sees of flat observations: images through a lens, goals as differences, and all on one scale."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from ...kernels.jit import Array
from ...kernels.perceptron import Layers, Tensor, after_affine
from .environments import Space

FILTERS = 8
_SIDE = 16  # the most places along a side at which the filters are applied


class Picture(NamedTuple):
    """An image's layout. Its channels come first, as `planes`, or last, as `inner`."""

    planes: int
    height: int
    width: int
    inner: int

    @classmethod
    def of(cls, space: Space) -> "Picture | None":
        if not isinstance(space, gym.spaces.Box | gym.spaces.MultiBinary) or len(space.shape) not in (2, 3):
            return None
        shape = space.shape if len(space.shape) == 3 else (*space.shape, 1)
        picture = cls(1, *shape) if shape[2] <= shape[0] else cls(shape[0], shape[1], shape[2], 1)
        return picture if min(picture.height, picture.width) >= 8 else None

    @property
    def stride(self) -> int:
        """Between patches, each of which reaches as far as its neighbours' centres."""
        return -(-max(self.height, self.width) // _SIDE)

    @property
    def patch(self) -> tuple[int, int, int]:
        side = 2 * self.stride + 1
        return self.planes, side, side * self.inner


@lru_cache(8)
def patches(picture: Picture) -> Array:
    """Places × pixels of a patch: their numbers, from 1. Those beyond the edge are 0."""
    stride = picture.stride
    numbers = 1 + np.arange(np.prod(picture)).reshape(picture)
    padded = np.pad(numbers, [(0, 0), (stride, stride), (stride, stride), (0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, (picture.planes, *[2 * stride + 1] * 2, picture.inner))
    return windows[0, ::stride, ::stride, 0].reshape(-1, np.prod(picture.patch))


@lru_cache(8)
def moments(picture: Picture) -> Array:
    """9 × places: polynomials in the position, so that what is learned at one place holds at the next."""
    sides = (-(-side // picture.stride) for side in (picture.height, picture.width))
    return np.kron(*(np.polynomial.legendre.legvander(np.linspace(-1, 1, side), 2).T for side in sides)).astype("f4")


class Lens(NamedTuple):
    """A convolutional encoder: rectified filters, and the moments of where each responds."""

    picture: Picture
    filters: Tensor  # filters × pixels of a patch
    bias: Tensor

    def __call__(self, images: Tensor) -> Tensor:
        padded = images.__array_namespace__().concat([0 * images[:, :1], images], axis=1)
        responses = padded[:, patches(self.picture)] @ self.filters.T + self.bias
        responses = responses * (responses > 0)
        return (responses.mT @ moments(self.picture).T).reshape(len(images), -1)


def goal_pairs(space: Space) -> Array | None:
    """2 × pairs of flat columns: a goal's, and those of each other part of a `Dict` that has its shape."""
    if not isinstance(space, gym.spaces.Dict):
        return None
    sizes = [gym.spaces.flatdim(part) for part in space.values()]
    columns: Mapping[str, Array] = dict(zip(space, np.split(np.arange(sum(sizes)), np.cumsum(sizes)), strict=False))
    boxes = [name for name, part in space.items() if isinstance(part, gym.spaces.Box)]
    goals = [name for name in boxes if re.search("goal|target", name, re.I) and "achieved" not in name]
    pairs = [
        [columns[goal], columns[other]]
        for goal in goals
        for other in boxes
        if other not in goals and space[other].shape == space[goal].shape
    ]
    return np.hstack(pairs) if pairs else None


class View(NamedTuple):
    """It works on NumPy's arrays and on JAX's alike."""

    centre: Array
    scale: Array
    pairs: Array | None = None  # whose differences are added as further columns
    lens: Lens | None = None

    @classmethod
    def of(cls, expert: Array, random: Array, pairs: Array | None = None, lens: Lens | None = None) -> "View":
        """Scaled by the demonstrations, but never much finer than random behaviour varies."""
        unscaled = cls(np.zeros((), np.float32), np.ones((), np.float32), pairs, lens)
        expert, random = unscaled.in_blocks(expert), unscaled.in_blocks(random)
        scale = np.maximum(expert.std(axis=0), 0.3 * np.concatenate([expert, random]).std(axis=0))
        if pairs is not None:  # The way to the goal matters more than where both lie.
            scale[np.unique(pairs)] *= 5
        if lens is not None:  # A filter that hardly responds is not to be magnified.
            scale = np.maximum(scale, 0.3 * scale.max())
        return cls(expert.mean(axis=0), np.where(scale > 1e-8, scale, 1).astype(np.float32), pairs, lens)

    def __call__(self, values: Tensor) -> Tensor:
        if self.lens is not None:
            values = self.lens(values)
        if self.pairs is not None:
            differences = values[:, self.pairs[0]] - values[:, self.pairs[1]]
            values = values.__array_namespace__().concat([values, differences], axis=1)
        return (values - self.centre) / self.scale

    def before(self, layers: Layers) -> Layers:
        """A network on this view, as one on what the lens gives."""
        added = 0 if self.pairs is None else self.pairs.shape[1]
        columns = np.eye(len(self.scale) - added)
        if self.pairs is not None:
            columns = np.vstack([columns, columns[self.pairs[0]] - columns[self.pairs[1]]])
        return after_affine(layers, columns / self.scale[:, None], -self.centre / self.scale)

    def in_blocks(self, values: Array) -> Array:
        """For many rows, whose patches would not all fit in memory."""
        return np.concatenate([self(block) for block in np.array_split(values, 1 + values.size // 2**20)])
