"""A track in a landscape."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from ...choice.base import DISCOUNT, Choice, Likelihood
from ...choice.field import FieldLikelihood, Strides
from ...data.design import Design
from ...data.lookup import places_in_runs
from ...kernels.jit import Array
from ..base import Demonstrations, common_fields
from ..starts import Starts
from ..tabular.landscape import refuse_long_steps, refuse_strays
from ..tabular.log import Log, walked
from .cells import Cells


@dataclass(frozen=True, eq=False, kw_only=True)
class Track(Demonstrations):
    world: Cells
    strides: Strides
    first: Array  # by episode: a cell

    @classmethod
    def of(cls, log: Log, world: Cells) -> Self:
        refuse_strays(log, world.cells, "the model's cells")
        episodes, steps, grid = log.episodes, walked(log, world.cells, must_end=False), world.grid
        if steps.terminal.any():
            raise episodes.error(log.endings[0], f"nothing ends a track {world.where}. Leave 'terminated' out.")
        shifts = world.coordinates[steps.following] - world.coordinates[steps.state]
        refuse_long_steps(log, np.flatnonzero(steps.rows), np.linalg.norm(shifts * world.sides, axis=1), world.ground)
        order = np.argsort(grid.offsets)
        offset = order[np.searchsorted(grid.offsets[order], grid.places[steps.following] - grid.places[steps.state])]
        episode = np.repeat(np.arange(len(episodes.weights)), np.diff(episodes.starts))[steps.rows]
        heading = np.where(np.diff(episode, prepend=-1) == 0, np.roll(offset, 1), 0) * grid.has_turns
        parts = np.column_stack([steps.state, steps.following, offset, heading * len(order) + offset]) + np.append(
            0, grid.cuts[:3]
        )
        state, following = (
            steps.state * grid.headings + heading,
            steps.following * grid.headings + offset * grid.has_turns,
        )
        strides = Strides(episode, state, following, parts[:, : 3 + grid.has_turns])
        first = log.state.among(world.cells)[episodes.first]
        return cls(world=world, strides=strides, first=first, rows=episodes, **common_fields(episodes))

    @cached_property
    def lengths(self) -> Array:
        return np.bincount(self.strides.episode, minlength=len(self.weights))

    @property
    def digest(self) -> int:
        return zlib.crc32(self.strides.parts[:, :2].astype(np.int32).data)

    def starts(self) -> Starts:
        return Starts(self.first, self.lengths, self.weights)

    def take(self, episodes: Array) -> Self:
        episode, *rest = (part[np.isin(self.strides.episode, episodes)] for part in self.strides)
        return replace(
            self._taken(episodes),
            strides=Strides(np.searchsorted(episodes, episode), *rest),
            first=self.first[episodes],
        )

    def in_pieces(self, count: int) -> Self:
        episode = self.strides.episode
        age = places_in_runs(episode)
        strides = self.strides._replace(episode=episode * count + age * count // self.lengths[episode])
        weights, first = np.repeat(self.weights, count), np.repeat(self.first, count)
        pieces, rows = np.unique(strides.episode, return_index=True)
        first[pieces] = strides.parts[rows, 0]
        labels = pl.Series(np.arange(len(weights)))
        return replace(self, strides=strides, first=first, labels=labels, weights=weights, design=Design(), rows=None)

    def moves_made(self) -> Array:
        return self.strides.parts[:: 1 + len(self.strides.parts) // 700].ravel()

    def likelihood(self, choice: Choice) -> Likelihood:
        return FieldLikelihood(
            self.world.grid, self.strides, None if DISCOUNT.name in choice.names else self.world.discount
        )

    def uniform_log_likelihood(self) -> float:
        cells, cell_of = np.unique(self.strides.parts[:, 0], return_inverse=True)
        batches = np.array_split(cells, 1 + len(cells) // 2000)
        choices = np.concatenate([(self.world.grid.targets(batch) >= 0).sum(axis=1) for batch in batches])
        return float(-self.weights[self.strides.episode] @ np.log(choices[cell_of]))

    def shortsighted(self) -> Sequence[Self]:
        return self._under_discounts_below(self.world.discount)
