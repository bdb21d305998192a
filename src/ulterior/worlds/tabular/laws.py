"""Laws of motion: where one column of the state goes, for each pair of a world."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from ...data.expressions import Levels, nearest, parse
from ...data.labels import Label, labels_at
from ...data.scope import Scope
from ...data.sources import NEXT
from ...data.tables import key
from ...errors import InputError
from ...kernels.interning import Interner
from ...kernels.jit import Array, pointers, ranges
from ...machine import require_memory
from .motion.learning import Arrivals
from .motion.space import Column, Space
from .process import Process

LawFunction: TypeAlias = Callable[[dict[str, Any], Any], Label | Mapping[Any, float] | Iterable[tuple[Label, float]]]
Laws: TypeAlias = Mapping[str, str | LawFunction]


class Outcomes(NamedTuple):
    """Entries in the order of the pairs. With no `pair`, each has one outcome, which is sure."""

    values: Array
    pair: Array | None = None
    chance: Array | None = None


Law: TypeAlias = Callable[[Process, Array], Outcomes]  # of a world, and each of its states' rows


def _as_numbers(column: Column, outcomes: pl.Series, world: Process, pair: Array | None) -> Array:
    numbers = column.numbers(outcomes)
    if not np.isfinite(numbers).all() or outcomes.null_count():
        entry = int((~np.isfinite(numbers) | outcomes.is_null().to_numpy()).argmax())
        where = world.describe(entry if pair is None else pair[entry])
        kind = "numbers" if column.is_number else "labels"
        raise InputError(f"`next`: {column.name!r} holds {kind}, and its law gives {outcomes[entry]!r} for {where}.")
    return numbers


@dataclass(frozen=True)
class Written:
    column: Column
    text: str

    def __call__(self, world: Process, rows: Array) -> Outcomes:
        expression = parse(self.text)
        scope = Scope(world, expression.names)
        if scope.outcomes is not None:
            raise InputError(f"`next`: a law reads the state before the move, so {self.text!r} cannot use {NEXT}….")
        value = scope.evaluate(expression)
        if isinstance(value, Levels):
            return Outcomes(
                _as_numbers(self.column, labels_at(value.ids.labels, np.array(value.ids.codes)), world, None)
            )
        if not self.column.is_number:
            raise InputError(f"`next`: {self.column.name!r} holds text, and {self.text!r} is a number. Use quotes.")
        return Outcomes(self.column.rounded(value))


@dataclass(frozen=True)
class Called:
    column: Column
    function: LawFunction
    space: Space

    def __call__(self, world: Process, rows: Array) -> Outcomes:
        typed = zip(self.space.columns, rows.T, world.state_columns, strict=True)
        states = pl.DataFrame([_as_given(*part) for part in typed]).rows(named=True)
        actions = _as_given(None, np.empty(0), world.actions).to_list()
        entries = []
        for pair, (state, action) in enumerate(zip(world.state_of.tolist(), world.action_of.tolist(), strict=True)):
            entries += [(pair, *entry) for entry in self._listed(states[state], actions[action], world, pair)]
        pairs, values, chances = zip(*entries, strict=True)
        outcomes = pl.Series(
            [value.item() if isinstance(value, np.generic) else value for value in values], strict=False
        )
        return Outcomes(_as_numbers(self.column, outcomes, world, np.array(pairs)), np.array(pairs), np.array(chances))

    def _listed(self, state: dict[str, Any], action: object, world: Process, pair: int) -> list[tuple[Any, float]]:
        answer: Any = self.function(dict(state), action)
        if answer is None or isinstance(answer, str | Real | np.generic):
            return [(answer, 1.0)]
        try:
            listed = [
                (value, float(chance)) for value, chance in (answer.items() if isinstance(answer, Mapping) else answer)
            ]
            total = sum(chance for _, chance in listed)
            if abs(total - 1) <= 1e-3 and min(chance for _, chance in listed) >= 0:
                return [(value, chance / total) for value, chance in listed if chance > 0]
        except (TypeError, ValueError):
            pass
        raise InputError(
            f"`next`: the law of {self.column.name!r} gives {str(answer)[:200]} for {world.describe(pair)}. It must "
            "give one value, or {value: probability}, where the probabilities are not negative and sum to 1."
        )


def _as_given(column: Column | None, numbers: Array, labels: pl.Series) -> pl.Series:
    """Numbers as numbers, though a file had them as text."""
    if labels.dtype != pl.String:
        return labels
    if column is not None:
        return pl.Series(labels.name, numbers) if column.is_number else labels
    values = labels.cast(pl.Float64, strict=False)
    return labels if values.null_count() else values


class Held:
    """A column's law as some world's transitions hold it, for the pairs which that world has."""

    def __init__(self, world: Process, rows: Array, place: int) -> None:
        self.name = world.coding.columns[place]
        self.pairs = Interner(np.arange(rows.shape[1] + 1))
        self.pairs.add(np.column_stack([rows[world.state_of], world.action_of]))
        dynamics = world.dynamics
        entries = dynamics.matrix[: dynamics.pairs].tocoo()
        # All outcomes of a pool agree in their lawful columns.
        state = np.append(np.arange(dynamics.states), dynamics.indices[dynamics.indptr[dynamics.pairs : -1]])[
            entries.col
        ]
        going = state != world.end
        outcomes = Interner(np.arange(2))
        outcome = outcomes.add(np.column_stack([entries.row[going], rows[state[going], place]]))
        chance = np.bincount(outcome, entries.data[going])
        pair = outcomes.rows[:, 0].astype(np.int64)
        self.starts = pointers(pair, dynamics.pairs)
        self.values, self.chance = outcomes.rows[:, 1], chance / np.bincount(pair, chance)[pair]

    def __call__(self, world: Process, rows: Array) -> Outcomes:
        known = self.pairs.find(np.column_stack([rows[world.state_of], world.action_of]))
        if known.min() < 0:
            raise InputError(
                f"The law of {self.name!r} was a function, of which the model holds only a table, and that lacks "
                f"{world.describe(int(known.argmin()))}. Give the function again, in `set` or `next`."
            )
        counts = np.diff(self.starts)[known]
        entries = ranges(self.starts[known], counts)
        return Outcomes(self.values[entries], np.repeat(np.arange(len(known)), counts), self.chance[entries])


def by_column(laws: object, columns: tuple[str, ...]) -> dict[str, str | LawFunction]:
    """Under the state's own names for its columns."""
    if not isinstance(laws, Mapping):
        raise InputError("`next` takes {column: expression or function}.")
    spelled = {key(column): column for column in columns}
    for name in laws:
        if key(name) not in spelled:
            raise InputError(
                f"`next`: {name!r} is no column of the state. {nearest(name, columns)} "
                "Name them all with `columns={'state': A,B}`."
            )
    return {spelled[key(name)]: law if callable(law) else parse(str(law)).text for name, law in laws.items()}


def lawful(laws: Mapping[int, Law], world: Process, rows: Array) -> Arrivals:
    """Each pair's outcomes, if only the columns with laws moved. They do so independently."""
    pairs = np.arange(world.moves)
    arrivals = Arrivals(pairs, np.pad(rows, ((0, 0), (0, 1)))[world.state_of], np.ones(len(pairs)))
    for place, law in laws.items():
        values, pair, chance = law(world, rows)
        if pair is None or chance is None:
            arrivals.rows[:, place] = values if len(values) == len(arrivals.pair) else values[arrivals.pair]
            continue
        starts = pointers(pair, world.moves)
        counts = np.diff(starts)[arrivals.pair]
        job = f"The {counts.sum():,} outcomes that the laws give together"
        require_memory(24.0 * counts.sum() * (rows.shape[1] + 3), job, "Give the laws in `next` fewer outcomes.")
        entries = ranges(starts[arrivals.pair], counts)
        arrivals = arrivals.take(np.repeat(np.arange(len(counts)), counts), chance[entries])
        arrivals.rows[:, place] = values[entries]
    return arrivals
