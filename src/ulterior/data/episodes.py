"""The one reader of episodes: a table's rows, or a list's items, grouped into episodes or trips and put in order."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, SupportsIndex, TypeAlias

import numpy as np
import polars as pl

from ..errors import InputError, number_of
from ..kernels.jit import Array, pointers
from .design import Design
from .formats import TableLike
from .labels import Ids, turnovers, twins
from .reader import Reader
from .steps import read_steps
from .tables import Table

_MEANINGS = {
    "person": "says who made each choice, so the robust errors and the intervals are clustered by it.",
    "weight": "is taken as a sampling weight, so all errors are the sandwich ones. If it counts repeats, call it "
    "'frequency'. To turn it off, give `columns={'weight': ''}`.",
    "frequency": "is taken as a count of repeats.",
}
DESIGN = tuple(_MEANINGS)
DemosLike: TypeAlias = "TableLike | Sequence[object]"


@dataclass(frozen=True, eq=False)
class Episodes:
    """Episode e is the rows starts[e] : starts[e + 1] of `table`, which has all of the columns that were read."""

    table: Table
    unit: str  # "episode" or "trip"
    labels: pl.Series
    starts: Array
    weights: Array
    steps: Array | None = None  # by row
    notes: tuple[str, ...] = ()
    design: Design = field(default_factory=Design)

    @property
    def first(self) -> Array:
        return self.starts[:-1]

    @property
    def last(self) -> Array:
        return self.starts[1:] - 1

    def error(self, row: SupportsIndex, problem: str) -> InputError:
        row = row.__index__()
        episode = int(np.searchsorted(self.starts, row, "right")) - 1
        step = self.table["step"][row] if "step" in self.table else row - self.starts[episode]
        return self.table.error(row, f"{self.unit} {str(self.labels[episode])!r}, step {step}: {problem}")

    def noting(self, note: str) -> "Episodes":
        return replace(self, notes=(*self.notes, note))

    def changes(self, column: str) -> Array:
        """By row: whether a column differs from the row before in the same episode."""
        changes = np.append(False, turnovers(self.table[column]).to_numpy())
        changes[self.first] = False
        return changes

    def constants(self, columns: Sequence[str]) -> Table:
        """A row for each episode, after checking that these columns stay the same within each."""
        for column in columns:
            changes = self.changes(column)
            if changes.any():
                raise self.error(changes.argmax(), f"{column!r} changes, and it must hold for a whole {self.unit}.")
        return self.table.take(self.first)


def read_demos(source: DemosLike, reader: Reader, unit: str, columns: tuple[str, ...]) -> Table:
    """The table of some demonstrations. A list's items give the `columns`, in that order."""
    if isinstance(source, list | tuple):
        source = _from_list(source, unit, columns)
    return reader.with_attributes(reader(source, "trips" if unit == "trip" else "demos"), unit)


def group(table: Table, unit: str, may_skip: bool = False) -> Episodes:
    """Rows in file order within each episode, or in the order of `step`, whose skips are noted unless it `may_skip`."""
    # Only the first row of each run of equal names need be looked at.
    names = table[unit]
    changes = turnovers(names).arg_true().to_numpy() + 1
    starts = np.concatenate([[0], changes, [len(names)]])
    runs = table.take(starts[:-1])
    ids = runs.ids(unit)
    _refuse_split_names(runs, ids, unit)
    steps = read_steps(table) if "step" in table else None
    episodes = Episodes(table, unit, ids.labels.gather(ids.codes), starts, np.ones(len(ids.codes)), steps)
    gaps = _gaps(episodes)
    if len(ids.labels) < len(ids.codes) or gaps.min(initial=1) < 0:
        codes = np.repeat(ids.codes, np.diff(starts))
        order = np.argsort(codes, kind="stable") if steps is None else np.lexsort((steps, codes))
        count = len(ids.labels)
        steps = None if steps is None else steps[order]
        episodes = Episodes(table.take(order), unit, ids.labels, pointers(codes, count), np.ones(count), steps)
        gaps = _gaps(episodes)
    if gaps.min(initial=1) == 0:
        raise episodes.error(gaps.argmin() + 1, "this step is listed twice.")
    if unit == "episode" and len(gaps) and not may_skip:
        episodes = _noting_skips(episodes, gaps)
    return _weighted(episodes, may_skip) if any(map(table.plays, DESIGN)) else episodes


def _refuse_split_names(runs: Table, ids: Ids, unit: str) -> None:
    """Names that differ only in case may be distinct keys. Side by side in a file, they are one name mistyped."""
    for codes in twins(ids.labels):
        alike = np.isin(ids.codes, codes)
        if (alike[1:] & alike[:-1]).any():
            runs.one_spelling(unit, Ids(ids.labels, np.where(alike, ids.codes, -1)).trimmed())


def _gaps(episodes: Episodes) -> Array:
    """The change in step after each row, taken as the usual one where an episode ends."""
    if episodes.steps is None:
        return np.empty(0)
    gaps = np.diff(episodes.steps)
    endings = episodes.last[:-1]
    gaps[endings] = 0
    sample = gaps[:: 1 + len(gaps) // 1000]
    rises = sample[sample > 0]
    gaps[endings] = np.quantile(rises, 0.25, method="lower") if len(rises) else 1
    return gaps


def _noting_skips(episodes: Episodes, gaps: Array) -> Episodes:
    usual = np.quantile(gaps[:: 1 + len(gaps) // 1000], 0.25)
    skips = np.flatnonzero(gaps > 1.5 * usual)
    if not len(skips):
        return episodes
    where = episodes.error(skips[0] + 1, f"the step skips, here and {number_of(len(skips) - 1, 'more time')}.")
    return episodes.noting(f"{where} Rows are taken as consecutive; split episodes where they are not.")


def _weighted(episodes: Episodes, may_skip: bool) -> Episodes:
    """With the weights and the design that its columns give. Sampling weights are scaled to a mean of 1."""
    table, unit = episodes.table, episodes.unit
    roles = list(filter(table.plays, DESIGN))
    heads = episodes.constants(roles)
    sampling, frequency = (
        heads.amounts(role) if role in roles else np.ones(len(heads)) for role in ("weight", "frequency")
    )
    weights = sampling * frequency
    if not weights.any():
        raise InputError(f"{table.name}: every weight is 0.")
    if not weights.all():
        rest = group(table.take(np.flatnonzero(np.repeat(weights, np.diff(episodes.starts)))), unit, may_skip)
        return rest.noting(
            number_of(np.count_nonzero(weights == 0), f"{unit} has weight 0, and is", f"{unit}s have weight 0, and are")
            + " left out."
        )
    scale = float(np.average(sampling, weights=frequency)) if "weight" in roles else None
    person = labels = None
    if "person" in roles:
        people = heads.ids("person")
        heads.one_spelling("person", people)
        person, labels = people.codes, people.labels.gather(people.codes)
    design = Design() if scale is None and person is None else Design(frequency, person, scale, labels)
    notes = (*episodes.notes, *(f"Column {table[role].name!r} {_MEANINGS[role]}" for role in roles))
    return replace(episodes, weights=weights / (scale or 1), design=design, notes=notes)


def _from_list(episodes: Sequence[Any], unit: str, columns: tuple[str, ...]) -> pl.DataFrame:
    """An episode is a dict of columns, a sequence of states, a pair (states, actions), or a list of such pairs.

    There may be one more state than actions. Where there is only one column, a tuple is one of its labels.
    """
    frames = []
    for number, episode in enumerate(episodes):
        name = f"{unit.capitalize()} {number}"
        if np.isscalar(episode) or episode is None or len(episode) == 0:
            raise InputError(
                f"{name} of the list is {episode!r}, not a sequence of steps. Put a single one in a list of its own."
            )
        given = episode if isinstance(episode, Mapping) else _as_columns(episode, name, columns)
        frames.append(_as_frame({unit: number, **given}, name, columns))
    return pl.concat(frames, how="diagonal_relaxed") if frames else pl.DataFrame({unit: []})


def _as_columns(episode: Sequence[Any], name: str, columns: tuple[str, ...]) -> dict[str, Any]:
    parts = episode
    if len(columns) > 1 and isinstance(episode, tuple) and isinstance(episode[0], np.ndarray) and episode[0].ndim == 2:
        return _observed(episode, name)
    if np.isscalar(episode[0]):
        parts = [episode]
    elif isinstance(episode, np.ndarray) or (isinstance(episode, list) and isinstance(episode[0], tuple)):
        if any(map(np.isscalar, episode)):
            raise InputError(f"{name} mixes tuples with single values.")
        parts = [episode] if len(columns) == 1 else list(zip_longest(*episode))
    if len(parts) > len(columns):
        raise InputError(f"{name} has {len(parts)} parts; expected {columns}.")
    return dict(zip(columns, parts, strict=False))


def _observed(episode: tuple[Any, ...], name: str) -> dict[str, Any]:
    """From (observations, actions, ended), as a simulator's episodes are given."""
    if len(episode) not in (2, 3) or np.size(episode[1]) != len(episode[1]):
        raise InputError(f"{name} must be (observations, actions, ended), with one number for each action.")
    observations, actions, *rest = episode
    ended = rest[0] if rest else False
    if len(observations) - len(actions) not in (0, 1):
        raise InputError(f"{name} has {len(observations)} observations and {len(actions)} actions.")
    flags = (np.arange(len(observations)) == len(actions) - 1) & bool(np.ravel(ended)[-1])
    columns = {f"obs_{i}": column for i, column in enumerate(observations.T)}
    return {**columns, "action": np.ravel(actions), "terminated": flags}


def _as_frame(episode: Mapping[str, Any], name: str, columns: tuple[str, ...]) -> pl.DataFrame:
    constants = {column: pl.lit(value) for column, value in episode.items() if value is None or np.isscalar(value)}
    series = [pl.Series(column, values, strict=False) for column, values in episode.items() if column not in constants]
    if len(columns) > 1 and any(values.dtype.is_nested() for values in series):
        raise InputError(f"{name} has several numbers a step, which only its observations may be, as one array.")
    size = max(map(len, series), default=0)
    if any(len(values) < size - (values.name != columns[0]) for values in series):
        raise InputError(f"{name} has lists of different lengths.")
    return pl.DataFrame([values.extend_constant(None, size - len(values)) for values in series]).with_columns(
        **constants
    )
