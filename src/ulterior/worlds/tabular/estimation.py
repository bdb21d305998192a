"""A world estimated from the demonstrations themselves."""

from dataclasses import replace
from typing import NamedTuple, TypeVar

import numpy as np
import polars as pl

from ...data.labels import Ids, union
from ...data.tables import Table
from ...errors import InputError, listing
from ...kernels.jit import Array
from ...machine import require_memory
from . import pooling
from .coding import Coding, all_labels, parts_for
from .log import CONTINUOUS, NOT_THERE, Log
from .process import END, Process

P = TypeVar("P", bound=Process)
_FRACTION = r"^-?\d*\.\d+(e-?\d+)?$"


def _refuse_measured_states(log: Log) -> None:
    """Fractional labels that seldom repeat are measurements, not states."""
    if 2 * len(log.state.labels) <= min(len(log.state.codes), 2000):
        return
    for part in log.states.parts:
        fractional = part.str.contains(_FRACTION) if part.dtype == pl.String else pl.Series([False])
        if fractional.any():
            row = (log.state.codes == fractional.arg_max()).argmax()
            raise log.episodes.error(row, f"state {log.state(row)} looks like a measurement, not a label. {CONTINUOUS}")


def _refuse_measured_actions(log: Log, action: Ids) -> None:
    count = len(action.labels)
    if action.labels.dtype != pl.String or count <= 10 or count <= min(len(action.codes) / 10, 50):
        return
    fractional = action.labels.str.contains(_FRACTION)
    if fractional.sum() > count / 2:
        row = (action.codes == fractional.arg_max()).argmax()
        problem = f"action {action(row)} is one of {count:,} values, and looks like a measurement, not a label."
        raise log.episodes.error(row, f"{problem} Cut the actions into bins with `bins={{'action': WIDTH}}`.")


def _written_as_missing(ids: Ids) -> pl.Series:
    return ids.labels.cast(pl.String).str.to_lowercase().is_in(NOT_THERE)


def _check_labels(log: Log) -> tuple[str, ...]:
    """With no transitions to check against, a slip of the pen would pass for another action or state."""
    episodes = log.episodes
    finals = np.full(len(log.state.codes), -1)
    finals[episodes.last] = log.final
    episodes.table.one_spelling("state", log.state, Ids(log.state.labels, finals), error=episodes.error)
    if log.action is not None:
        episodes.table.one_spelling("action", log.action, error=episodes.error)
        missing = _written_as_missing(log.action)
        if missing.any():
            row = (log.action.codes == missing.arg_max()).argmax()
            raise episodes.error(
                row, f"action {log.action(row)} is missing, which only an episode's last row's may be."
            )
    odd = log.state.labels.filter(_written_as_missing(log.state))
    return (f"Check state {listing(odd)}: is it missing? It counts as a state of its own.",) if len(odd) else ()


class _Steps(NamedTuple):
    """The logged decisions, as codes."""

    states: pl.Series
    terminal: Array  # by state
    rows: Array  # whether each of the log's rows is a decision
    state: Array
    following: Array


def _steps(log: Log, states: pl.Series, must_end: bool) -> _Steps:
    state, following = log.coded(states)
    last, endings, end = log.episodes.last, log.endings, len(states)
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
    if terminal[end]:
        states = union(states, pl.Series([END]))
    return _Steps(states, terminal[: len(states)], decides, state[decides], following[decides])


def estimate(cls: type[P], log: Log, coding: Coding, features: Table | None, must_end: bool, myopic: bool) -> P:
    """Count the logged transitions. With no actions logged, an action is the move made.

    Episodes `must_end` where there is neither a discount nor a horizon. If the agent is `myopic`, outcomes do not
    matter, and need not be seen.
    """
    known = [log.states]
    if features is not None and coding.has_states(features):
        known += [coding.states(features)] if log.action is not None else []
    elif not coding.widths:
        _refuse_measured_states(log)
    notes = _check_labels(log)
    steps = _steps(log, all_labels(*known), must_end)
    if log.action is None:
        world = _from_moves(cls, steps, must_end)
    else:
        actions, offered = log.action.labels, None
        if features is not None and "action" in features:
            listed = coding.actions(features)
            actions = union(actions, listed.labels)
            if len(known) > 1:
                offered = known[1].ids.among(steps.states).astype(np.int64) * len(actions) + listed.among(actions)
        elif coding.action_width is None:
            _refuse_measured_actions(log, log.action)
        weights = np.repeat(log.episodes.weights, np.diff(log.episodes.starts))[steps.rows]
        taken = Ids(actions, log.action.among(actions)[steps.rows])
        world = _from_actions(cls, steps, taken, offered, weights, myopic)
    parts = None if coding.is_plain else parts_for(world.states, *known)
    return replace(world, coding=coding, parts=parts, notes=notes + world.notes)


def _from_moves(cls: type[P], steps: _Steps, must_end: bool) -> P:
    size = len(steps.states)
    seen = np.unique(steps.state.astype(np.int64) * size + steps.following)
    note = f"No actions were logged, so a state's actions are the moves seen from it ({len(seen):,} in all)."
    # Where an episode was merely cut off, taking the state for terminal would give the cut a meaning.
    stuck = np.flatnonzero(~steps.terminal & (np.bincount(steps.state, minlength=size) == 0))
    if len(stuck) and not must_end:
        seen = np.append(seen, stuck * (size + 1))
        note += f" The {len(stuck):,} states that were never left stay in place."
    here, there = np.divmod(seen, size)
    world = cls.assemble("The moves", steps.states, steps.states, here, there, there, np.ones(len(here)))
    return replace(world, estimated="moves", notes=(note,))


def _from_actions(cls: type[P], steps: _Steps, action: Ids, offered: Array | None, weights: Array, myopic: bool) -> P:
    size, count = len(steps.states), len(action.labels)
    taken = steps.state.astype(np.int64) * count + action.codes
    if offered is None:
        job = f"A world of {size:,} states with {count:,} actions each"
        require_memory(200 * size * count, job, "List the available pairs in the features table.")
    keys = np.arange(size * count) if offered is None else np.union1d(offered, taken)
    keys = keys[~steps.terminal[keys // count]]
    known = steps.following >= 0
    if not known.any() and myopic:
        here, chosen = np.divmod(keys, count)
        world = cls.assemble("The choices", steps.states, action.labels, here, chosen, here, np.ones(len(keys)))
        return replace(world, estimated="nothing")
    if not known.any():
        raise InputError(
            "The demonstrations show no step's outcome, so the dynamics cannot be estimated. Give `transitions`."
        )
    seen = pooling.count_transitions(np.searchsorted(keys, taken[known]), steps.following[known], weights[known], size)
    state_of, action_of = np.divmod(keys, count)
    dynamics, pooled_by = pooling.from_counts(
        pooling.as_matrix(seen, seen.weight, (len(keys), size)), state_of, action_of
    )
    untried = len(keys) - len(np.unique(seen.pair))
    note = (
        "The dynamics were estimated from the demonstrations. "
        f"Of {len(keys):,} state-action pairs, {untried:,} were never tried"
    )
    note += f"; they take the pooled outcomes of their {pooled_by}." if untried else "."
    labels = steps.states.alias("state"), action.labels.alias("action")
    return cls(dynamics, *labels, action_of.astype(np.int32), estimated=pooled_by, seen=seen, notes=(note,))
