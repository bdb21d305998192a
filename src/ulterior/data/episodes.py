"""Grouping a table's rows into episodes or trips."""

from collections.abc import Mapping
from itertools import zip_longest
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ..errors import InputError
from ..kernels.jit import Array, pointers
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


_TIME = r"^\s*(\d{4})[-/mM](\d\d?)(?:[-/](\d\d?)(?:[ T](\d\d?):(\d\d)(?::(\d\d(?:\.\d+)?))?Z?)?)?\s*$"


def _steps(table: Table) -> Array:
    """Numbers that order the rows: counts, or times written year first."""
    steps = table["step"]
    if steps.dtype == pl.String and steps.head(1).str.contains(r"\d[-/mM:]\d|\d\.\d+\.\d").all():
        parts = steps.str.extract_groups(_TIME).struct.unnest().cast(pl.Float64).to_numpy().T
        if (bad := ~((parts[1] >= 1) & (parts[1] <= 12))).any():
            raise table.error(
                bad.argmax(),
                f"'step' is {steps[int(bad.argmax())]!r}. Write times year first, as in 2024-01-31 08:05:00.",
            )
        days = (
            (12 * (parts[0] - 1970) + parts[1] - 1)
            .astype(int)
            .astype("datetime64[M]")
            .astype("datetime64[D]")
            .astype(float)
        )
        return 86_400 * days + [86_400, 3600, 60, 1] @ np.nan_to_num(parts[2:])
    whole = steps.cast(pl.Int64, strict=False) if steps.dtype == pl.String else steps.to_physical()
    return (
        whole.cast(pl.Int64).to_numpy()
        if whole.dtype.is_integer() and not whole.null_count()
        else table.numbers("step")
    )


def _gaps(steps: Array, starts: Array) -> Array:
    """The change in step after each row, taken as the usual one where an episode ends."""
    gaps = np.diff(steps)
    gaps[starts[1:-1] - 1] = 0
    usual = gaps[:: 1 + len(gaps) // 1000]
    gaps[starts[1:-1] - 1] = np.quantile(usual[usual > 0], 0.25, method="lower") if (usual > 0).any() else 1
    return gaps


def group(table: Table, unit: str) -> Episodes:
    """Rows in file order within each episode, or in the order of `step` where there is one."""
    # Only the first row of each run of equal names need be looked at.
    names = table[unit]
    starts = np.concatenate([[0], names[1:].ne_missing(names[:-1]).arg_true().to_numpy() + 1, [len(names)]])
    labels, codes = table.take(starts[:-1]).ids(unit)
    steps, together = _steps(table) if "step" in table else None, len(labels) == len(codes)
    gaps = _gaps(steps, starts) if together and steps is not None else np.ones(1)
    if not together or gaps.min(initial=1) < 0:
        codes = np.repeat(codes, np.diff(starts))
        order = np.argsort(codes, kind="stable") if steps is None else np.lexsort((steps, codes))
        table, starts, codes = table.take(order), pointers(codes, len(labels)), np.arange(len(labels))
        gaps = gaps if steps is None else _gaps(steps[order], starts)
    episodes = Episodes(table, labels.gather(codes), starts, np.ones(len(labels)), unit)
    if gaps.min(initial=1) == 0:
        raise episodes.error(gaps.argmin() + 1, "this step is listed twice.")
    if (
        unit == "episode"
        and len(gaps)
        and (skips := gaps > 1.5 * np.quantile(gaps[:: 1 + len(gaps) // 1000], 0.25)).any()
    ):
        note = episodes.error(
            skips.argmax() + 1, f"the step skips, here and {np.count_nonzero(skips) - 1:,} more times."
        )
        episodes = episodes._replace(
            notes=(f"{note} Rows are taken as consecutive; split episodes where they are not.",)
        )
    if "weight" not in table:
        return episodes
    weights = table.amounts("weight")
    if (changes := weights != np.repeat(weights[starts[:-1]], np.diff(starts))).any():
        raise episodes.error(changes.argmax(), f"'weight' changes; it is a whole {unit}'s frequency.")
    if not weights.any():
        raise InputError(f"{table.name}: every weight is 0.")
    if weights.all():
        return episodes._replace(weights=weights[starts[:-1]])
    left = f"{np.count_nonzero(weights[starts[:-1]] == 0):,} {unit}s have weight 0, and are left out."
    return (rest := group(table.take(np.flatnonzero(weights)), unit))._replace(notes=(*rest.notes, left))


def from_lists(episodes: Any, unit: str, columns: tuple[str, ...], tupled: tuple[str, ...] = ()) -> Any:
    """Turn a list of episodes into a frame; anything else is returned as it is.

    An episode is a dict of columns, a sequence of states, a pair (states, actions), or a list of
    (state, action) tuples. There may be one more state than actions. Tuples of several parts stand
    for the columns `tupled`, if those are given.
    """
    if not isinstance(episodes, list | tuple):
        return episodes
    frames = []
    for number, episode in enumerate(episodes):
        if np.isscalar(episode) or len(episode) == 0:
            raise InputError(
                f"{unit.capitalize()} {number} of the list is {episode!r}, not a sequence of steps. "
                "Put a single one in a list of its own."
            )
        if not isinstance(episode, Mapping):
            names = columns
            if np.isscalar(episode[0]):
                episode = [episode]
            elif isinstance(episode, np.ndarray) or (isinstance(episode, list) and isinstance(episode[0], tuple)):
                if any(map(np.isscalar, episode)):
                    raise InputError(f"{unit.capitalize()} {number} mixes tuples with single values.")
                episode = list(zip_longest(*episode))
                names = tupled if tupled and len(episode) > 1 else columns
            if len(episode) > len(names):
                raise InputError(f"{unit.capitalize()} {number} has {len(episode)} parts; expected {names}.")
            episode = dict(zip(names, episode, strict=False))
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
