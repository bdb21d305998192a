"""Expressions over a world's columns: their values for every move, conditions, and changes."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from ..errors import InputError
from ..kernels.jit import Array
from .expressions import Expression, Levels, Value, nearest, parse
from .labels import Ids, labels_at
from .sources import ABSENT, NEXT, ZERO, Featured, Rows, Source, is_category
from .tables import Table, key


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
