"""Where episodes begin."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import polars as pl

from ..data.labels import Label, locate
from ..errors import InputError
from ..kernels.jit import Array


class Starts(NamedTuple):
    """How the demonstrations began, for simulating more like them."""

    first: Array  # state, or origin
    last: Array  # the most decisions to take, or the destination
    weights: Array
    unit: str = "state"  # or "link", or "node"
    entry: Array | None = None  # decisions of the horizon that had passed already
    visited: Array | None = None  # at discount 0, rows of the episode and the state of every decision

    def take(self, episodes: Array, shares: Array | float = 1.0) -> "Starts":
        """Some of the episodes, in rising order, with a share of their weights."""
        visited = self.visited
        if visited is not None:
            visited = visited[:, np.isin(visited[0], episodes)]
            visited = np.stack([np.searchsorted(episodes, visited[0]), visited[1]])
        entry = None if self.entry is None else self.entry[episodes]
        return Starts(
            self.first[episodes], self.last[episodes], self.weights[episodes] * shares, self.unit, entry, visited
        )

    def checked(self) -> "Starts":
        if min(self.first.min(), self.last.min(), 0 if self.visited is None else self.visited.min()) < 0:
            raise InputError(
                "Some demonstrations start or end at a place that this world lacks. Give a start, or a demand table."
            )
        return self


def start_shares(start: Label | Mapping[Label, float], labels: pl.Series, kind: str) -> Array:
    """A distribution over some places of one `kind`, from one label or {label: probability}."""
    shares = start if isinstance(start, Mapping) else {start: 1.0}
    mass = np.bincount(locate(shares, labels, kind), list(shares.values()), len(labels))
    if not (mass >= 0).all() or not 0 < mass.sum() < np.inf:
        raise InputError(f"The start must give {kind}s probabilities that are not negative and not all 0.")
    return mass / mass.sum()
