"""Grouping a table's rows into episodes or trips."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ..errors import InputError
from ..kernels.jit import Array, kernel
from .tables import Table


class Episodes(NamedTuple):
    table: Table  # with each episode's rows together, in order
    labels: pl.Series
    starts: Array  # episode e is rows starts[e] : starts[e + 1]
    weights: Array
    unit: str  # "episode" or "trip"
    notes: tuple[str, ...] = ()

    def error(self, row: Any, problem: str) -> InputError:
        episode = int(np.searchsorted(self.starts, row, "right")) - 1
        step = self.table["step"][int(row)] if "step" in self.table else row - self.starts[episode]
        return self.table.error(row, f"{self.unit} {str(self.labels[episode])!r}, step {step}: {problem}")


@kernel
def _runs(codes: Array, starts: Array) -> bool:
    """Find where each run of equal codes starts; False if there are more runs than `starts` holds."""
    found = 1
    for i in range(1, len(codes)):
        if codes[i] != codes[i - 1]:
            if found == len(starts) - 1:
                return False
            starts[found] = i
            found += 1
    starts[0], starts[-1] = 0, len(codes)
    return True


def _steps(table: Table) -> Array:
    """Numbers that order the rows: counts, times, or dates written year first."""
    steps = table["step"]
    if steps.dtype == pl.String and (steps.head(1).str.contains(r"^\s*\d{4}-\d\d")).all():
        steps = steps.str.strip_chars()
        if (bad := ~steps.str.contains(r"^\d{4}-\d\d(-\d\d([ T]\d\d:[\d:.]+Z?)?)?$").fill_null(False)).any():
            raise table.error(bad.arg_max(), "'step' is not a time written as 2024-01-31 08:05:00, like the first.")
        return steps.str.replace("T", " ").rank("dense").to_numpy().astype(np.int64)
    if steps.dtype.is_temporal() and not steps.null_count():
        return steps.rank("dense").to_numpy().astype(np.int64)
    whole = steps.cast(pl.Int64, strict=False) if steps.dtype == pl.String else steps
    return (
        whole.cast(pl.Int64).to_numpy()
        if whole.dtype.is_integer() and not whole.null_count()
        else table.numbers("step")
    )


def _gaps(steps: Array, starts: Array) -> Array:
    """The change in step after each row, taken as 1 where an episode ends."""
    gaps = np.diff(steps)
    gaps[starts[1:-1] - 1] = 1
    return gaps


def group(table: Table, unit: str) -> Episodes:
    """Rows in file order within each episode, or in the order of `step` where there is one."""
    ids = table.ids(unit)
    codes, starts = ids.codes, np.empty(len(ids.labels) + 1, np.int64)
    steps = _steps(table) if "step" in table else None
    together = _runs(codes, starts)
    gaps = _gaps(steps, starts) if together and steps is not None else np.ones(1)
    if not together or gaps.min(initial=1) < 0:
        order = np.argsort(codes, kind="stable") if steps is None else np.lexsort((steps, codes))
        table, codes = table.take(order), codes[order]
        _runs(codes, starts)
        gaps = gaps if steps is None else _gaps(steps[order], starts)
    episodes = Episodes(table, ids.labels.gather(codes[starts[:-1]]), starts, np.ones(len(ids.labels)), unit)
    if gaps.min(initial=1) == 0:
        raise episodes.error(gaps.argmin() + 1, "this step is listed twice.")
    if unit == "episode" and gaps.max(initial=1) > 1 and 0 < (skips := np.count_nonzero(gaps != 1)) < len(gaps) / 4:
        note = episodes.error((gaps != 1).argmax() + 1, f"the step number skips, here and {skips - 1:,} more times.")
        episodes = episodes._replace(
            notes=(f"{note} Rows are taken as consecutive; split episodes where they are not.",)
        )
    if "weight" not in table:
        return episodes
    weights = table.amounts("weight")
    if (changes := (_gaps(weights + 0.0, starts) != 0) & (np.diff(codes) == 0)).any():
        raise episodes.error(changes.argmax() + 1, f"'weight' changes; it is a whole {unit}'s frequency.")
    if not weights.any():
        raise InputError(f"{table.name}: every weight is 0.")
    return episodes._replace(weights=weights[starts[:-1]])


def from_lists(episodes: Any, unit: str, columns: tuple[str, ...]) -> Any:
    """Turn a list of episodes into a frame; anything else is returned as it is.

    An episode is a dict of columns, a sequence of states, a pair (states, actions), or a list of
    (state, action) tuples. There may be one more state than actions.
    """
    if not isinstance(episodes, list | tuple):
        return episodes
    frames = []
    for number, episode in enumerate(episodes):
        if np.isscalar(episode) or len(episode) == 0:
            raise InputError(f"{unit.capitalize()} {number} of the list is {episode!r}, not a sequence of steps.")
        if not isinstance(episode, Mapping):
            if np.isscalar(episode[0]):
                episode = [episode]
            elif isinstance(episode, np.ndarray) or (isinstance(episode, list) and isinstance(episode[0], tuple)):
                episode = list(zip(*episode, strict=True))
            if len(episode) > len(columns):
                raise InputError(f"{unit.capitalize()} {number} has {len(episode)} parts; expected {columns}.")
            episode = dict(zip(columns, episode, strict=False))
        if any(np.ndim(values) > 1 for values in episode.values()):
            raise InputError(
                f"{unit.capitalize()} {number} has several numbers a step. Put them in a table and bin "
                "them (--bin COLUMN=WIDTH), or learn in a simulator (--env ID)."
            )
        parts = {name: pl.Series(name, values, strict=False) for name, values in episode.items() if np.ndim(values)}
        size = max(map(len, parts.values()), default=0)
        if any(len(part) < size - (name != columns[0]) for name, part in parts.items()):
            raise InputError(f"{unit.capitalize()} {number} has lists of different lengths.")
        frame = pl.DataFrame([part.extend_constant(None, size - len(part)) for part in parts.values()])
        constants = {name: pl.lit(value) for name, value in episode.items() if name not in parts}
        frames.append(frame.with_columns(**{unit: pl.lit(number)} | constants))
    return pl.concat(frames, how="diagonal_relaxed") if frames else {unit: []}
