"""Where a track could have gone: the cells around its fixes, their habitat, and how far a step may reach."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ...data.expressions import mentioned
from ...data.labels import find
from ...data.rasters import is_raster, read_raster
from ...data.reader import Reader
from ...data.tables import Table, key
from ...errors import InputError, number_of
from ...kernels.jit import Array
from ...machine import require_memory
from ...options import Options
from .coding import Coding
from .ground import STEP_FEATURES, TURN_FEATURES, Ground
from .log import Log, walked
from .rules import TERMINAL, must_end
from .sources import coordinates_in

_LONGITUDES, _LATITUDES = ("lon", "long", "lng", "longitude", "location-long"), ("lat", "latitude", "location-lat")


def unseen_share(moves: Array, counts: Array) -> float:
    """Good and Turing's chance that the next step is a move never seen: the share of those that were seen once."""
    times = np.bincount(np.unique(moves, return_inverse=True)[1], np.maximum(counts, 1))
    return np.count_nonzero(times == 1) / times.sum()


def _stated_coordinates(options: Options) -> str:
    return options.one_of("coordinates", ("lonlat", "projected"), "")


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
            f"cell {cell} is not in {where} ({number_of(outside.sum(), 'such fix', 'such fixes')} in all). "
            "Add it, or empty the position of a false fix.",
        )


def refuse_long_steps(log: Log, rows: Array, lengths: Array, ground: Ground) -> None:
    """`rows` are those of the log at which the steps begin."""
    beyond = np.flatnonzero(~ground.reaches(lengths))
    if len(beyond):
        raise log.episodes.error(
            rows[beyond[0]],
            f"the step from here is {lengths[beyond[0]]:.6g} long, and `reach` is {ground.reach:.6g}. "
            f"Of {len(lengths):,} steps, {number_of(len(beyond), 'is', 'are')} longer, up to {lengths.max():.8g}. "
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
    stated = _stated_coordinates(options) if is_binned else ""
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
        is_geographic = _is_geographic(log, coding, points, _stated_coordinates(options))
    steps = walked(log, cells, must_end(options) and TERMINAL not in options)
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
    note = f"No actions were logged, so a choice is any cell within {ground.reach:.6g}{' m' if is_geographic else ''}"
    note += ", the longest step." if ground.is_guessed else "."
    if is_geographic:
        note += " Positions are taken as longitude and latitude."
    return Landscape(coding, ground, cells, parts, points, steps.terminal[:-1], tables, (note,))
