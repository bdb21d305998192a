"""Choice sets: a row for each alternative of each decision, with its features beside it."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from ...data.expressions import mentioned
from ...data.features import Selection
from ...data.labels import Ids, as_category, turnovers
from ...data.lookup import places_in_runs
from ...data.scope import condition
from ...data.sources import BuiltIn, Rows, Source
from ...data.tables import Table
from ...errors import InputError
from ...kernels.jit import Array
from ..base import BaseWorld


@dataclass(frozen=True, eq=False, repr=False)
class ChoiceSets(BaseWorld):
    """Decision d has the rows bounds[d] : bounds[d + 1]. Its moves are those of them that are available."""

    table: Table  # the feature columns, and perhaps `available`
    bounds: Array
    action: Ids  # by row
    episode: Array  # by decision
    has_column: bool = False  # whether a column `available` takes rows away
    available: str | None = None  # and a condition that does
    menu: Table | None = None  # features by action, which new tables get too
    notes: tuple[str, ...] = ()
    strict: bool = False  # whether text in that condition must match some label

    name = "choices"
    where = "on choices with no dynamics"
    planning_bytes = 32

    def __post_init__(self) -> None:
        # Kernels do not check their indices, so a damaged file must stop here.
        sizes = np.diff(self.bounds)
        if self.bounds[0] or self.bounds[-1] != len(self.action.codes) or sizes.shape != self.episode.shape:
            raise ValueError("the choices do not match their alternatives")

    def __repr__(self) -> str:
        return f"Choices({self.outline})"

    @property
    def outline(self) -> str:
        return f"{len(self.episode):,} choices, {self.moves:,} alternatives in all"

    @property
    def whole(self) -> Rows:
        """Every row, available or not."""
        action = as_category(self.action.labels).gather(self.action.codes)
        return Rows(
            self.table.with_columns(action=action) if self.table.frame.width else Table("", action.to_frame("action"))
        )

    @cached_property
    def rows(self) -> Array | None:
        """By move: its row. None if every row is one."""
        kept = self.table.flags("available", default=True) if self.has_column else np.ones(self.bounds[-1], bool)
        if self.available is not None:
            rows = np.flatnonzero(kept)
            kept[rows] = condition(Rows(self.whole.table.take(rows)), self.available, self.strict)
        return None if kept.all() else np.flatnonzero(kept)

    @cached_property
    def first(self) -> Array:
        """By decision: its first move."""
        first = self.bounds if self.rows is None else np.searchsorted(self.rows, self.bounds)
        empty = np.diff(first) <= 0
        if empty.any():
            raise self.table.error(self.bounds[empty.argmax()], "no alternative of this decision is available.")
        return first.astype(np.int64)

    @cached_property
    def decision_of(self) -> Array:
        return np.repeat(np.arange(len(self.episode)), np.diff(self.first))

    @cached_property
    def step(self) -> Array:
        """By decision: its place in its episode."""
        return places_in_runs(self.episode)

    @property
    def action_of(self) -> Array:
        return self.action.codes if self.rows is None else self.action.codes[self.rows]

    @property
    def moves(self) -> int:
        return int(self.first[-1])

    @property
    def pairs(self) -> pl.DataFrame:
        """Episodes are numbered in the order of their table."""
        decision, action = self.decision_of, self.action.labels.gather(self.action_of)
        return pl.DataFrame({"episode": self.episode[decision], "step": self.step[decision], "action": action})

    @property
    def sources(self) -> Sequence[Source]:
        return [Source(self.table, self.rows)]

    def built_in(self) -> BuiltIn:
        labels = as_category(self.action.labels)
        return {"action": lambda: Source.built_in("action", labels, self.action_of)}

    def describe(self, move: int) -> str:
        return f"action {str(self.action.labels[int(self.action_of[move])])!r}"

    def mentions(self, selection: Selection) -> list[str]:
        """The columns that a model needs."""
        return [*selection.mentions, *mentioned([self.available or ""]), *["available"] * self.has_column]

    @property
    def endless(self) -> bool:
        return True

    def effective(self, features: Array) -> Array:
        return features - features[:, self.first[self.decision_of]]

    def feature_columns(self, use: Sequence[str] | None, kind: object) -> tuple[str, ...]:
        """By default, the columns that differ between the alternatives of some decision."""
        if kind == "tabular":
            raise InputError(
                "Each alternative is seen once, so it can have no effect of its own. Put 'action' in `use`."
            )
        if use is not None:
            return tuple(use)
        inner = np.ones(self.bounds[-1] - 1, bool)
        inner[self.bounds[1:-1] - 1] = False
        columns = [self.table[name] for name in self.table.other_than("available")]

        def varies(column: pl.Series) -> bool:
            return bool((turnovers(column).to_numpy() & inner[: len(column) - 1]).any())

        return tuple(column.name for column in columns if varies(column.head(1000)) or varies(column)) or ("action",)
