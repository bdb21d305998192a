"""A world's columns: where each stands, and its value for every move."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from ..errors import InputError
from ..kernels.jit import Array, gather
from .tables import Table, key

ABSENT, ZERO = -1, -2  # in place of a row: an error if the column is used; a move that has no such thing
NEXT = "next_"
_NUMBER = r"[-+−($€£ ]*\.?\d[\d.,:'’\s]*(?:e[-+]?\d+)?"


class Source(NamedTuple):
    """A table of feature columns, and the row that applies to each move (None: the row of the same number)."""

    table: Table
    rows: Array | None = None
    by_state: Array | None = None  # in a tabular world: a row for each state, terminal ones included
    keys: pl.DataFrame | None = None  # the columns that say whose each row is, where the world may gain states

    @classmethod
    def built_in(cls, name: str, values: pl.Series | Array, rows: Array | None) -> "Source":
        return cls(Table("The built-in features", pl.DataFrame({name: values})), rows)

    def through(self, moves: Array) -> "Source":
        """For moves that each stand for one of the present ones."""
        return self._replace(rows=moves if self.rows is None else self.rows[moves])

    def spread(self, by_row: Array, absent: float, zero: float) -> Array:
        """Values by row, as values by move."""
        return by_row if self.rows is None else gather(np.append(by_row, [zero, absent]), self.rows)

    def by_move(self) -> pl.DataFrame:
        """Every column with a row for each move, as numbers if it holds nothing else."""
        frame = self.table.typed()
        if self.rows is None:
            return frame
        rows = pl.Series(self.rows).replace(ABSENT, None)
        return pl.DataFrame([column.gather(rows) for column in frame])

    def in_use(self, names: Sequence[str], categories: Collection[str]) -> pl.DataFrame:
        """Only these columns, with numbers as numbers, as a model file holds them."""
        table = self.table
        columns: dict[str, pl.Series | Array] = {}
        for name in (*names, *(key(name).removeprefix(NEXT) for name in names)):
            if name in table and table[name].name not in columns:
                is_text = key(name) in categories or NEXT + key(name) in categories or is_category(table, name)
                values = table[name].cast(pl.String) if is_text else table.numbers(name, optional=True)
                columns[table[name].name] = values
        return pl.DataFrame(columns)


class Outcomes(NamedTuple):
    """Where the moves may lead, with an entry for each move and outcome."""

    move: Array
    chance: Array
    arriving: Callable[[str], Source | None]  # a column's source there, by entry


BuiltIn = Mapping[str, Callable[[], Source]]


class Featured:
    """Moves that have features."""

    @property
    def moves(self) -> int:
        raise NotImplementedError

    @property
    def sources(self) -> Sequence[Source]:
        raise NotImplementedError

    def built_in(self) -> BuiltIn:
        return {}

    def describe(self, move: int) -> str:
        return "this row"

    def outcomes(self) -> Outcomes | None:
        """None where there is no such thing as a next state."""
        return None

    def vet(self, column: str) -> None:
        """Refuse a column that would not mean what it seems to, as a feature."""

    def effective(self, features: Array) -> Array:
        """Features × moves, less any part that plainly changes no choice."""
        return features

    def typical_size(self, text: str) -> float | None:
        """Of an expression whose values by move do not show it."""
        return None

    def find(self, column: str) -> Source | None:
        found = [source for source in self.sources if column in source.table]
        if len(found) > 1:
            first, second = (source.table.name for source in found[:2])
            names = [
                name for name in (f"link_{column}", f"turn_{column}") if any(name in source.table for source in found)
            ]
            remedy = f"Say which, as {' or '.join(map(repr, names))}." if len(names) == 2 else "Rename one."
            raise InputError(f"Both {first} and {second} have a column {column!r}. {remedy}")
        return (
            found[0] if found else next((make() for n, make in self.built_in().items() if key(n) == key(column)), None)
        )

    @property
    def column_names(self) -> list[str]:
        return [name for source in self.sources for name in source.table.frame.columns] + list(self.built_in())


class Rows(Featured):
    """A bare table of features, each row a move."""

    def __init__(self, table: Table) -> None:
        self.table = table

    @property
    def moves(self) -> int:
        return len(self.table)

    @property
    def sources(self) -> Sequence[Source]:
        return [Source(self.table)]


def is_category(table: Table, column: str) -> bool:
    """Text, unless most of it looks like numbers: neither a typo nor a unit must turn a quantity into a category."""
    values = table[column]
    if values.dtype != pl.String:
        return isinstance(values.dtype, pl.Categorical | pl.Enum)
    if values.cast(pl.Float64, strict=False).null_count() == values.null_count():
        return False
    text = table.text(column).drop_nulls()
    numeric = text.str.contains(rf"^(true|false|{_NUMBER}\s*[%)$€£]?)$")
    # "830 m" and "1.2 km" share a few units among many values. "1st", "2nd" and "3rd" do not.
    units = text.unique().str.extract(rf"^{_NUMBER}\s*([\p{{L}}°][\p{{L}}/²³]{{0,6}})$").drop_nulls()
    if 2 * units.n_unique() <= len(units):
        numeric |= text.str.contains(rf"^{_NUMBER}\s*[\p{{L}}°][\p{{L}}/²³]{{0,6}}$")
    return 2 * numeric.sum() < len(numeric)
