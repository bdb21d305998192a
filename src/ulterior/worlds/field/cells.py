"""A grid of cells with the same offsets from each. Its *moves* are the parts that a real move's reward is a sum of."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import polars as pl

from ...choice.field import Grid
from ...data.sources import NEXT, BuiltIn, Source
from ...data.tables import Table
from ...kernels.jit import Array
from ...machine import require_memory
from ..base import BaseWorld, Parameters
from ..globe import EARTH
from ..tabular.coding import Coding
from ..tabular.ground import STEP_FEATURES, TURN_FEATURES, Ground, refuse_idle_habitat, step_feature, turn_feature

_PARTS = ("leaving", "entering", "stepping", "turning", "reference")


def cell_sides(coding: Coding, ground: Ground, latitudes: Array) -> Array:
    """Latitudes × 2, in the units of the reach."""
    sides = np.tile(list(coding.widths.values()), (len(latitudes), 1))
    if ground.is_geographic:
        sides = EARTH * np.radians(sides)
        sides[:, 0] *= np.cos(np.radians(latitudes))
    return sides


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Cells(BaseWorld):
    coding: Coding
    ground: Ground
    cells: pl.Series
    parts: pl.DataFrame  # by cell: its x and y
    habitat: Table  # a row a cell
    discount: float
    has_turns: bool = False
    notes: tuple[str, ...] = ()

    name = "landscape"
    where = "in a landscape whose moves are too many to list"

    def __repr__(self) -> str:
        return f"Landscape({self.outline})"

    @property
    def outline(self) -> str:
        return f"{len(self.cells):,} cells, each with {len(self.shifts):,} moves in reach, discount {self.discount:g}"

    @cached_property
    def sides(self) -> Array:
        up = self.parts[:, 1].to_numpy()
        return cell_sides(self.coding, self.ground, np.array([(up.min() + up.max()) / 2]))[0]

    @cached_property
    def shifts(self) -> Array:
        """Offsets × 2, in cells, shortest first."""
        extent = np.ptp(self.coordinates, axis=0)
        across, up = (
            np.arange(-most, most + 1) for most in np.minimum(self.ground.reach // self.sides + 1, extent).astype(int)
        )
        shifts = np.stack(np.meshgrid(across, up), axis=-1).reshape(-1, 2)
        lengths = np.linalg.norm(shifts * self.sides, axis=1)
        order = np.argsort(lengths, kind="stable")
        return shifts[order[self.ground.reaches(lengths[order])]]

    @property
    def lengths(self) -> Array:
        return np.linalg.norm(self.shifts * self.sides, axis=1)

    @cached_property
    def coordinates(self) -> Array:
        """Cells × 2, in whole cells from 0."""
        points = self.parts.to_numpy()
        return ((points - points.min(axis=0)) / list(self.coding.widths.values())).round().astype(np.int64)

    @cached_property
    def grid(self) -> Grid:
        margin = np.abs(self.shifts).max(axis=0)
        across, up = self.coordinates.max(axis=0) + 1 + 2 * margin
        count = len(self.shifts) * self.has_turns
        job = f"A landscape of {len(self.cells):,} cells with {len(self.shifts):,} moves in reach"
        job += ", and turns," * self.has_turns
        require_memory(
            60.0 * across * up + 300.0 * count * (len(self.cells) + count),
            job,
            "Use wider `bins`, or a shorter `reach`.",
        )
        return Grid(
            (self.coordinates + margin) @ [1, across], self.shifts @ [1, across], int(across * up), self.has_turns
        )

    @property
    def moves(self) -> int:
        return int(self.grid.cuts[-1]) + 1

    def _rows(self, part: int) -> Array:
        """By move: its row among those of one part. All other moves have the first, as the reference does."""
        rows, (start, stop) = np.zeros(self.moves, np.int32), np.append(0, self.grid.cuts)[part : part + 2]
        rows[start:stop] = np.arange(stop - start)
        return rows

    @cached_property
    def sources(self) -> Sequence[Source]:
        frame = self.parts.hstack(self.habitat.frame) if self.habitat.frame.width else self.parts
        table = replace(self.habitat, frame=frame)
        return [
            Source(table, self._rows(0)),
            Source(replace(table, frame=frame.select(pl.all().name.prefix(NEXT))), self._rows(1)),
        ]

    def built_in(self) -> BuiltIn:
        turns = {name: partial(self._turn, name) for name in TURN_FEATURES if self.has_turns}
        return {name: partial(self._step, name) for name in STEP_FEATURES} | turns

    def _step(self, name: str) -> Source:
        return Source.built_in(name, step_feature(name, self.lengths), self._rows(2))

    def _turn(self, name: str) -> Source:
        steps = self.shifts * self.sides
        return Source.built_in(name, turn_feature(name, steps[:, None], steps).ravel(), self._rows(3))

    @property
    def pairs(self) -> pl.DataFrame:
        steps = pl.Series([f"{across:+},{up:+}" for across, up in self.shifts.tolist()])
        turns = (
            steps.gather(np.repeat(np.arange(len(steps)), len(steps))) + " then " + pl.concat([steps] * len(steps))
            if self.has_turns
            else steps.head(0)
        )
        labels = [
            self.cells.cast(pl.String).alias(""),
            self.cells.cast(pl.String).alias(""),
            steps,
            turns,
            pl.Series([""]),
        ]
        return pl.DataFrame({"part": np.repeat(_PARTS, list(map(len, labels))), "of": pl.concat(labels)})

    @property
    def endless(self) -> bool:
        return True

    def vet(self, column: str) -> None:
        if self.discount == 0 and column in self.sources[0].table:
            refuse_idle_habitat(column)

    def under(self, parameters: Parameters) -> Self:
        return replace(self, discount=parameters["discount"]) if "discount" in parameters else self

    def staying(self, reward: Array) -> Array:
        """By cell: the reward for staying there."""
        leaving, entering, *_ = np.split(reward, self.grid.cuts)
        return leaving + entering - reward[-1]
