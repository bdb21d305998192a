"""From a world's columns to a matrix of features, one value for each move."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np
import polars as pl

from ..errors import InputError, listing, require_memory
from ..kernels.jit import Array, gather
from .labels import Ids, encode
from .tables import Table, key

MOST_FEATURES = 1000
ABSENT, ZERO = -1, -2  # in place of a row: an error if the column is used; a move that has no such thing


class Source(NamedTuple):
    """A table of feature columns, and the row that applies to each move (None: its own)."""

    table: Table
    rows: Array | None = None

    def through(self, rows: Array) -> "Source":
        """For moves that each stand for one of the present ones."""
        return Source(self.table, rows if self.rows is None else self.rows[rows])

    def by_move(self) -> pl.DataFrame:
        """Every column with a row for each move, as numbers if it holds nothing else."""
        table, columns = self.table, []
        for column in table.frame:
            with suppress(InputError):
                if column.dtype == pl.String:
                    column = pl.Series(column.name, table.numbers(column.name, optional=True), nan_to_null=True)
            columns.append(column if self.rows is None else column.gather(pl.Series(self.rows).replace(ABSENT, None)))
        return pl.DataFrame(columns)

    def keeping(self, selection: "Selection", *others: str) -> "Source":
        """Only the columns in use, with numbers as numbers, as a model file holds them."""
        table, columns = self.table, {}
        for name in dict.fromkeys([*selection.columns, *others]):
            if name in table:
                values = table[name].cast(pl.String) if name in selection.levels else table.numbers(name, optional=True)
                columns[table[name].name] = values
        return self._replace(table=Table("The model's own table", pl.DataFrame(columns)))


class Featured(Protocol):
    @property
    def moves(self) -> int: ...

    @property
    def sources(self) -> Sequence[Source]: ...

    def built_in(self) -> Mapping[str, Callable[[], Source]]: ...

    def describe(self, move: int) -> str: ...


class Rows:
    """A bare table of features, each row a move."""

    def __init__(self, table: Table) -> None:
        self.sources, self.moves = [Source(table)], len(table)

    def built_in(self) -> Mapping[str, Callable[[], Source]]:
        return {}

    def describe(self, move: int) -> str:
        return "this row"


@dataclass(frozen=True, eq=False)
class Selection:
    """The columns in use. A category's levels start with its base, which has no indicator."""

    columns: tuple[str, ...]
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for column in self.columns for name in self.names_of(column))

    def names_of(self, column: str) -> list[str]:
        return [f"{column}={level}" for level in self.levels[column][1:]] if column in self.levels else [column]

    def index(self, name: str) -> int:
        names = self.names
        if name in names:
            return names.index(name)
        if key(name) not in (keys := [key(known) for known in names]):
            raise InputError(f"There is no feature {name!r}. The features are {listing(names)}.")
        return keys.index(key(name))

    def vector(self, weights: Mapping[str, float]) -> Array:
        """Weights in the order of `names`, with 0 for those not given."""
        vector = np.zeros(len(self.names))
        for name, weight in weights.items():
            if not np.isfinite(weight):
                raise InputError(f"The weight of {name!r} is {weight}; it must be a finite number.")
            vector[self.index(name)] = weight
        return vector


@dataclass(frozen=True, eq=False)
class Features:
    selection: Selection
    values: Array  # features × moves

    @cached_property
    def scale(self) -> Array:
        """Each feature's standard deviation over the moves or, for a constant one, its size."""
        means = self.values.mean(axis=1)
        spread = np.array([np.linalg.norm(values - mean) for values, mean in zip(self.values, means, strict=True)])
        spread /= np.sqrt(self.values.shape[1])
        return np.where(spread > 1e-12 * np.abs(means), spread, np.where(means == 0, 1.0, np.abs(means)))


def find_source(world: Featured, column: str) -> Source:
    found = [source for source in world.sources if column in source.table]
    if len(found) > 1:
        raise InputError(f"Both {found[0].table.name} and {found[1].table.name} have a column {column!r}. Rename one.")
    built_in = {key(name): make for name, make in world.built_in().items()}
    if not found and key(column) not in built_in:
        known = [name for source in world.sources for name in source.table.frame.columns] + list(world.built_in())
        raise InputError(f"There is no feature column {column!r}. Those available are {listing(known, 30)}.")
    return found[0] if found else built_in[key(column)]()


def _is_category(table: Table, column: str) -> bool:
    """Text, unless most of it looks like numbers: a typo must not turn a quantity into a category."""
    values = table[column]
    if values.dtype != pl.String:
        return isinstance(values.dtype, pl.Categorical | pl.Enum)
    if values.cast(pl.Float64, strict=False).null_count() == values.null_count():
        return False
    numeric = (
        table.text(column).drop_nulls().str.contains(r"^(true|false|[-+−($€£ ]*\.?\d[\d.,' ]*(e[-+]?\d+)?\s*[%)$€£]?)$")
    )
    return 2 * numeric.sum() < len(numeric)


def _by_move(source: Source, values: Array, absent: Any, zero: Any) -> Array:
    return values if source.rows is None else gather(np.append(values, [zero, absent]), source.rows)


def _missing(world: Featured, source: Source, column: str, move: int) -> InputError:
    row = move if source.rows is None else source.rows[move]
    if row == ABSENT:
        return InputError(f"{source.table.name} has no row for {world.describe(move)}.")
    return source.table.error(row, f"{column!r} is missing for {world.describe(move)}. Fill it in, or do not --use it.")


def _levels(world: Featured, source: Source, column: str, known: Sequence[str] | None) -> tuple[tuple[str, ...], Array]:
    """A category's levels, and each move's place among them (ZERO where it has none)."""
    ids = encode(source.table[column])
    codes, labels = _by_move(source, ids.codes, ABSENT, ZERO), ids.labels.cast(pl.String)
    if (codes == ABSENT).any():
        raise _missing(world, source, column, int((codes == ABSENT).argmax()))
    counts = np.bincount(codes[codes >= 0], minlength=len(labels))
    used = sorted(labels.filter(counts > 0))
    if known is None:
        base = min(labels.filter(counts == counts.max()))
        known = [base, *(level for level in used if level != base)]
    elif unknown := sorted(set(used) - set(known)):
        raise InputError(f"{source.table.name}: the model has no weight for {column!r} {listing(unknown)}.")
    return tuple(known), Ids(labels, np.maximum(codes, -1)).among(pl.Series(known))


def encode_features(world: Featured, columns: Sequence[str] | Selection, categories: Sequence[str] = ()) -> Features:
    """The features for these columns, or for a selection that was made in another world."""
    known = columns.levels if isinstance(columns, Selection) else None
    columns = columns.columns if isinstance(columns, Selection) else tuple(columns)
    if len(set(map(key, columns))) < len(columns):
        raise InputError(f"--use names a column twice: {listing(columns)}.")
    if unused := [name for name in categories if key(name) not in map(key, columns)]:
        raise InputError(f"--categories names {listing(unused)}, which the fit does not use.")
    sources, levels, codes = {column: find_source(world, column) for column in columns}, {}, {}
    for column, source in sources.items():
        if (
            column in known
            if known is not None
            else key(column) in map(key, categories) or _is_category(source.table, column)
        ):
            levels[column], codes[column] = _levels(world, source, column, (known and known[column]) or None)
    selection = Selection(columns, levels)
    count, remedy = len(selection.names), "Leave columns out with --use, or try --reward tabular."
    if count > MOST_FEATURES:
        widest = max(columns, key=lambda column: len(selection.names_of(column)))
        raise InputError(
            f"There are {count:,} features, {len(selection.names_of(widest)):,} of them from column "
            f"{widest!r}; the limit is {MOST_FEATURES:,}. {remedy}"
        )
    require_memory(24 * count * world.moves, f"{count:,} features of {world.moves:,} moves", remedy)
    values, line = np.empty((count, world.moves)), 0
    for column, source in sources.items():
        width = len(selection.names_of(column))
        if column in levels:
            values[line : line + width] = codes[column] == np.arange(1, width + 1)[:, None]
        else:
            values[line] = _by_move(source, source.table.numbers(column, optional=True), np.nan, 0.0)
            if np.isnan(values[line].sum()):
                raise _missing(world, source, column, int(np.isnan(values[line]).argmax()))
        line += width
    return Features(selection, values)


def reward_vector(world: Featured, weights: Mapping[str, float]) -> Array:
    """The reward of each move for weights by name; a category's level is named `column=level`."""
    reward = np.zeros(world.moves)
    for name, weight in weights.items():
        column, _, level = name.partition("=")
        if any(name in source.table for source in world.sources) or not level:
            features = encode_features(world, Selection((name,)))
            reward += features.selection.vector({name: weight}) @ features.values
            continue
        levels, codes = _levels(world, find_source(world, column), column, None)
        if level not in levels:
            raise InputError(f"Column {column!r} has no level {level!r}. It has {listing(levels)}.")
        reward += weight * (codes == levels.index(level))
    return reward
