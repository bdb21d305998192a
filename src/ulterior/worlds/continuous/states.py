"""Logged states, each with every action: the moves of a continuous world, and the planner over them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from ...choice.projected import Projected
from ...data.labels import as_category, find
from ...data.scope import condition, with_changes
from ...data.sources import NEXT, BuiltIn, Source
from ...data.tables import Table, key
from ...errors import InputError, listing
from ...kernels.jit import Array
from ..base import BaseWorld
from .regression import Regression

MOST_ANCHORS = 20_000


class Columns(NamedTuple):
    """Those that make a state."""

    continuous: tuple[str, ...]
    levels: Mapping[str, tuple[str, ...]]  # of each discrete one

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.continuous, *self.levels)

    def clean(self, table: Table) -> Table:
        """Just these columns, as numbers and as categories."""
        columns = [pl.Series(name, table.numbers(name)) for name in self.continuous]
        for name, levels in self.levels.items():
            labels, codes = table.levels(name)
            unknown = np.append(find(labels, pl.Series(levels)), -1)[codes] < 0
            if unknown.any():
                value = table[name][int(unknown.argmax())]
                raise table.error(unknown.argmax(), f"{name!r} is {value!r}, and the model knows {listing(levels)}.")
            columns.append(as_category(labels.gather(codes)).alias(name))
        return replace(table, frame=pl.DataFrame(columns))

    def inputs(self, table: Table) -> Array:
        """Of a basis, from a clean table."""
        indicators = [(table[name] == level).to_numpy() for name, levels in self.levels.items() for level in levels]
        return np.column_stack([*(table[name].to_numpy() for name in self.continuous), *indicators])


@dataclass(frozen=True, eq=False, repr=False)
class States(BaseWorld):
    """The Bellman equation is solved at the rows `anchors`, which are a sample of the fitted decisions."""

    table: Table  # a row a state
    columns: Columns
    actions: pl.Series
    action_width: float | None
    discount: float
    regression: Regression
    anchors: Array
    anchor_weights: Array
    has_endings: bool
    available: str | None = None
    changes: tuple[Mapping[str, str], ...] = ()  # to the columns as the reward reads them, one set after another
    taken: Array | None = None  # by action: how often it was, for choosing a fit's terms

    name = "continuous states"
    where = "on continuous logs"
    constant = "step_constant"

    def __repr__(self) -> str:
        return f"Continuous({self.outline})"

    @property
    def outline(self) -> str:
        sizes = f"{len(self.actions):,} actions, {self.regression.basis.size} basis functions"
        return f"{listing(self.columns.names, 6)}; {sizes}, discount {self.discount:g}"

    @property
    def moves(self) -> int:
        return len(self.table) * len(self.actions)

    @cached_property
    def row_of(self) -> Array:
        return np.repeat(np.arange(len(self.table), dtype=np.int32), len(self.actions))

    @property
    def action_of(self) -> Array:
        return np.tile(np.arange(len(self.actions), dtype=np.int32), len(self.table))

    @property
    def pairs(self) -> pl.DataFrame:
        return self.table.frame[self.row_of].with_columns(action=self.actions.gather(self.action_of))

    @cached_property
    def sources(self) -> Sequence[Source]:
        if not self.changes:
            return [Source(self.table, self.row_of)]
        before = replace(self, changes=self.changes[:-1])
        return with_changes(before, before.sources, self.changes[-1])

    @cached_property
    def _action(self) -> Source:
        return Source.built_in("action", as_category(self.actions), self.action_of)

    def built_in(self) -> BuiltIn:
        return {
            "action": lambda: self._action,
            self.constant: lambda: Source.built_in(self.constant, np.ones(1), np.zeros(self.moves, np.int32)),
        }

    def describe(self, move: int) -> str:
        return f"action {str(self.actions[move % len(self.actions)])!r}"

    def vet(self, column: str) -> None:
        if key(column).startswith(NEXT) and key(column).removeprefix(NEXT) in self.table:
            raise InputError(f"{column!r}: {self.where}, the reward is paid for the state in which one acts.")

    @property
    def endless(self) -> bool:
        return not self.has_endings

    @cached_property
    def values(self) -> Array:
        """Rows × basis functions."""
        return self.regression.basis(self.columns.inputs(self.table))

    @cached_property
    def barred(self) -> Array | None:
        """Actions × rows."""
        if self.available is None:
            return None
        barred = ~condition(self, self.available).reshape(len(self.table), -1).T
        if barred.all(axis=0).any():
            raise self.table.error(barred.all(axis=0).argmax(), "`available` leaves no action here.")
        return barred

    @cached_property
    def projection(self) -> Array:
        """Basis functions × anchors: least squares."""
        anchored = self.values[self.anchors].astype(float)
        weighted = anchored.T * self.anchor_weights
        return np.linalg.inv(weighted @ anchored + np.diag(self.regression.basis.ridge(1e-3))) @ weighted

    def planner(self, discount: float | None = None) -> Projected:
        onward = (self.discount if discount is None else discount) * self.regression.onward
        return Projected(self.values, self.anchors, self.projection, onward, self.barred)

    def only(self, table: Table) -> Self:
        """For the features of some other states, from a clean table. Nothing can be planned there."""
        world = replace(self, table=table, anchors=self.anchors[:0])
        # Coding the actions' labels again would take longer than the rest of one decision.
        vars(world)["_action"] = self._action._replace(rows=world.action_of)
        return world

    def before_anchors(self, table: Table) -> Self:
        """With the states of a clean table, and after them just the anchors."""
        lines = np.append(table.take(np.arange(len(table))).lines, np.zeros(len(self.anchors), int))
        whole = replace(table, frame=pl.concat([table.frame, self.table.frame[self.anchors]]), lines=lines)
        return replace(self, table=whole, anchors=len(table) + np.arange(len(self.anchors)))
