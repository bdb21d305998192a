"""From a world's columns to a matrix of features, one value for each move."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from ..errors import InputError, listing
from ..kernels.jit import Array, gather
from ..machine import require_memory
from .labels import Ids, encode
from .tables import Table, key

MOST_FEATURES = 1000
ABSENT, ZERO = -1, -2  # in place of a row: an error if the column is used; a move that has no such thing
_NUMBER = r"[-+−($€£ ]*\.?\d[\d.,:'’\s]*(?:e[-+]?\d+)?"


class Source(NamedTuple):
    """A table of feature columns, and the row that applies to each move (None: the row of the same number)."""

    table: Table
    rows: Array | None = None

    @classmethod
    def built_in(cls, name: str, values: pl.Series | Array, rows: Array) -> "Source":
        return cls(Table("The built-in features", pl.DataFrame({name: values})), rows)

    def through(self, moves: Array) -> "Source":
        """For moves that each stand for one of the present ones."""
        return Source(self.table, moves if self.rows is None else self.rows[moves])

    def by_move(self) -> pl.DataFrame:
        """Every column with a row for each move, as numbers if it holds nothing else."""
        columns = []
        for column in self.table.frame:
            if column.dtype == pl.String:
                with suppress(InputError):
                    column = pl.Series(column.name, self.table.numbers(column.name, optional=True), nan_to_null=True)
            columns.append(column if self.rows is None else column.gather(pl.Series(self.rows).replace(ABSENT, None)))
        return pl.DataFrame(columns)

    def in_use(self, selection: "Selection", *others: str) -> pl.DataFrame:
        """Only the columns in use, with numbers as numbers, as a model file holds them."""
        table = self.table
        columns: dict[str, pl.Series | Array] = {}
        for name in dict.fromkeys([*selection.columns, *others]):
            if name in table:
                values = table[name].cast(pl.String) if name in selection.levels else table.numbers(name, optional=True)
                columns[table[name].name] = values
        return pl.DataFrame(columns)


BuiltIn = Mapping[str, Callable[[], Source]]


class Featured(Protocol):
    """Moves that have features."""

    @property
    def moves(self) -> int: ...

    @property
    def sources(self) -> Sequence[Source]: ...

    def built_in(self) -> BuiltIn: ...

    def describe(self, move: int) -> str: ...


class Rows:
    """A bare table of features, each row a move."""

    def __init__(self, table: Table) -> None:
        self.sources = [Source(table)]
        self.moves = len(table)

    def built_in(self) -> BuiltIn:
        return {}

    def describe(self, move: int) -> str:
        return "this row"


class Term(NamedTuple):
    """One feature: a column of numbers, or the indicator of a category's level."""

    column: str
    level: str | None = None

    @property
    def name(self) -> str:
        return self.column if self.level is None else f"{self.column}={self.level}"


@dataclass(frozen=True, eq=False)
class Selection:
    """The columns in use. A category's levels start with its base, which has no indicator."""

    columns: tuple[str, ...]
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return tuple(
            Term(column, level)
            for column in self.columns
            for level in (self.levels[column][1:] if column in self.levels else [None])
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(term.name for term in self.terms)

    def rows_of(self, column: str) -> list[int]:
        """Where a column's features stand among all of them."""
        return [row for row, term in enumerate(self.terms) if term.column == column]


def position(name: str, names: Sequence[str]) -> int:
    """The place of a weight or another parameter, whatever the case of its name."""
    if name in names:
        return names.index(name)
    keys = [key(known) for known in names]
    if key(name) not in keys:
        raise InputError(f"There is no feature {name!r}. The features are {listing(names)}.")
    return keys.index(key(name))


def finite_weight(name: str, weight: object) -> float:
    if not isinstance(weight, Real) or not np.isfinite(float(weight)):
        raise InputError(f"The weight of {name!r} is {weight}; it must be a finite number.")
    return float(weight)


@dataclass(frozen=True, eq=False)
class Features:
    """A selection in a world. Its matrix is worked out when it is first needed."""

    world: Featured
    selection: Selection

    @classmethod
    def select(cls, world: Featured, columns: Sequence[str], categories: Sequence[str] = ()) -> "Features":
        """The features for these columns. Text is a category, and so are the columns in `categories`."""
        if len(set(map(key, columns))) < len(columns):
            raise InputError(f"`use` names a column twice: {listing(columns)}.")
        unused = [name for name in categories if key(name) not in map(key, columns)]
        if unused:
            raise InputError(f"`categories` names {listing(unused)}, which the fit does not use.")
        sources = {column: find_source(world, column) for column in columns}
        declared = {column for column in columns if key(column) in map(key, categories)}
        levels = {
            column: _Category.read(world, source, column).levels()
            for column, source in sources.items()
            if column in declared or _is_category(source.table, column)
        }
        selection = Selection(tuple(columns), levels)
        _refuse_too_many(selection)
        for column in levels.keys() - declared:
            _refuse_identifiers(sources[column].table, column, len(levels[column]))
        return cls(world, selection)

    @cached_property
    def values(self) -> Array:
        """Features × moves."""
        world, selection = self.world, self.selection
        count = len(selection.terms)
        require_memory(24 * count * world.moves, f"{count:,} features of {world.moves:,} moves", _FEWER)
        values = np.empty((count, world.moves))
        for column in selection.columns:
            source = find_source(world, column)
            rows = selection.rows_of(column)
            if column in selection.levels:
                codes = _Category.read(world, source, column).codes_among(selection.levels[column])
                values[rows] = codes == np.arange(1, len(rows) + 1)[:, None]
            else:
                values[rows[0]] = _numbers(world, source, column)
        values.flags.writeable = False
        return values

    @cached_property
    def scale(self) -> Array:
        """Each feature's standard deviation over the moves or, for a constant one, its size."""
        means = self.values.mean(axis=1)
        spread = np.array([np.linalg.norm(values - mean) for values, mean in zip(self.values, means, strict=True)])
        spread /= np.sqrt(self.values.shape[1])
        size = np.where(means == 0, 1.0, np.abs(means))
        return np.where(spread > 1e-12 * np.abs(means), spread, size)


_FEWER = "Leave columns out with `use`, or try `reward='tabular'`."


def _refuse_too_many(selection: Selection) -> None:
    count = len(selection.terms)
    if count > MOST_FEATURES:
        widest = max(selection.columns, key=lambda column: len(selection.levels.get(column, "")))
        raise InputError(
            f"There are {count:,} features, {len(selection.rows_of(widest)):,} of them from column "
            f"{widest!r}; the limit is {MOST_FEATURES:,}. {_FEWER}"
        )


def _refuse_identifiers(table: Table, column: str, levels: int) -> None:
    """Text that seldom repeats is a name, a date or a quantity in an odd form, and hardly a category."""
    if table[column].dtype == pl.String and levels > 12 and levels > 0.6 * len(table):
        raise InputError(
            f"{table.name}: column {column!r} is text with {levels:,} values in {len(table):,} rows, such as "
            f"{table[column].drop_nulls()[0]!r}. Write it as numbers, leave it out with `use`, or name it in "
            "`categories` to give each value a weight."
        )


def find_source(world: Featured, column: str) -> Source:
    found = [source for source in world.sources if column in source.table]
    if len(found) > 1:
        raise InputError(f"Both {found[0].table.name} and {found[1].table.name} have a column {column!r}. Rename one.")
    if found:
        return found[0]
    for name, make in world.built_in().items():
        if key(name) == key(column):
            return make()
    raise InputError(f"There is no feature column {column!r}. Those available are {listing(columns_of(world), 30)}.")


def columns_of(world: Featured) -> list[str]:
    return [name for source in world.sources for name in source.table.frame.columns] + list(world.built_in())


def _is_category(table: Table, column: str) -> bool:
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


def _by_move(source: Source, values: Array, absent: float, zero: float) -> Array:
    return values if source.rows is None else gather(np.append(values, [zero, absent]), source.rows)


def _missing(world: Featured, source: Source, column: str, move: int) -> InputError:
    row = move if source.rows is None else source.rows[move]
    if row == ABSENT:
        return InputError(f"{source.table.name} has no row for {world.describe(move)}.")
    problem = f"{column!r} is missing for {world.describe(move)}. Fill it in, or leave it out with `use`."
    return source.table.error(row, problem)


def _numbers(world: Featured, source: Source, column: str) -> Array:
    values = _by_move(source, source.table.numbers(column, optional=True), np.nan, 0.0)
    if np.isnan(values.sum()):
        raise _missing(world, source, column, int(np.isnan(values).argmax()))
    return values


class _Category(NamedTuple):
    table: Table
    column: str
    ids: Ids  # by move; −1 where it has no such thing

    @classmethod
    def read(cls, world: Featured, source: Source, column: str) -> "_Category":
        by_row = encode(source.table[column])
        if source.table[column].dtype == pl.String:
            source.table.one_spelling(repr(column), by_row)
        codes = _by_move(source, by_row.codes, ABSENT, ZERO)
        if (codes == ABSENT).any():
            raise _missing(world, source, column, int((codes == ABSENT).argmax()))
        return cls(source.table, column, Ids(by_row.labels.cast(pl.String), np.maximum(codes, -1)))

    def levels(self) -> tuple[str, ...]:
        """The level that most moves have, then the others that any has."""
        labels, codes = self.ids
        counts = np.bincount(codes + 1, minlength=len(labels) + 1)[1:]
        base = min(labels.filter(counts == counts.max()))
        return (base, *(level for level in sorted(labels.filter(counts > 0)) if level != base))

    def codes_among(self, levels: Sequence[str]) -> Array:
        unknown = sorted(set(self.levels()) - set(levels))
        if unknown:
            raise InputError(f"{self.table.name}: the model has no weight for {self.column!r} {listing(unknown)}.")
        return self.ids.among(pl.Series(levels))


def _named_term(world: Featured, name: str) -> Term:
    """The term that a user means: a column, or `column=level`."""
    columns = columns_of(world)
    if key(name) in map(key, columns) or "=" not in name:
        return Term(name)
    column, level = name.split("=", 1)
    return Term(column, level)


def reward_vector(world: Featured, weights: Mapping[str, float]) -> Array:
    """The reward of each move, for weights by name."""
    reward = np.zeros(world.moves)
    for name, weight in weights.items():
        column, level = _named_term(world, name)
        source = find_source(world, column)
        if level is None:
            values = _numbers(world, source, column)
        else:
            category = _Category.read(world, source, column)
            levels = category.levels()
            if level not in levels:
                raise InputError(f"Column {column!r} has no level {level!r}. It has {listing(levels)}.")
            values = category.codes_among(levels) == levels.index(level)
        reward += finite_weight(name, weight) * values
    return reward
