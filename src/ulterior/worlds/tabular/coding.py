"""States that are made of several columns, and states or actions that are numbers cut into bins."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from numbers import Real
from typing import NamedTuple

import numpy as np
import polars as pl

from ...data.labels import Ids, encode, find, union
from ...data.reader import Reader
from ...data.tables import Table, key
from ...errors import InputError
from ...options import as_mapping

JOIN = "|"


class States(NamedTuple):
    """A column of states. `parts` has the columns that make them, with a row for each label."""

    ids: Ids
    parts: pl.DataFrame


def parts_for(labels: pl.Series, *known: States) -> pl.DataFrame:
    """The parts of each label, from wherever they are `known`; nulls for the rest."""
    if labels.equals(known[0].ids.labels):
        return known[0].parts
    names = pl.concat([states.ids.labels.cast(pl.String).alias("") for states in known])
    first = names.is_first_distinct()
    parts = pl.concat([states.parts for states in known], how="vertical_relaxed").filter(first)
    rows = pl.Series(find(labels, names.filter(first))).replace(-1, None)
    return parts.select(pl.all().gather(rows))


def all_labels(*columns: States) -> pl.Series:
    first, *others = (states.ids.labels for states in columns)
    return first if all(first.equals(labels) for labels in others) else union(first, *others)


@dataclass(frozen=True)
class Coding:
    """A state's label is its columns joined by `|`; bin [k w, (k + 1) w) is named by its centre."""

    columns: tuple[str, ...] = ("state",)
    widths: Mapping[str, float] = field(default_factory=dict)
    action_width: float | None = None

    @classmethod
    def of(cls, reader: Reader, bins: Mapping[str, float] | None, has_state: bool = False) -> "Coding":
        ours = {key(names[0]): role for role, names in reader.columns.items() if len(names) == 1}
        columns = list(reader.columns.get("state", ()))
        spelled = {key(column): column for column in columns}
        widths: dict[str, float] = {}
        for name, width in as_mapping(bins, "bins", "column: width").items():
            if not (isinstance(width, Real) and 0 < float(width) < np.inf):
                raise InputError(f"`bins={{{name!r}: {width}}}`: a bin's width must be a positive number.")
            role = ours.get(key(name), key(name))
            widths[role if role in ("state", "action") else spelled.get(key(name), name)] = float(width)
        action_width = widths.pop("action", None)
        if len(columns) < 2:
            columns = ["state"] if has_state or columns or not widths else []
        return cls(tuple(dict.fromkeys([*columns, *widths])), widths, action_width)

    @property
    def is_plain(self) -> bool:
        """Whether a state is its label and nothing else."""
        return self.columns == ("state",) and not self.widths

    def covers(self, table: Table, prefix: str = "") -> bool:
        return all(prefix + column in table for column in self.columns)

    def has_states(self, table: Table, prefix: str = "") -> bool:
        return self.covers(table, prefix) or (prefix + "state" in table and "state" not in self.columns)

    def actions(self, table: Table, optional: bool = False) -> Ids:
        if self.action_width is None:
            return table.ids("action", optional)
        return _binned(table, "action", self.action_width, optional)

    def states(self, table: Table, prefix: str = "", optional: bool = False) -> States:
        """Each row's state, from the columns that make it or else from a `state` column of labels."""
        if self.has_states(table, prefix) and not self.covers(table, prefix):
            ids = table.ids(prefix + "state", optional)
            return States(ids, self.parse(ids.labels))
        first, *others = (self._part(table, prefix, column, optional) for column in self.columns)
        whole = first
        for part in others:
            whole = _combined(whole, part)
        return whole

    def _part(self, table: Table, prefix: str, column: str, optional: bool) -> States:
        if column in self.widths:
            ids = _binned(table, prefix + column, self.widths[column], optional)
            return States(ids, pl.DataFrame({column: ids.labels.cast(pl.Float64)}))
        ids = table.ids(prefix + column, optional)
        if len(self.columns) > 1 and ids.labels.cast(pl.String).str.contains(JOIN, literal=True).any():
            raise InputError(f"{table.name}: column {column!r} contains {JOIN!r}, which joins a state's parts.")
        return States(ids, pl.DataFrame({column: ids.labels}))

    def parse(self, labels: pl.Series) -> pl.DataFrame:
        """The parts of states that were written as whole labels."""
        parts = pl.DataFrame({self.columns[0]: labels})
        if len(self.columns) > 1:
            fields = labels.cast(pl.String).str.split_exact(JOIN, len(self.columns) - 1)
            parts = fields.struct.rename_fields(self.columns).struct.unnest()
        return pl.DataFrame(
            [part.cast(pl.Float64, strict=False) if part.name in self.widths else part for part in parts]
        )


def _binned(table: Table, column: str, width: float, optional: bool) -> Ids:
    # The nudge keeps 0.3 in the bin that starts at 0.3, although 0.3 / 0.1 is 2.999….
    bins = np.floor(table.numbers(column, optional) / width + 1e-9)
    if (np.abs(bins) > 1e12).any():
        raise InputError(f"`bins={{{column!r}: {width:g}}}` is far too narrow for the values in {table.name}.")
    ids = encode(pl.Series(bins))
    centres = pl.Series([f"{(number + 0.5) * width:.15g}" for number in ids.labels], dtype=pl.String)
    return Ids(encode(centres).labels, ids.codes)


def _combined(left: States, right: States) -> States:
    size = len(right.ids.labels)
    codes = pl.Series(left.ids.codes.astype(np.int64) * size + right.ids.codes)
    both = encode(codes.scatter(np.flatnonzero((left.ids.codes < 0) | (right.ids.codes < 0)), None))
    left_rows, right_rows = both.labels // size, both.labels % size
    labels = left.ids.labels.cast(pl.String)[left_rows] + JOIN + right.ids.labels.cast(pl.String)[right_rows]
    return States(Ids(labels, both.codes), left.parts[left_rows].hstack(right.parts[right_rows]))
