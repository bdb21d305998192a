"""The values that one column of the state takes, and how far apart they lie."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ....kernels.jit import Array


def _whole_steps(values: Array) -> Array:
    """Each value's place: in steps of the least gap if all fit those, and otherwise its rank."""
    distinct, ranks = np.unique(values, return_inverse=True)
    steps = (values - distinct[0]) / np.diff(distinct).min(initial=np.inf)
    fits = steps.max() < 16 * len(distinct) and np.abs(steps - steps.round()).max() < 1e-6
    return steps.round().astype(np.int64) if fits else ranks


@dataclass(frozen=True, eq=False)
class Axis:
    values: Array  # in rising order
    points: Array  # values × 2: whole coordinates from 0, which are all 0 for a category

    @classmethod
    def of(cls, values: Array, is_number: bool, coordinates: Array | None = None) -> "Axis":
        """From values that may repeat, or from distinct ones that each have an x and a y."""
        distinct, first = np.unique(values, return_index=True)
        if coordinates is not None and np.isfinite(coordinates).all():
            points = np.column_stack([_whole_steps(along) for along in coordinates[first].T])
            cells = points @ [points[:, 1].max() + 1, 1]
            if cells.max() < 16 * len(distinct) and np.bincount(cells).max() == 1:
                return cls(distinct, points)
        points = np.zeros((len(distinct), 2), np.int64)
        if is_number:
            points[:, 0] = _whole_steps(distinct)
        return cls(distinct, points)

    def folded(self, start: Array, end: Array) -> "Axis":
        """Numbers often count a grid's cells row by row. That shows in steps that never pass from a row's end."""
        changes = self.change(start, end)
        sizes = np.abs(changes) // (2 * self.lookup.shape[1])
        if self.points[:, 1].any() or not self.has_distances or sizes.max() < 3:
            return self
        width, count = np.bincount(sizes)[3:].argmax() + 3, len(np.unique(changes))
        # The first row begins at 0, at 1 or at the least number seen.
        for shift in {0, int(self.values[0]) % width, int(self.values[0] - 1) % width} if count <= 9 else ():
            points = np.column_stack(np.divmod(self.points[:, 0] + shift, width))
            steps = points[end] - points[start]
            if np.abs(steps).max() == 1 and np.abs(steps).sum(axis=0).all() and len(np.unique(steps @ [3, 1])) == count:
                return Axis(self.values, points)
        return self

    @property
    def has_distances(self) -> bool:
        return bool(self.points.any())

    def codes(self, values: Array) -> Array:
        """Of the nearest value to each."""
        return np.searchsorted((self.values[1:] + self.values[:-1]) / 2, values)

    @cached_property
    def lookup(self) -> Array:
        """The value at each place. A hole in a line has the nearest, and one in a plane has −1."""
        lookup = np.full(self.points.max(axis=0) + 1, -1)
        lookup[tuple(self.points.T)] = np.arange(len(self.values))
        if lookup.shape[1] == 1:
            filled = np.flatnonzero(lookup[:, 0] >= 0)
            return lookup[filled[np.searchsorted((filled[1:] + filled[:-1]) / 2, np.arange(len(lookup)))]]
        return lookup

    def change(self, start: Array, end: Array) -> Array:
        """One number for each displacement between codes. A category's is where it ends."""
        if not self.has_distances:
            return end
        places = self.points @ [2 * self.lookup.shape[1], 1]
        return places[end] - places[start]

    def step(self, start: Array, end: Array) -> Array:
        """`change`, for later columns to depend on. Staying at an edge may be a blocked move, and is told apart."""
        return self.change(start, end) + 0.5 * ((start == end) & ((end == 0) | (end == len(self.values) - 1)))

    @cached_property
    def stretch(self) -> Array:
        """By value: which of a few stretches of the line it lies in."""
        return np.arange(len(self.values)) // np.ceil(np.sqrt(len(self.values)) / 2)
