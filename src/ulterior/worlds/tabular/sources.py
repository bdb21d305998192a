"""A tabular world's transitions and features, from tables, arrays and Gymnasium's toy-text environments."""

import copy
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias, TypeVar

import numpy as np
import polars as pl
import scipy.sparse as sp
from numpy.typing import ArrayLike

from ...data.labels import union
from ...data.scope import with_changes
from ...data.sources import ABSENT, Source
from ...data.tables import Table
from ...errors import InputError, listing, number_of
from ...kernels.jit import Array
from .coding import Coding, all_labels, parts_for
from .process import END, Process

P = TypeVar("P", bound=Process)
Matrices: TypeAlias = "Array | sp.sparray | Sequence[ArrayLike | sp.sparray]"


def from_table(cls: type[P], table: Table, coding: Coding) -> P:
    here, there = coding.states(table), coding.states(table, "next_")
    action = coding.actions(table)
    table.one_spelling("state", here.ids, there.ids, trust_both=True)
    table.one_spelling("action", action)
    states = all_labels(here, there)
    rows = here.ids.among(states), action.codes, there.ids.among(states), table.amounts("probability")
    world = cls.assemble(table.name, states, action.labels, *rows)
    return replace(world, coding=coding, parts=None if coding.is_plain else parts_for(states, here, there))


def _by_pair(transitions: Matrices) -> sp.coo_array:
    """The (S A) × S matrix."""
    if isinstance(transitions, list | tuple):
        matrices = [
            sp.csr_array(matrix if sp.issparse(matrix) else np.asarray(matrix, float)) for matrix in transitions
        ]
        shapes = {matrix.shape for matrix in matrices}
        size = matrices[0].shape[0]
        if shapes != {(size, size)}:
            raise ValueError(f"a list is one square matrix an action, and these have shapes {sorted(shapes)}")
        by_state = np.arange(size * len(matrices)).reshape(-1, size).T.ravel()
        return sp.vstack(matrices, format="csr", dtype=float)[by_state].tocoo()
    if sp.issparse(transitions):
        return sp.csr_array(transitions, dtype=float).tocoo()
    dense = np.asarray(transitions, float)
    if dense.ndim != 3 or dense.shape[0] != dense.shape[2]:
        raise ValueError(f"they have shape {dense.shape}; expected states × actions × states")
    return sp.coo_array(dense.reshape(-1, len(dense)))


def from_matrices(cls: type[P], transitions: Matrices) -> P:
    try:
        matrix = _by_pair(transitions)
        rows, size = matrix.shape
        count, spare = divmod(rows, size)
    except (ValueError, TypeError, IndexError, ZeroDivisionError) as error:
        raise InputError(f"The transitions cannot be used: {error}.") from None
    if spare or not (matrix.data >= 0).all():
        raise InputError("The transitions need a row for each state and action, and no negative or missing entry.")
    kept = matrix.data > 0
    state, action = np.divmod(matrix.row[kept], count)
    labels = pl.Series(np.arange(size)), pl.Series(np.arange(count))
    return cls.assemble("The transitions", *labels, state, action, matrix.col[kept], matrix.data[kept])


def _refuse_incomplete_table(env: Any) -> None:
    """Some environments make moves that their table leaves out. A random walk in a copy brings them to light."""
    if not hasattr(env, "step"):
        return
    trial, rng = copy.copy(env), np.random.default_rng(0)
    trial.render_mode = None
    state, _ = trial.reset(seed=0)
    for step, draw in enumerate(rng.random(10_000)):
        action = int(draw * len(env.P[state]))
        following, _, ended, _, _ = trial.step(action)
        if not any(chance > 0 and listed == following for chance, listed, *_ in env.P[state][action]):
            raise InputError(
                f"{env} went from state {state} to state {following} under action {action}, and its table `P` "
                "lacks that move. Learn in it as a simulator, with `env=…`."
            )
        state = trial.reset()[0] if ended or step % 200 == 199 else following


def from_toy_text(cls: type[P], env: Any) -> P:
    """With the environment's reward as its one feature."""
    env = getattr(env, "unwrapped", env)
    if not hasattr(env, "P"):
        raise InputError(f"{env} has no transition table `P`. Learn in it as a simulator, with `env=…`.")
    _refuse_incomplete_table(env)
    steps = [(s, a, *outcome) for s in env.P for a in env.P[s] for outcome in env.P[s][a] if outcome[0] > 0]
    state, action, chance, following, reward, ends = map(np.array, zip(*steps, strict=True))
    # A state that only ending steps enter is terminal itself, whatever moves the table gives it.
    codes = np.arange(len(env.P))
    terminal = np.isin(codes, following[ends]) & ~np.isin(codes, following[~ends & (following != state)])
    following = np.where(ends & ~terminal[following], len(codes), following)
    state, action, following, chance, reward = (
        column[~terminal[state]] for column in (state, action, following, chance, reward)
    )
    states = pl.Series(codes)
    if following.max() == len(codes):
        states = union(states, pl.Series([END]))
    world = cls.assemble(str(env), states, pl.Series(np.arange(action.max() + 1)), state, action, following, chance)
    paid = np.bincount(world.pair(state, action), chance * reward)
    return replace(world, feature_sources=(Source(Table(str(env), pl.DataFrame({"env_reward": paid}))),))


def with_feature_array(world: P, features: ArrayLike, names: Sequence[str] | None) -> P:
    values = np.asarray(features, float)
    size, count = len(world.states) - (world.end >= 0), len(world.actions)
    if values.shape[:-1] not in ((size,), (size, count)):
        raise InputError(f"The features have shape {values.shape}; expected {size} × K or {size} × {count} × K.")
    names = [f"f{k}" for k in range(values.shape[-1])] if names is None else list(names)
    if len(names) != values.shape[-1] or len(set(names)) < len(names):
        raise InputError(f"There are {values.shape[-1]} features, and the names are {listing(names)}.")
    rows = world.state_of if values.ndim == 2 else world.state_of * count + world.action_of
    frame = pl.DataFrame(dict(zip(names, values.reshape(-1, len(names)).T, strict=True)))
    by_state = np.arange(len(world.states)) * (1 if values.ndim == 2 else count)
    live, first_pairs = np.unique(world.state_of, return_index=True)
    by_state[live], by_state[size:] = rows[first_pairs], ABSENT
    return replace(world, feature_sources=(Source(Table("The features array", frame), rows, by_state),))


def _state_keys(world: Process, table: Table) -> tuple[Array, Array] | None:
    """A code for each of a table's rows and for each state, equal where they match; None if it is not by state."""
    coding = world.coding
    columns = tuple(column for column in coding.columns if column in table)
    if columns and not coding.has_states(table):
        part = replace(coding, columns=columns)
        by_state = part.states(Table("The states", world.state_columns), optional=True).ids
        by_row = part.states(table).ids.among(by_state.labels)
        return by_row, np.where(by_state.codes < 0, len(by_state.labels), by_state.codes)
    if "action" in table and not coding.has_states(table):
        return None
    return coding.states(table).ids.among(world.states), np.arange(len(world.states))


def _row_of(keys: Array, wanted: Array) -> Array:
    """The row that has each wanted key. A negative key matches nothing."""
    size = max(keys.max(), wanted.max()) + 2
    if size > 8 * (len(keys) + len(wanted)):
        keys, wanted = np.split(np.unique(np.concatenate([keys, wanted]), return_inverse=True)[1], [len(keys)])
        size = len(keys) + len(wanted) + 1
    row_of = np.full(size, ABSENT, np.int32)
    row_of[keys] = np.arange(len(keys))
    return row_of[wanted]


def with_feature_table(world: P, table: Table) -> P:
    """With one more table of features, by state, by some of a state's columns, by action, or by both."""
    state_keys = _state_keys(world, table)
    state, key_of_state = state_keys or (np.zeros(len(table), np.int32), np.zeros(len(world.states), np.int32))
    keys, wanted, action = state, key_of_state[world.state_of], np.zeros(1)
    if "action" in table:
        action, count = world.coding.actions(table).among(world.actions), np.int64(len(world.actions))
        keys = np.where((state < 0) | (action < 0), -1, state * count + action)
        wanted = wanted * count + world.action_of
    if state_keys and "action" in table:
        table.distinct(keys, "state and action")
    else:
        what, absent = ("state", "action") if state_keys else ("action", "state")
        table.distinct(keys, what, f" If the rows differ by {absent}, give `columns={{{absent!r}: NAME}}`.")
    rows = _row_of(keys, wanted)
    if action.min() < 0 and (rows == ABSENT).any():
        label = world.coding.actions(table)(action.argmin())
        raise table.error(action.argmin(), f"there is no action {label}. The actions are {listing(world.actions)}.")
    by_state = _row_of(state, key_of_state) if state_keys else None
    values = table.without("state", "action", *world.coding.columns)
    keyed_by = None if world.motion is None else table.without(*values.frame.columns).frame
    source = Source(values, rows, by_state, keyed_by)
    world = replace(world, feature_sources=(*world.feature_sources, source))
    if state.min() < 0 and not world.estimated and world.motion is None:
        where = table.error(state.argmin(), "this state is not in the transitions")
        unused = number_of(np.count_nonzero(state < 0), "such row is", "such rows are")
        world = replace(world, notes=(*world.notes, f"{where}; {unused} unused."))
    points = None if by_state is None else _points(table)
    return world if points is None else replace(world, coordinates=points[by_state])


def _points(table: Table) -> Array | None:
    """Each row's x and y, and then a row of NaN."""
    if "x" in table and "y" in table:
        with suppress(InputError):  # They may be features of another sort.
            return np.column_stack([np.append(table.numbers(axis), np.nan) for axis in "xy"])
    return None


def coordinates_in(tables: Sequence[Table], coding: Coding, states: pl.Series) -> Array | None:
    """Of states that are plain labels, from the first table that has them."""
    for table in tables:
        if coding.is_plain and "state" in table and (points := _points(table)) is not None:
            return points[_row_of(table.ids("state").among(states), np.arange(len(states)))]
    return None


def with_features_set(world: P, changes: Mapping[str, str]) -> P:
    """A column that is now worked out by pair stands for a state by its first pair."""
    first = np.where(world.terminal, ABSENT, world.dynamics.first[: len(world.states)].astype(np.int64))
    old, changed = len(world.feature_sources), with_changes(world, world.feature_sources, changes)
    return replace(world, feature_sources=(*changed[:old], *(new._replace(by_state=first) for new in changed[old:])))
