"""A demos table, read into decisions but not yet compared with any world."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from ...data.episodes import Episodes, group
from ...data.labels import Ids
from ...data.tables import MISSING, Table
from ...errors import InputError
from ...kernels.jit import Array, in_parallel
from .coding import Coding, States, all_labels, parts_for

CONTINUOUS = "Keep measurements as they are with `continuous=COLUMNS`, or cut them up with `bins={COLUMN: WIDTH}`."
NOT_THERE = MISSING[:-1]  # "none" may well be an action


@dataclass(frozen=True, eq=False)
class Log:
    """One entry a row. An episode's last row may only hold its final state, and so not be a decision."""

    episodes: Episodes
    states: States
    action: Ids | None
    final: Array  # by episode: where its last row led, as a code of the states' labels, or −1
    closing: Array  # by episode: whether its last row is no decision
    terminated: Array  # by episode

    @property
    def state(self) -> Ids:
        return self.states.ids

    @property
    def final_state(self) -> Ids:
        return Ids(self.state.labels, self.final)

    @cached_property
    def endings(self) -> Array:
        """The rows of the decisions that are marked as ending their episodes."""
        rows = self.episodes.last - self.closing
        return rows[self.terminated & (rows >= self.episodes.first)]

    def coded(self, labels: pl.Series) -> tuple[Array, Array]:
        """Each row's state and next state among some labels; −1 where it is not there, or not known."""
        state = self.state.among(labels)
        following = np.roll(state, -1)
        following[self.episodes.last] = self.final_state.among(labels)
        return state, following


def _without_na(ids: Ids, last: Array) -> Ids:
    """R and others write NA where an episode's last row has no action or no next state."""
    for code in np.flatnonzero(ids.labels.cast(pl.String).str.to_lowercase().is_in(NOT_THERE).to_numpy()):
        if np.count_nonzero(ids.codes == code) == np.count_nonzero(ids.codes[last] == code):
            return Ids(ids.labels, np.where(ids.codes == code, -1, ids.codes)).trimmed()
    return ids


def _only_in(episodes: Episodes, marked: Array, allowed: Array, problem: str) -> None:
    if np.count_nonzero(marked) > np.count_nonzero(marked[allowed]):
        marked = marked.copy()
        marked[allowed] = False
        raise episodes.error(marked.argmax(), problem)


def _with_next_states(episodes: Episodes, coding: Coding, states: States) -> tuple[States, Array]:
    """The states under labels that include the next states, and each episode's final one."""
    given = coding.states(episodes.table, "next_", optional=True)
    following = _without_na(given.ids, episodes.last)
    labels = all_labels(states, given._replace(ids=following))
    state, after = states.ids.among(labels), following.among(labels)
    broken = (after >= 0) & (after != np.roll(state, -1))
    _only_in(episodes, broken, episodes.last, "its next state is not the state of the episode's next row.")
    return States(Ids(labels, state), parts_for(labels, states, given)), after[episodes.last]


def taken_actions(episodes: Episodes, coding: Coding) -> Ids:
    action, last = coding.actions(episodes.table, optional=True), episodes.last
    action = _without_na(action, last)
    _only_in(episodes, action.codes < 0, last, "the action is empty, which only an episode's last row may be.")
    return action


def read_endings(episodes: Episodes, is_final: Array) -> tuple[Array, Array]:
    """By episode: whether its last row is marked as terminated, and whether the one before that is.

    The flag may stand on the last decision or, where the last row `is_final` state, on that.
    """
    last = episodes.last
    if "terminated" not in episodes.table:
        return np.zeros(len(last), bool), np.zeros(len(last), bool)
    flags = episodes.table.flags("terminated")
    decisive = np.maximum(last - is_final, episodes.first)
    _only_in(episodes, flags, np.union1d(last, decisive), "it is marked as terminated, yet the episode goes on.")
    return flags[last], flags[decisive] & (decisive < last)


def read_log(table: Table, coding: Coding) -> Log:
    if not coding.has_states(table) and "obs_0" in table:
        raise InputError(f"{table.name} has observations (obs_0, …) and no states. {CONTINUOUS}")
    if table.frame.width == 1 and "state" in table:
        table = table.with_columns(episode=0)
    return log_of(group(table, "episode"), coding)


def log_of(episodes: Episodes, coding: Coding) -> Log:
    table, last = episodes.table, episodes.last
    has_actions = "action" in table or coding.action_width is not None

    def read(column: str) -> States | Ids | None:
        if column == "state":
            return coding.states(table)
        return taken_actions(episodes, coding) if has_actions else None

    states, action = in_parallel(read, ["state", "action"], len(table) > 2**20)
    assert isinstance(states, States) and not isinstance(action, States)
    final = np.full(len(last), -1, np.int32)
    if coding.has_states(table, "next_"):
        states, final = _with_next_states(episodes, coding, states)
    closing = final < 0 if action is None else action.codes[last] < 0
    on_last, before_last = read_endings(episodes, (final < 0) & closing)
    if action is None:
        closing = closing & (~on_last | before_last)
    return Log(episodes, states, action, final, closing, on_last | before_last)


class Walked(NamedTuple):
    """A log's decisions, as codes of some labels. The code after the last is `(end)`."""

    terminal: Array  # by code
    rows: Array  # whether each of the log's rows is a decision
    state: Array
    following: Array


def walked(log: Log, labels: pl.Series, must_end: bool) -> Walked:
    """If episodes `must_end` and none is marked so, they do where they stop."""
    state, following = log.coded(labels)
    last, endings, end = log.episodes.last, log.endings, len(labels)
    decides = np.ones(len(state), bool)
    decides[last[log.closing]] = False
    if not decides.any():
        raise InputError(f"{log.episodes.table.name} holds no decision: every episode is a single state.")

    # A state where episodes end, and in which nothing is ever decided, is terminal.
    acted = np.bincount(state[decides], minlength=end + 1) > 0
    following[endings[(following[endings] < 0) | acted[following[endings]]]] = end
    terminal = np.zeros(end + 1, bool)
    terminal[following[endings]] = True
    if must_end and not len(endings):
        finals = following[last]
        terminal[state[~decides]] = terminal[finals[finals >= 0]] = True
        terminal &= ~acted
    return Walked(terminal, decides, state[decides], following[decides])
