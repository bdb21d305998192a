"""A log of places with no actions, whose fixes may be missed or come at uneven times."""

from dataclasses import replace

import numpy as np

from ...data.episodes import Episodes, group
from ...data.tables import Table
from ...errors import InputError, number_of
from ...kernels.jit import Array, kernel
from .coding import Coding
from .log import Log, log_of, read_log

_SLACK = 0.25  # of the usual interval, by which a fix may be early or late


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


def in_stretches(episodes: Episodes, rows: Array, starts: Array, owner: Array) -> Episodes:
    """Some `rows`, as episodes that begin at `starts` among them. Each is a stretch of the episode `owner`."""
    return replace(
        episodes,
        table=episodes.table.take(rows),
        labels=episodes.labels.gather(owner),
        starts=starts,
        weights=episodes.weights[owner],
        design=episodes.design.take(owner),
        steps=None,
    )


def _on_time(episodes: Episodes, is_fixed: Array, interval: float | None) -> tuple[Episodes, float | None]:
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
    note = (
        f"{episodes.table.name}: {number_of(np.count_nonzero(~is_fixed), 'fix has', 'fixes have')} no position, "
        f"{number_of(early, 'comes', 'come')} too soon after the one before, and {number_of(breaks, 'comes', 'come')} "
        f"after a gap. Only steps within {_SLACK:.0%} of the usual interval are decisions, and their runs count as "
        f"{number_of(len(first), 'episode')}."
    )
    return in_stretches(episodes.noting(note), rows, np.append(first, len(rows)), episode[first]), interval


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
    episodes, interval = _on_time(episodes, is_fixed, interval)
    return log_of(episodes, coding), interval
