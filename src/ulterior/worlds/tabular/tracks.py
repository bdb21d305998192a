"""A log of places with no actions: its fixes, the cells around them, and how far a step may reach."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ...data.episodes import Episodes, group
from ...data.expressions import mentioned
from ...data.labels import find
from ...data.rasters import is_raster, read_raster
from ...data.reader import Reader
from ...data.tables import Table, key
from ...errors import InputError
from ...kernels.jit import Array, kernel
from ...machine import require_memory
from ...options import Options
from .coding import Coding
from .ground import STEP_FEATURES, TURN_FEATURES, Ground
from .log import Log, log_of, read_log, walked
from .sources import coordinates_in

_SLACK = 0.25  # of the usual interval, by which a fix may be early or late
_LONGITUDES, _LATITUDES = ("lon", "long", "lng", "longitude", "location-long"), ("lat", "latitude", "location-lat")


@kernel
def _regular(times: Array, starts: Array, interval: float) -> Array:
    """By fix: 0 if it comes too soon after the last one kept, 1 if on time, 2 if it begins a stretch."""
    marks = np.zeros(len(times), np.int8)
    for episode in range(len(starts) - 1):
        last = -np.inf
        for i in range(starts[episode], starts[episode + 1]):
            waited = (times[i] - last) / interval
            nearer = i + 1 < starts[episode + 1] and abs((times[i + 1] - last) / interval - 1) < abs(waited - 1)
            if waited >= 1 - _SLACK and not nearer:
                marks[i], last = 1 + (waited > 1 + _SLACK), times[i]
    return marks


def _stretches(episodes: Episodes, is_fixed: Array, interval: float | None) -> tuple[Episodes, float | None]:
    """Only a step of about the usual interval is a decision, so each run of them becomes an episode."""
    rows = np.flatnonzero(is_fixed)
    times = (rows if episodes.steps is None else episodes.steps[rows] - episodes.steps.min()).astype(float)
    starts = np.searchsorted(rows, episodes.starts)
    episode = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    gaps = np.diff(times)[np.diff(episode) == 0]
    if not len(gaps):
        raise InputError(f"{episodes.table.name} holds no decision: no episode has two fixes.")
    if episodes.steps is not None:
        interval = interval or _usual(gaps)
    marks = _regular(times, starts, 1.0 if episodes.steps is None or interval is None else interval)
    breaks, early = np.count_nonzero(marks == 2) - np.count_nonzero(np.diff(starts)), np.count_nonzero(marks == 0)
    if is_fixed.all() and not breaks and not early:
        return episodes, interval

    rows, episode, marks = rows[marks > 0], episode[marks > 0], marks[marks > 0]
    first = np.flatnonzero(marks == 2)
    owner = episode[first]
    note = (
        f"{episodes.table.name}: {np.count_nonzero(~is_fixed):,} fixes have no position, {early:,} come too soon after "
        f"the one before, and {breaks:,} come after a gap. Only steps within {_SLACK:.0%} of the usual interval are "
        f"decisions, and each of their {len(first):,} runs counts as an episode."
    )
    kept = {"labels": episodes.labels.gather(owner), "weights": episodes.weights[owner], "steps": None}
    parts = {"table": episodes.table.take(rows), "starts": np.append(first, len(rows)), **kept}
    return replace(episodes.noting(note), design=episodes.design.take(owner), **parts), interval  # type: ignore[arg-type]


def _usual(gaps: Array) -> float:
    """The gap at which the most steps are on time. Those that are shorter count for their share of one."""
    gaps = np.sort(gaps)
    candidates = np.quantile(gaps, np.linspace(0.02, 0.98, 49), method="lower")
    low, high = (np.searchsorted(gaps, candidates * (1 + side * _SLACK)) for side in (-1, 1))
    best = (high - low).argmax()
    return float(np.median(gaps[low[best] : high[best]]))


def read_track(table: Table, coding: Coding, interval: float | None = None) -> tuple[Log, float | None]:
    """With the usual time between its fixes. Only binned positions can be missed, or come at uneven times."""
    if set(coding.widths) != set(coding.columns) or not coding.covers(table) or coding.has_states(table, "next_"):
        return read_log(table, coding), interval
    episodes = group(table if "episode" in table else table.with_columns(episode=0), "episode", may_skip=True)
    is_fixed = np.all([~np.isnan(episodes.table.numbers(column, optional=True)) for column in coding.columns], axis=0)
    episodes, interval = _stretches(episodes, is_fixed, interval)
    return log_of(episodes, coding), interval


def unseen_share(moves: Array, counts: Array) -> float:
    """Good and Turing's chance that the next step is a move never seen: the share of those that were seen once."""
    times = np.bincount(np.unique(moves, return_inverse=True)[1], np.maximum(counts, 1))
    return np.count_nonzero(times == 1) / times.sum()


def _is_geographic(log: Log, coding: Coding, points: Array, stated: str) -> bool:
    """Unless it is stated or named: degrees, if the cells are small and lie far from 0 for the room that they take."""
    fits = points.shape[1] == 2 and (np.abs(points) <= [360, 90]).all()
    names = list(map(key, coding.widths))
    if names and (names[0] in _LATITUDES or names[-1] in _LONGITUDES):
        raise InputError("Give the longitude first in `bins`, and then the latitude.")
    if stated == "lonlat" or (not stated and names and names[0] in _LONGITUDES):
        if not fits:
            advice = "`bins` are in degrees, and `reach` in metres."
            raise InputError(f"{log.episodes.table.name}: the cells are not at longitudes and latitudes. {advice}")
        return True
    small = max(coding.widths.values(), default=1.0) <= 0.1
    return bool(not stated and fits and small and np.abs(points.mean(axis=0)).max() > 3 * np.ptp(points, axis=0).max())


def habitat(
    sources: Any, reader: Reader, coding: Coding, is_geographic: bool, categories: Sequence[str]
) -> list[Table]:
    listed = [] if sources is None else sources if isinstance(sources, list | tuple) else [sources]
    return [
        read_raster(Path(source), coding.widths, is_geographic, categories)
        if is_raster(source)
        else reader(source, "features")
        for source in listed
    ]


class Landscape(NamedTuple):
    """Where a track could have gone."""

    coding: Coding
    ground: Ground
    cells: pl.Series
    parts: pl.DataFrame
    points: Array
    terminal: Array
    tables: Sequence[Table]
    notes: tuple[str, ...]


def _box(coding: Coding, parts: pl.DataFrame) -> Table:
    """All cells between the furthest that were visited."""
    sides = {name: np.ptp(parts[name].to_numpy()) / width + 1 for name, width in coding.widths.items()}
    job = f"A landscape of {' × '.join(f'{side:,.0f}' for side in sides.values())} cells"
    require_memory(
        1000 * float(np.prod(list(sides.values()))), job, "Use wider `bins`, or list the cells in `features`."
    )
    along = [
        parts[name].to_numpy().min() + np.arange(round(side)) * coding.widths[name] for name, side in sides.items()
    ]
    return Table(
        "The cells", pl.DataFrame(dict(zip(sides, (axis.ravel() for axis in np.meshgrid(*along)), strict=True)))
    )


def _cells(log: Log, coding: Coding, tables: Sequence[Table]) -> tuple[pl.Series, pl.DataFrame]:
    """Those that every table of cells lists."""
    listing = [table for table in tables if coding.has_states(table)] or [_box(coding, log.states.parts)]
    (labels, _), parts = coding.states(listing[0])
    is_listed = np.ones(len(labels), bool)
    for table in listing:
        own = coding.states(table).ids.labels
        is_listed &= find(labels, own) >= 0
        refuse_strays(log, own, table.name)
    return labels.filter(is_listed), parts.filter(is_listed)


def refuse_strays(log: Log, cells: pl.Series, where: str) -> None:
    state, following = log.coded(cells)
    outside = state < 0
    outside[log.episodes.last] |= (log.final >= 0) & (following[log.episodes.last] < 0)
    if outside.any():
        row = int(outside.argmax())
        cell = log.state(row) if state[row] < 0 else log.final_state(np.searchsorted(log.episodes.last, row))
        raise log.episodes.error(
            row,
            f"cell {cell} is not in {where}, nor are those of {outside.sum() - 1:,} more fixes. "
            "Add it, or empty the position of a false fix.",
        )


def refuse_long_steps(log: Log, rows: Array, lengths: Array, ground: Ground) -> None:
    """`rows` are those of the log at which the steps begin."""
    beyond = np.flatnonzero(~ground.reaches(lengths))
    if len(beyond):
        raise log.episodes.error(
            rows[beyond[0]],
            f"the step from here is {lengths[beyond[0]]:.6g} long, and `reach` is {ground.reach:.6g}. "
            f"{len(beyond):,} of {len(lengths):,} steps are longer, up to {lengths.max():.8g}. "
            "Raise it, or empty the position of a false fix.",
        )


def _asks_for_reach(log: Log, options: Options, lists_cells: bool) -> bool:
    names = set(map(key, mentioned(options.names("use"))))
    if "reach" in options or not names.isdisjoint((*STEP_FEATURES, *TURN_FEATURES)) or (lists_cells and not names):
        return True
    steps, episodes = walked(log, log.state.labels, must_end=False), log.episodes
    counts = np.repeat(episodes.design.counts(episodes.weights), np.diff(episodes.starts))[steps.rows]
    return unseen_share(steps.state.astype(np.int64) * len(steps.terminal) + steps.following, counts) > 0.01


def landscape(
    log: Log, coding: Coding, interval: float | None, options: Options, reader: Reader
) -> Landscape | list[Table]:
    """Or only the tables of features, where places have no coordinates or the moves seen are all that there are."""
    is_binned, given = set(coding.widths) == set(coding.columns), options.take("features")
    stated = options.one_of("coordinates", ("lonlat", "projected"), "") if is_binned else ""
    is_geographic = is_binned and _is_geographic(log, coding, log.states.parts.to_numpy(), stated)
    tables = habitat(given, reader, coding, is_geographic, options.names("categories"))
    if not is_binned and coordinates_in(tables, coding, log.state.labels) is None:
        if "reach" in options:
            raise InputError("`reach` needs positions: `bins` for x and y, or those columns in `features`.")
        return tables
    lists_cells = is_binned and any(coding.has_states(table) for table in tables)
    if any("action" in table for table in tables) or not (stated or _asks_for_reach(log, options, lists_cells)):
        return tables

    cells, parts = _cells(log, coding, tables)
    points = parts.to_numpy() if is_binned else coordinates_in(tables, coding, cells)
    assert points is not None
    if not np.isfinite(points).all():
        raise InputError(f"State {str(cells[int(np.isfinite(points).all(axis=1).argmin())])!r} has no x or no y.")
    if not is_binned:
        is_geographic = _is_geographic(log, coding, points, options.one_of("coordinates", ("lonlat", "projected"), ""))
    must_end = options.peek("discount") in (None, 1) and "horizon" not in options and "terminal" not in options
    steps = walked(log, cells, must_end)
    if steps.terminal[-1]:
        row = np.flatnonzero(steps.rows)[steps.following.argmax()]
        raise log.episodes.error(
            row, "a track can end only by entering a cell that nobody leaves. Leave 'terminated' out."
        )

    ground = Ground(options.positive("reach"), is_geographic, interval, is_guessed="reach" not in options)
    places = ground.embedded(points)
    lengths = ground.lengths(places[steps.following] - places[steps.state])
    if not lengths.any():
        raise InputError(
            f"{log.episodes.table.name} never leaves a cell. Use narrower `bins`, in the track's own units."
        )
    ground = ground._replace(reach=ground.reach or float(lengths.max()))
    refuse_long_steps(log, np.flatnonzero(steps.rows), lengths, ground)
    note = f"No actions were logged, so a choice is any cell within {ground.reach:.6g}{' m' * is_geographic}"
    note += ", the longest step." if ground.is_guessed else "."
    note += " Positions are taken as longitude and latitude." * is_geographic
    return Landscape(coding, ground, cells, parts, points, steps.terminal[:-1], tables, (note,))
