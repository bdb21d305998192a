"""Worlds and demonstrations that stand around others, and pass on to them whatever they do not change."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import polars as pl

from ..data.episodes import DemosLike
from ..data.reader import Reader
from ..data.tables import Table
from ..kernels.jit import Array
from ..options import Options
from .base import BaseWorld, Demonstrations, Opened
from .starts import Starts

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class WrappingWorld(BaseWorld):
    """It has more moves than its `base`, and the same places."""

    base: BaseWorld

    @abstractmethod
    def over(self, base: BaseWorld) -> Self:
        """The same around another world."""

    @property
    def plain(self) -> BaseWorld:
        return self.base.plain

    def open(self, source: DemosLike, options: Options, reader: Reader) -> Opened:
        return self.base.open(source, options, reader)

    def congested(self, laws: Mapping[str, str], flows: Array) -> BaseWorld:
        return self.over(self.base.congested(laws, flows))

    def carry(self, starts: Starts, new: BaseWorld) -> Starts:
        return self.base.carry(starts, new.plain)

    def differences(self, new: BaseWorld) -> list[str]:
        return self.base.differences(new.plain)

    def demand_table(self, source: object, reader: Reader) -> Table:
        return self.base.demand_table(source, reader)

    @property
    def has_map(self) -> bool:
        return self.base.has_map

    def draw_table(self, ax: "Axes", table: Table, column: str | None) -> None:
        self.base.draw_table(ax, table, column)

    def geojson(self, table: Table) -> dict[str, object]:
        return self.base.geojson(table)


@dataclass(frozen=True, eq=False, kw_only=True)
class WrappingDemos(Demonstrations):
    """The episodes of `whole`, in a world around theirs."""

    whole: Demonstrations

    @property
    def lengths(self) -> Array:
        return self.whole.lengths

    def starts(self) -> Starts:
        return self.whole.weighted(self.weights).starts()

    def attributes(self, names: Sequence[str]) -> Table:
        return self.whole.attributes(names)

    def uniform_log_likelihood(self) -> float | None:
        return self.whole.weighted(self.weights).uniform_log_likelihood()

    @property
    def irregularities(self) -> pl.DataFrame | None:
        return self.whole.irregularities

    @property
    def further_parameters(self) -> int:
        return self.whole.further_parameters
