"""A large landscape as the layers above see it, and the choice between it and a world that lists its moves."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real
from typing import TYPE_CHECKING, Self, cast

import numpy as np
import polars as pl

from ...choice.base import DISCOUNT, Choice
from ...data.episodes import DemosLike, read_demos
from ...data.expressions import mentioned
from ...data.labels import find
from ...data.reader import Reader
from ...data.scope import with_changes
from ...data.sources import NEXT, Rows
from ...data.tables import Table, key
from ...errors import InputError
from ...kernels.jit import Array
from ...options import Options
from ..base import BaseWorld, Behaviour, Learned, Opened, refuse_unseen_history
from ..starts import Starts
from ..tabular.coding import Coding
from ..tabular.drawing import draw_points
from ..tabular.ground import STEP_FEATURES, TURN_FEATURES, refuse_turns
from ..tabular.held_out import within_landscape
from ..tabular.landscape import Landscape, habitat, landscape
from ..tabular.opening import ESTIMATE, open_places
from ..tabular.tracks import read_track
from ..tabular.world import LISTED, World
from .behaviour import FieldBehaviour
from .cells import Cells, cell_sides
from .demos import Track

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_LISTED = 3 * 10**6  # moves, beyond which they are listed only if they must be


class Field(Cells):
    def read(self, source: DemosLike, reader: Reader, held_out: bool = False) -> Track:
        table = read_demos(source, reader, "episode", LISTED).without("action")
        log, _ = read_track(table, self.coding, self.ground.interval)
        if held_out:
            places = self.coordinates * self.sides
            log = within_landscape(log, self.cells, self.ground, places, lambda shifts: np.hypot(*shifts.T))
        return Track.of(log, self)

    @property
    def assumed_moves(self) -> pl.DataFrame:
        return pl.DataFrame({"cell": self.cells}).with_columns(reach=self.ground.reach)

    def open(self, source: DemosLike, options: Options, reader: Reader) -> Opened:
        if not _is_sum_of_parts(options, self.coding, [self.habitat]):
            raise InputError(f"That model needs every move listed, which cannot be done {self.where}.")
        return super().open(source, options, reader)

    def feature_columns(self, use: Sequence[str] | None, kind: object) -> tuple[str, ...]:
        return self.ground.columns(use, self.habitat.frame.columns or self.parts.columns)

    def for_reward(self, columns: Sequence[str], per: str | None, options: Options) -> Self:
        if not options.whole("history", least=1):
            refuse_turns(() if self.has_turns else columns)
            return self
        refuse_unseen_history(columns, has_effects=False)
        return replace(self, has_turns=True)

    def behaviour(self, learned: Learned) -> Behaviour:
        return FieldBehaviour(self, learned)

    def changed(self, options: Options, reader: Reader) -> Self:
        self._require_change(options, "set", "features")
        tables = habitat(options.take("features"), reader, self.coding, self.ground.is_geographic, ())
        table = _by_cell(tables, self.coding, self.cells) if tables else self.habitat
        rows = Rows(replace(table, frame=pl.DataFrame([*self.parts, *table.frame])))
        changes = options.take("set") or {}
        if any(name in Table("", self.parts) for name in changes):
            raise InputError("`set` changes the habitat, and not where the cells are.")
        return replace(self, habitat=with_changes(rows, rows.sources, changes)[0].table.without(*self.parts.columns))

    def adopt(self, new: BaseWorld, selection: object) -> BaseWorld:
        if not isinstance(new, Field):
            raise InputError(f"A reward fitted {self.where} carries over only to another such landscape.")
        return new if new.has_turns == self.has_turns else replace(new, has_turns=self.has_turns)

    def carry(self, starts: Starts, new: BaseWorld) -> Starts:
        return starts._replace(first=find(self.cells, cast(Field, new).cells)[starts.first])

    def within(self, larger: BaseWorld, rules: tuple[Choice, Choice]) -> bool:
        if (
            not isinstance(larger, Field)
            or larger.ground.reach != self.ground.reach
            or not larger.cells.equals(self.cells)
        ):
            return False
        small, large = rules
        return set(small.names) <= set(large.names) and (
            self.discount == larger.discount or DISCOUNT.name in large.names
        )

    @property
    def has_map(self) -> bool:
        return True

    def draw(self, ax: "Axes", reward: Array) -> None:
        draw_points(
            ax, self.parts.to_numpy(), self.staying(reward), "reward", self.parts.columns, self.ground.is_geographic
        )


def _by_cell(tables: Sequence[Table], coding: Coding, cells: pl.Series) -> Table:
    joined = Table("The cells", pl.DataFrame({"state": cells}))
    for table in tables:
        ids = coding.states(table).ids
        joined = joined.joined(table.without(*coding.columns).with_columns(state=ids.labels.gather(ids.codes)), "state")
    return Table("The habitat", joined.without("state").frame)


def _is_sum_of_parts(options: Options, coding: Coding, tables: Sequence[Table]) -> bool:
    """Whether it is linear, and each feature reads only the cell left, the cell entered, the step or the turn."""
    needs_moves = any(name in options for name in ("horizon", "available", "terminal", "per"))
    if needs_moves or options.peek("reward") not in (None, "linear") or options.peek("method") not in (None, "causal"):
        return False
    columns = {*map(key, coding.columns), *(key(name) for table in tables for name in table.frame.columns)}
    parts = [columns, {NEXT + name for name in columns}, set(STEP_FEATURES), set(TURN_FEATURES)]
    for item in options.names("use"):
        names = set(map(key, mentioned([item])))
        if sum(not names.isdisjoint(part) for part in parts) > 1 or names & {
            "revisit",
            "action",
            "state",
            "next_state",
            "step_constant",
        }:
            return False
    return options.peek("history") in (None, 1)


def _as_field(land: Landscape, options: Options) -> Field | None:
    """If its moves are many, and need not be listed."""
    discount, coding = options.peek("discount"), land.coding
    discount = DISCOUNT.start if discount == ESTIMATE else discount
    if len(coding.widths) != 2 or not isinstance(discount, Real) or not 0 <= float(discount) < 1 or land.terminal.any():
        return None
    if not all(map(coding.has_states, land.tables)) or not _is_sum_of_parts(options, coding, land.tables):
        return None
    sides = cell_sides(coding, land.ground, land.points[:, 1])
    reached = min(np.pi * land.ground.reach**2 / sides[0].prod() + 1, len(land.cells))
    # On a globe, cells narrow toward the poles. All must be alike to within 1%.
    if (
        len(land.cells) * reached ** (1 + ("history" in options)) < MOST_LISTED
        or np.ptp(sides[:, 0]) > 0.02 * sides[0, 0]
    ):
        return None
    ground = land.ground._replace(
        reach=land.ground.reach * (1 + 0.011 * land.ground.is_geographic * land.ground.is_guessed)
    )
    cells = {"cells": land.cells, "parts": land.parts, "habitat": _by_cell(land.tables, coding, land.cells)}
    field = Field(coding=coding, ground=ground, discount=float(discount), notes=land.notes, **cells)  # type: ignore[arg-type]
    options.take("discount")
    return replace(field, ground=ground.telling(field.lengths))


def open_track(table: Table, options: Options, reader: Reader) -> Opened:
    """The world of a log that has no actions and no transitions."""
    if "next" in options:
        raise InputError(f"`next` says where each action leads, and {table.name} has no column 'action'.")
    coding = Coding.of(reader, options.take("bins"), "state" in table)
    log, interval = read_track(table, coding)
    land = landscape(log, coding, interval, options, reader)
    field = _as_field(land, options) if isinstance(land, Landscape) else None
    if field is None:
        return open_places(World, log, coding, land, options)
    return Opened(field, lambda final: Track.of(log, cast(Field, final)))
