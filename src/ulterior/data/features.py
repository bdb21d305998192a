"""From the items of `use` to a matrix of features, one value for each move."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np
import polars as pl

from ..errors import InputError, listing
from ..kernels.jit import Array, in_parallel
from ..machine import require_memory
from .expressions import Levels, nearest, parse, split_name
from .labels import find
from .scope import Scope
from .sources import NEXT, Featured
from .tables import key

MOST_FEATURES = 1000
_PLAIN = re.compile(r"[^\W\d]\w*")


class Term(NamedTuple):
    """One feature: an item that is a number, or one level of an item that is a category."""

    column: str
    level: str | None = None

    @property
    def name(self) -> str:
        return self.column if self.level is None else f"{self.column}={self.level}"


@dataclass(frozen=True, eq=False)
class Selection:
    """The items in use, by name. A category's levels start with its base, which has no feature unless it is `whole`."""

    columns: tuple[str, ...]
    levels: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    formulas: Mapping[str, str] = field(default_factory=dict)  # for the items that are expressions
    categories: tuple[str, ...] = ()  # the keys of the columns that were declared so
    whole: tuple[str, ...] = ()

    def levels_in_use(self, column: str) -> tuple[str, ...]:
        return self.levels[column][column not in self.whole :]

    @cached_property
    def terms(self) -> tuple[Term, ...]:
        return tuple(
            Term(column, level)
            for column in self.columns
            for level in (self.levels_in_use(column) if column in self.levels else [None])
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        """A level of a column is `column=level`, and of an expression `expression[level]`."""
        return tuple(
            f"{term.column}[{term.level}]" if term.level and term.column in self.formulas else term.name
            for term in self.terms
        )

    def mentioned_by(self, column: str) -> tuple[str, ...]:
        return parse(self.formulas[column]).names if column in self.formulas else (column,)

    @property
    def mentions(self) -> tuple[str, ...]:
        """The names that the items read."""
        return tuple(dict.fromkeys(name for column in self.columns for name in self.mentioned_by(column)))

    @property
    def text_columns(self) -> set[str]:
        """The keys of the columns that are categories whatever they hold."""
        return {*self.categories, *(key(column) for column in self.levels if column not in self.formulas)}

    def rows_of(self, column: str) -> list[int]:
        """Where an item's features stand among all of them."""
        return [row for row, term in enumerate(self.terms) if term.column == column]


def position(name: str, names: Sequence[str]) -> int:
    """The place of a weight or another parameter, whatever the case and spacing of its name."""
    if name in names:
        return names.index(name)
    keys = [key(known).replace("_", "") for known in names]
    if keys.count(key(name).replace("_", "")) != 1:
        raise InputError(f"There is no feature {name!r}. {nearest(name, names)}")
    return keys.index(key(name).replace("_", ""))


def finite_weight(name: str, weight: object) -> float:
    if not isinstance(weight, Real) or not np.isfinite(float(weight)):
        raise InputError(f"The weight of {name!r} is {weight}; it must be a finite number.")
    return float(weight)


def read_items(columns: Sequence[str], items: Sequence[str]) -> Selection:
    """An item is one of the `columns`, an expression, or NAME=EXPRESSION."""
    known, names, formulas = set(map(key, columns)), [], {}
    for item in items:
        name, text = split_name(item)
        if key(item) in known or key(item).removeprefix(NEXT) in known or _PLAIN.fullmatch(item):
            name = item
        elif name is None and parse(text).is_name:
            name = parse(text).names[0]
        else:
            name = name or text
            formulas[name] = parse(text).text
        names.append(name)
    if len(set(map(key, names))) < len(names):
        raise InputError(f"`use` names a column twice: {listing(names)}.")
    return Selection(tuple(names), formulas=formulas)


def _item(world: Featured, selection: Selection, column: str, first: bool) -> tuple[Scope, "Array | Levels"]:
    """An item's values. The `first` time, it is still to be found out whether it is a category."""
    scope = Scope(world, selection.mentioned_by(column), selection.categories, strict=first)
    if column in selection.formulas:
        return scope, scope.evaluate(parse(selection.formulas[column]))
    return scope, scope.column(column, None if first else column in selection.levels)


def _levels(value: Levels) -> tuple[str, ...]:
    """The level that most entries have, then the others that any has."""
    labels, codes = value.ids
    counts = np.bincount(codes + 1, minlength=len(labels) + 1)[1:]
    base = min(labels.filter(counts == counts.max()))
    return (base, *(level for level in sorted(labels.filter(counts > 0)) if level != base))


def _by_level(scope: Scope, value: Levels, level: str) -> Array:
    [code] = find(pl.Series([level]), value.ids.labels)
    indicator = (value.ids.codes == code) & (code >= 0)
    return scope.average(indicator if value.factor is None else indicator * value.factor)


@dataclass(frozen=True, eq=False)
class Features:
    """A selection in a world. Its matrix is worked out when it is first needed."""

    world: Featured
    selection: Selection

    @classmethod
    def select(cls, world: Featured, items: Sequence[str], categories: Sequence[str] = ()) -> "Features":
        """The features for these items. Text is a category, and so are the columns in `categories`."""
        selection = replace(read_items(world.column_names, items), categories=tuple(map(key, categories)))
        unused = [name for name in categories if key(name) not in map(key, selection.mentions)]
        if unused:
            raise InputError(f"`categories` names {listing(unused)}, which the fit does not use.")
        _require_room(len(selection.columns), world)  # Looking at each item takes long in so large a world.
        levels, products = {}, []
        for column in selection.columns:
            if column not in selection.formulas:
                world.vet(column)
                if Scope(world, [column], selection.categories).is_number(column):
                    continue
            _, value = _item(world, selection, column, first=True)
            if isinstance(value, Levels):
                levels[column] = _levels(value)
                if value.factor is not None:
                    products.append(column)
        selection = replace(selection, levels=levels, whole=tuple(products))
        _refuse_too_many(selection)
        for column in levels.keys() - selection.formulas.keys():
            if key(column) not in selection.categories:
                _refuse_identifiers(world, column, len(levels[column]))
        return cls(world, _without_redundant_bases(cls(world, selection)) if products else selection)

    @cached_property
    def values(self) -> Array:
        """Features × moves."""
        world, selection = self.world, self.selection
        count = len(selection.terms)
        _require_room(count, world)
        values = np.empty((count, world.moves))

        def fill(column: str) -> None:
            scope, value = _item(world, selection, column, first=False)
            rows = selection.rows_of(column)
            if isinstance(value, Levels) != (column in selection.levels):
                raise InputError(f"{column!r} is a category in one of the model and this table, and not in the other.")
            if not isinstance(value, Levels):
                values[rows[0]] = scope.average(value)
                return
            unknown = sorted(set(_levels(value)) - set(selection.levels[column]))
            if unknown:
                raise InputError(f"The model has no weight for {column!r} {listing(unknown)}.")
            for row, level in zip(rows, selection.levels_in_use(column), strict=True):
                values[row] = _by_level(scope, value, level)

        in_parallel(fill, selection.columns, values.size > 2**22)
        values.flags.writeable = False
        return values

    @cached_property
    def scale(self) -> Array:
        """Each feature's standard deviation over the moves or, for a constant one, its size."""

        def of(values: Array) -> float:
            mean = values.mean()
            spread = np.linalg.norm(values - mean) / np.sqrt(len(values))
            return spread if spread > 1e-12 * abs(mean) else abs(mean) or 1.0

        spreads, selection = in_parallel(of, list(self.values), self.values.size > 2**22), self.selection
        known = (self.world.typical_size(selection.formulas.get(term.column, term.column)) for term in selection.terms)
        return np.array([size or spread for size, spread in zip(known, spreads, strict=True)], float)

    def of_moves(self, moves: Array) -> "Features":
        """With the values of some moves alone, on the scale of all."""
        other = Features(self.world, self.selection)
        vars(other).update(values=np.take(self.values, moves, axis=1), scale=self.scale)
        return other


def _without_redundant_bases(features: Features) -> Selection:
    """A category times a number loses its base level if the other features already span that number."""
    selection = features.selection
    sample = (features.world.effective(features.values).T / features.scale)[:: 1 + features.world.moves // 200_000]
    dropped: list[int] = []
    for column in reversed(selection.whole):
        rows = selection.rows_of(column)
        total, others = sample[:, rows] @ features.scale[rows], np.delete(sample, rows + dropped, axis=1)
        residual = total - others @ np.linalg.lstsq(others, total)[0]
        if np.abs(residual).max() <= 1e-8 * features.scale[rows].max():
            dropped.append(rows[0])
    lost = {selection.terms[row].column for row in dropped}
    return replace(selection, whole=tuple(column for column in selection.whole if column not in lost))


def _require_room(count: int, world: Featured) -> None:
    job = f"{count:,} features of {world.moves:,} moves"
    require_memory(24.0 * count * world.moves, job, "Name fewer in `use`, or fit less data.")


def _refuse_too_many(selection: Selection) -> None:
    count = len(selection.terms)
    if count > MOST_FEATURES:
        widest = max(selection.columns, key=lambda column: len(selection.levels.get(column, "")))
        raise InputError(
            f"There are {count:,} features, {len(selection.rows_of(widest)):,} of them from column "
            f"{widest!r}; the limit is {MOST_FEATURES:,}. Leave columns out with `use`, or try `reward='tabular'`."
        )


def _refuse_identifiers(world: Featured, column: str, levels: int) -> None:
    """Text that seldom repeats is a name, a date or a quantity in an odd form, and hardly a category."""
    source = world.find(column)
    if source is None:
        return
    table = source.table
    if table[column].dtype == pl.String and levels > 12 and levels > 0.6 * len(table):
        raise InputError(
            f"{table.name}: column {column!r} is text with {levels:,} values in {len(table):,} rows, such as "
            f"{table[column].drop_nulls()[0]!r}. Write it as numbers, leave it out with `use`, or name it in "
            "`categories` to give each value a weight."
        )


def _named_term(columns: Sequence[str], name: str) -> Term:
    """The term that a user means: an item, `column=level` or `expression[level]`."""
    known = set(map(key, columns))
    column, _, level = name.partition("=")
    if key(name) in known:
        return Term(name)
    if level[:1] not in ("", "=") and key(column).removeprefix(NEXT) in known:
        return Term(column, level)
    bracketed = re.fullmatch(r"(.*[^\s])(?<! in)\[([^\]]+)\]", name)
    return Term(name) if bracketed is None else Term(bracketed[1], bracketed[2])


def reward_vector(world: Featured, weights: Mapping[str, float]) -> Array:
    """The reward of each move, for weights by name."""
    reward, columns = np.zeros(world.moves), world.column_names
    for name, weight in weights.items():
        item, level = _named_term(columns, name)
        selection = read_items(columns, [item])
        [column] = selection.columns
        if column not in selection.formulas:
            world.vet(column)
            selection = replace(selection, levels={} if level is None else {column: ()})
        scope, value = _item(world, selection, column, first=column in selection.formulas)
        levels = _levels(value) if isinstance(value, Levels) else (None,)
        if level not in levels:
            raise InputError(f"{column!r} has no level {level!r}. It has {listing(filter(None, levels)) or 'none'}.")
        values = _by_level(scope, value, str(level)) if isinstance(value, Levels) else scope.average(value)
        reward += finite_weight(name, weight) * values
    return reward
