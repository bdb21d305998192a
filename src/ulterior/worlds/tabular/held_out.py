"""Held-out episodes that go where an estimated world has never been."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import polars as pl

from ...data.labels import Ids, find
from ...errors import number_of
from ...kernels.jit import Array
from .coding import States
from .ground import Ground
from .log import Log
from .process import Process
from .tracks import in_stretches


def within(log: Log, world: Process) -> Log:
    """The log, brought inside the world as far as that can be done fairly."""
    if world.estimated == "moves" and world.horizon is None and log.action is None:
        return _seen_stretches(log, world)
    if world.ground is not None and world.horizon is None:
        places = world.ground.embedded(world.points)
        return within_landscape(log, world.states, world.ground, places, world.ground.lengths)
    if world.estimated in ("outcomes", "rules") and world.coding.widths:
        return _in_nearest_bins(log, world)
    return log


def _in_nearest_bins(log: Log, world: Process) -> Log:
    """Each unknown state becomes the nearest known one that differs from it only in its binned columns."""
    from scipy.spatial import KDTree

    codes = find(log.state.labels, world.states)
    unknown = np.flatnonzero(codes < 0)
    if not len(unknown):
        return log
    known = np.flatnonzero(~world.terminal)
    parts = pl.concat([world.state_columns[known], log.states.parts[unknown]], how="vertical_relaxed")
    widths, far = world.coding.widths, 1e13  # further than any two bins are apart
    points = np.column_stack(
        [part / widths[part.name] if part.name in widths else far * part.rank("dense").cast(float) for part in parts]
    )
    distances, nearest = KDTree(points[: len(known)]).query(np.nan_to_num(points[len(known) :], nan=-far))
    if distances.max() >= far:
        return log
    codes[unknown] = known[nearest]
    rows = np.flatnonzero(np.isin(log.state.codes, unknown))
    episodes = log.episodes
    if len(rows):
        where = episodes.error(rows[0], f"the fit never saw this bin ({number_of(len(rows), 'such row')} in all).")
        episodes = episodes.noting(f"{where} Each is scored as the nearest bin that it did see.")
    states = States(Ids(world.states, codes[log.state.codes]), world.state_columns)
    return replace(log, episodes=episodes, states=states, final=np.where(log.final < 0, -1, codes[log.final]))


def _seen_stretches(log: Log, world: Process) -> Log:
    """The episodes, cut at each move that the world of moves lacks."""
    episodes, last = log.episodes, log.episodes.last
    state, following = log.coded(world.states)
    unseen = world.pair(state, following) < 0
    lone = (last == episodes.first) & (state[last] < 0)
    unseen[last] &= (log.final >= 0) | lone
    # A step marked as terminated leads to `(end)`, unless it has a terminal state of its own.
    endings = log.endings[(following[log.endings] < 0) | ~world.terminal[following[log.endings]]]
    to_unknown = (following[endings] < 0) & ~np.isin(endings, last)
    unseen[endings] = (world.pair(state[endings], np.full(len(endings), world.end)) < 0) | to_unknown
    return _between(log, state, following, unseen, "was never seen in fitting")


def within_landscape(
    log: Log, cells: pl.Series, ground: Ground, places: Array, lengths: Callable[[Array], Array]
) -> Log:
    """The track, cut at each step that leaves the cells or their reach. `lengths` measures shifts between `places`."""
    episodes, last = log.episodes, log.episodes.last
    state, following = log.coded(cells)
    beyond = (state < 0) | (following < 0) | ~ground.reaches(lengths(places[following] - places[state]))
    lone = (last == episodes.first) & (state[last] < 0)
    beyond[last] &= (log.final >= 0) | lone
    return _between(log, state, following, beyond, f"is outside the model's cells, or its reach of {ground.reach:.6g}")


def _between(log: Log, state: Array, following: Array, unseen: Array, problem: str) -> Log:
    """The stretches between the rows whose moves are `unseen`, for the reason that `problem` gives."""
    if not unseen.any():
        return log
    episodes, last = log.episodes, log.episodes.last
    rows = np.flatnonzero(state >= 0)
    stops = unseen.copy()
    stops[last] = True
    ends = rows[stops[rows]]
    if len(ends) == len(rows) and (unseen | (following < 0))[ends].all():
        raise episodes.error(unseen.argmax(), f"this move or place {problem}, and no other in the file can be scored.")
    episode = np.searchsorted(last, ends)
    whole = ~unseen[ends]  # whether a stretch lasts to its episode's end
    where = episodes.error(unseen.argmax(), f"this move or place {problem}.")
    episodes = episodes.noting(
        f"{where} Such moves ({unseen.sum():,} in all) have no probability, "
        "so only the stretches between them are scored."
    )
    starts = np.append(0, np.searchsorted(rows, ends) + 1)
    return Log(
        in_stretches(episodes, rows, starts, episode),
        log.states._replace(ids=Ids(log.state.labels, log.state.codes[rows])),
        action=None,
        final=np.where(whole, log.final[episode], -1),
        closing=~whole | log.closing[episode],
        terminated=whole & log.terminated[episode],
    )
