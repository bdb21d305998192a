"""A world's columns: where each stands, and its value, or an expression's, for every move."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from ..errors import InputError
from ..kernels.jit import Array, gather
from .expressions import Expression, Levels, Value, nearest, parse
from .labels import Ids, labels_at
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


class Scope:
    """A world's columns by *entry*: by move or, if a name is that of a column on arrival, by move and outcome."""

    def __init__(
        self, world: Featured, names: Sequence[str], categories: Collection[str] = (), strict: bool = False
    ) -> None:
        self.world = world
        self.categories = categories
        self.strict = strict
        arrives = any(key(name).startswith(NEXT) and world.find(name) is None for name in names)
        self.outcomes = world.outcomes() if arrives else None
        self.size = world.moves if self.outcomes is None else len(self.outcomes.move)

    def known(self) -> Sequence[str]:
        return [name for name in self.world.column_names if name[0] != "["]

    def locate(self, name: str) -> tuple[Source, str] | None:
        """A name's source by entry, and its column there."""
        source = self.world.find(name)
        if self.outcomes is None:
            return None if source is None else (source, name)
        if source is not None:
            return source.through(self.outcomes.move), name
        column = key(name).removeprefix(NEXT)
        source = self.outcomes.arriving(column) if column != key(name) else None
        return None if source is None else (source, column)

    def _describe(self, entry: int) -> str:
        if self.outcomes is None:
            return self.world.describe(entry)
        return f"an outcome of {self.world.describe(int(self.outcomes.move[entry]))}"

    def _error(self, source: Source, entry: int, problem: str) -> InputError:
        row = entry if source.rows is None else source.rows[entry]
        if row == ABSENT:
            return InputError(f"{source.table.name} has no row for {self._describe(entry)}.")
        return source.table.error(row, problem)

    def _missing(self, source: Source, column: str, entry: int) -> InputError:
        problem = f"{column!r} is missing for {self._describe(entry)}. Fill it in, or leave it out with `use`."
        return self._error(source, entry, problem)

    def _levels(self, source: Source, column: str) -> Levels:
        by_row = source.table.levels(column)
        codes = source.spread(by_row.codes, ABSENT, ZERO)
        if (codes == ABSENT).any():
            raise self._missing(source, column, int((codes == ABSENT).argmax()))
        return Levels(Ids(by_row.labels, np.maximum(codes, -1)))

    def _read(self, source: Source, column: str, as_category: bool) -> "Array | Levels":
        if as_category:
            return self._levels(source, column)
        return source.spread(source.table.numbers(column, optional=True), np.nan, 0.0)

    def value(self, name: str) -> "Value | None":
        """As an expression sees it: labels that are all numbers are numbers, unless they were declared a category."""
        found = self.locate(name)
        if found is None:
            return None
        source, column = found
        if key(name) in self.categories or not is_category(source.table, column):
            return self._read(source, column, key(name) in self.categories)
        levels = self._levels(source, column)
        numbers = levels.ids.labels.cast(pl.Float64, strict=False)
        return levels if numbers.null_count() else np.append(numbers.to_numpy(), 0.0)[levels.ids.codes]

    def is_number(self, name: str) -> bool:
        """Whether a name, as a feature by itself, is a column of numbers."""
        found = self.locate(name)
        return found is not None and key(name) not in self.categories and not is_category(found[0].table, found[1])

    def column(self, name: str, as_category: bool | None = None) -> "Array | Levels":
        """As a feature by itself. By default it is a category if it is text."""
        found = self.locate(name)
        if found is None:
            raise InputError(f"There is no feature column {name!r}. {nearest(name, self.known())}")
        source, column = found
        if as_category is None:
            as_category = key(name) in self.categories or is_category(source.table, column)
        value = self._read(source, column, as_category)
        if not isinstance(value, Levels) and np.isnan(value.sum()):
            raise self._missing(source, column, int(np.isnan(value).argmax()))
        return value

    def evaluate(self, expression: Expression, optional: bool = False) -> "Array | Levels":
        """For every entry. Unless it is `optional`, a result that is not finite is reported with its row."""
        value = expression(self)
        if isinstance(value, str):
            value = Levels(Ids(pl.Series([value]), np.zeros((), np.int32)))
        numbers = value.factor if isinstance(value, Levels) else value
        if numbers is not None:
            numbers = np.broadcast_to(numbers, self.size)
            if not optional and not np.isfinite(numbers).all():
                raise self._not_finite(expression, numbers)
        if not isinstance(value, Levels):
            return np.broadcast_to(value, self.size)
        return Levels(Ids(value.ids.labels, np.broadcast_to(value.ids.codes, self.size)), numbers)

    def _not_finite(self, expression: Expression, numbers: Array) -> InputError:
        entry = int(np.isfinite(numbers).argmin())
        problem = f"{expression.text!r} is {numbers[entry]} for {self._describe(entry)}; it must be finite."
        errors = []
        for name in expression.names:
            found, value = self.locate(name), self.value(name)
            if found is None or not isinstance(value, np.ndarray):
                continue
            source, column = found
            if np.isnan(value[entry]):
                return self._missing(source, column, entry)
            if source.rows is None or source.rows[entry] != ZERO:
                errors.append(self._error(source, entry, problem))
        return errors[0] if errors else InputError(problem)

    def average(self, by_entry: Array) -> Array:
        """By move."""
        if self.outcomes is None:
            return by_entry
        return np.bincount(self.outcomes.move, self.outcomes.chance * by_entry, self.world.moves)


def condition(world: Featured, text: str, strict: bool = False) -> Array:
    """By move: whether an expression is not 0."""
    expression = parse(text)
    scope = Scope(world, expression.names, strict=strict)
    value = scope.evaluate(expression)
    if isinstance(value, Levels):
        raise InputError(f"{text!r} is text, not a condition. Compare it with something, as in {text}=='a'.")
    return scope.average(value != 0) > 0


def _as_column(value: "Array | Levels", expression: Expression) -> pl.Series:
    if not isinstance(value, Levels):
        return pl.Series(np.array(value), nan_to_null=True)
    if value.factor is not None:
        raise InputError(f"{expression.text!r} is a category times a number, which no column can hold.")
    return labels_at(value.ids.labels, np.array(value.ids.codes))


def with_changes(world: Featured, sources: Sequence[Source], changes: Mapping[str, str]) -> tuple[Source, ...]:
    """Some of a world's sources, with columns set to expressions. Each reads the columns as they were before."""
    changed = list(sources)
    for name, text in changes.items():
        place = next((i for i, source in enumerate(sources) if name in source.table), None)
        if place is None:
            held = [column for source in sources for column in source.table.frame.columns]
            raise InputError(f"`set`: the model has no column {name!r} to change. {nearest(name, held)}")
        expression, source = parse(str(text)), changed[place]
        table, name = source.table, sources[place].table[name].name
        # Row by row where that will do, so that terminal states change too.
        by_row = all(column in sources[place].table for column in expression.names)
        scope = Scope(Rows(sources[place].table) if by_row else world, expression.names, strict=True)
        value = scope.evaluate(expression, optional=by_row)
        column = _as_column(value if isinstance(value, Levels) else scope.average(value), expression).alias(name)
        if by_row:
            changed[place] = source._replace(table=replace(table, frame=table.frame.with_columns(column)))
        else:
            changed[place] = source._replace(table=table.without(name))
            changed.append(Source(Table(f"{name} as set", column.to_frame())))
    return tuple(changed)
