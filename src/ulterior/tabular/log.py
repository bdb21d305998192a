"""A demos table, read into decisions but not yet compared with any world."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from ..data.episodes import Episodes, group
from ..data.labels import Ids, union
from ..data.tables import MISSING, Table
from ..errors import InputError
from ..kernels.jit import Array, in_parallel
from .coding import Coding

CONTINUOUS = "Cut measurements into states with --bin COLUMN=WIDTH, or learn in a simulator with --env ID."


class Log(NamedTuple):
    """One entry a row. An episode's last row may only hold its final state, and so not be a decision."""

    episodes: Episodes
    state: Ids
    action: Ids | None
    final: Array  # by episode: where its last row led, as a code of `state.labels`, or −1
    closing: Array  # by episode: whether its last row is no decision
    terminated: Array  # by episode

    @property
    def last(self) -> Array:
        return self.episodes.starts[1:] - 1


def _without_na(ids: Ids, last: Array) -> Ids:
    """R and others write NA where an episode's last row has no action or no next state."""
    for code in np.flatnonzero(ids.labels.cast(pl.String).str.to_lowercase().is_in(MISSING[:-1]).to_numpy()):
        if np.count_nonzero(ids.codes == code) == np.count_nonzero(ids.codes[last] == code):
            return Ids(ids.labels, np.where(ids.codes == code, -1, ids.codes)).trimmed()
    return ids


def _only_last(episodes: Episodes, marked: Array, allowed: Array, problem: str) -> None:
    if np.count_nonzero(marked) > np.count_nonzero(marked[allowed]):
        marked = marked.copy()
        marked[allowed] = False
        raise episodes.error(marked.argmax(), problem)


def read_log(table: Table, coding: Coding) -> Log:
    if not coding.has_states(table) and "obs_0" in table:
        raise InputError(f"{table.name} has observations (obs_0, …) and no states. {CONTINUOUS}")
    if table.frame.width == 1 and "state" in table:
        table = replace(table, frame=table.frame.with_columns(episode=0))
    episodes = group(table, "episode")
    table, last = episodes.table, episodes.starts[1:] - 1
    columns = (
        lambda: coding.states(table),
        lambda: _without_na(table.ids("action", optional=True), last) if "action" in table else None,
    )
    state, action = in_parallel(lambda read: read(), columns, len(table) > 2**20)
    final = np.full(len(last), -1, np.int32)
    if coding.has_states(table, "next_"):
        following = _without_na(coding.states(table, "next_", optional=True), last)
        labels = union(state.labels, following.labels)
        state, after = Ids(labels, state.among(labels)), following.among(labels)
        broken = (after >= 0) & (after != np.roll(state.codes, -1))
        _only_last(episodes, broken, last, "its next state is not the state of the episode's next row.")
        final = after[last]
    flags = table.flags("terminated") if "terminated" in table else None
    if action is None:
        closing = final < 0 if flags is None else (final < 0) & ~flags[last]
    else:
        _only_last(episodes, action.codes < 0, last, "the action is empty, which only an episode's last row may be.")
        closing = action.codes[last] < 0
    if flags is None:
        return Log(episodes, state, action, final, closing, np.zeros(len(last), bool))
    # The flag may stand on the last decision, or on the final state's row after it.
    decisive = np.maximum(last - (final < 0) * (closing | (action is None)), episodes.starts[:-1])
    _only_last(episodes, flags, np.union1d(last, decisive), "it is marked as terminated, yet the episode goes on.")
    closing = closing | (flags[decisive] & (decisive < last))
    return Log(episodes, state, action, final, closing, flags[last] | flags[decisive])
