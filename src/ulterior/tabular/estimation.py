"""A world estimated from the demonstrations themselves."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import polars as pl
import scipy.sparse as sp

from ..data.labels import union
from ..data.tables import MISSING, Table
from ..errors import InputError, listing, require_memory
from ..kernels.dynamics import Dynamics
from ..kernels.jit import Array, pointers
from .coding import Coding
from .demos import Demos
from .log import CONTINUOUS, Log
from .world import END, World, assemble


def _refuse_measurements(log: Log, coding: Coding) -> None:
    """Fractional labels that seldom repeat are measurements, not states."""
    labels = log.state.labels
    if coding.widths or labels.dtype != pl.String or 2 * len(labels) <= min(len(log.state.codes), 2000):
        return
    if (fractional := labels.str.contains(r"(^|\|)-?\d*\.\d+(e-?\d+)?($|\|)")).any():
        row = (log.state.codes == fractional.arg_max()).argmax()
        raise log.episodes.error(row, f"state {log.state(row)} looks like a measurement, not a label. {CONTINUOUS}")


def _stray_labels(log: Log) -> tuple[str, ...]:
    """With no transitions to check against, a slip of the pen would pass for another action or state."""
    notes = []
    for kind, ids in (("action", log.action), ("state", log.state)):
        if ids is None or ids.labels.dtype != pl.String:
            continue
        lower = ids.labels.str.to_lowercase()
        if (stray := lower.is_in(MISSING[:-1]) | lower.is_duplicated()).any():
            problem = f"{kind} {listing(ids.labels.filter(stray), 4)}: missing, or one {kind} spelled in two ways"
            if kind == "action":
                rarest = np.flatnonzero(stray)[np.bincount(ids.codes + 1)[1:][stray.to_numpy()].argmin()]
                raise log.episodes.error((ids.codes == rarest).argmax(), f"{problem}.")
            notes.append(f"Check {problem}? Each counts as a state of its own.")
    return tuple(notes)


def estimate(log: Log, coding: Coding, features: Table | None, discount: float | None, horizon: int | None) -> World:
    """Count the logged transitions. With no actions logged, an action is the move made."""
    listed = coding.states(features) if features is not None and coding.has_states(features) else None
    if listed is None:
        _refuse_measurements(log, coding)
    states = log.state.labels if listed is None or log.action is None else union(log.state.labels, listed.labels)
    state, last = log.state.among(states), log.last
    following = np.roll(state, -1)
    following[last] = log.state._replace(codes=log.final).among(states)
    decides = np.ones(len(state), bool)
    decides[last[log.closing]] = False
    if not decides.any():
        raise InputError(f"{log.episodes.table.name} holds no decision: every episode is a single state.")

    # A state where episodes end, and in which nothing is ever decided, is terminal.
    acted = np.bincount(state[decides], minlength=len(states) + 1) > 0
    moved = last - log.closing >= log.episodes.starts[:-1]
    ending = (last - log.closing)[log.terminated & moved]
    following[ending[(following[ending] < 0) | acted[following[ending]]]] = len(states)
    terminal = np.zeros(len(states) + 1, bool)
    terminal[following[ending]] = True
    if discount in (None, 1) and horizon is None and not len(ending):
        terminal[state[~decides]] = terminal[following[last][following[last] >= 0]] = True
        terminal &= ~acted
    states, terminal = (union(states, pl.Series([END])), terminal) if terminal[-1] else (states, terminal[:-1])

    weights = np.repeat(log.episodes.weights, np.diff(log.episodes.starts))[decides]
    if log.action is None:
        world = _from_moves(
            states, terminal, state[decides], following[decides], discount in (None, 1) and horizon is None
        )
    else:
        actions, offered = log.action.labels, None
        if features is not None and "action" in features:
            actions = union(actions, features.ids("action").labels)
            if listed is not None:
                offered = listed.among(states).astype(np.int64) * len(actions) + features.ids("action").among(actions)
        taken = state[decides].astype(np.int64) * len(actions) + log.action.among(actions)[decides]
        world = _from_actions(states, actions, terminal, offered, taken, following[decides], weights)
    world = replace(world, discount=discount, horizon=horizon, coding=coding, notes=_stray_labels(log) + world.notes)
    return world.with_features(features)


def _from_moves(states: pl.Series, terminal: Array, state: Array, following: Array, must_end: bool) -> World:
    keys = np.unique(state.astype(np.int64) * len(states) + following)
    # Where an episode was merely cut off, taking the state for terminal would give the cut a meaning.
    stuck = np.flatnonzero(~terminal & (np.bincount(state, minlength=len(states)) == 0) & (not must_end))
    here, there = np.divmod(np.concatenate([keys, stuck * (len(states) + 1)]), len(states))
    note = f"No actions were logged, so a state's actions are the moves seen from it ({len(keys):,} in all)."
    note += f" The {len(stuck):,} states that were never left stay in place." * bool(len(stuck))
    return replace(
        assemble("The moves", states, states, here, there, there, np.ones(len(here))), estimated="moves", notes=(note,)
    )


def seen_stretches(log: Log, world: World) -> Log:
    """The episodes, cut at each move that the world of moves lacks."""
    episodes, state, last = log.episodes, log.state.among(world.states), log.last
    following = np.roll(state, -1)
    following[last] = log.state._replace(codes=log.final).among(world.states)
    unseen = world.pair(state, following) < 0
    lone = (last == episodes.starts[:-1]) & (state[last] < 0)
    unseen[last] &= (log.final >= 0) | lone
    # A step marked as terminated leads to `(end)`, unless it has a terminal state of its own.
    ending = (last - log.closing)[log.terminated & (last - log.closing >= episodes.starts[:-1])]
    ending = ending[(following[ending] < 0) | ~world.dynamics.terminal[following[ending]]]
    unknown = (following[ending] < 0) & ~np.isin(ending, last)
    unseen[ending] = (world.pair(state[ending], np.full(len(ending), world.end)) < 0) | unknown
    if not unseen.any():
        return log
    rows = np.flatnonzero(state >= 0)
    stops = unseen.copy()
    stops[last] = True
    ends = rows[stops[rows]]
    if len(ends) == len(rows) and (unseen | (following < 0))[ends].all():
        raise episodes.error(unseen.argmax(), "neither this move nor any other in the file was seen in fitting.")
    owner = np.searchsorted(last, ends)
    whole = ~unseen[ends]  # whether a stretch lasts to its episode's end
    note = episodes.error(
        unseen.argmax(), f"this move or place was never seen in fitting, nor were {unseen.sum() - 1:,} more."
    )
    stretches = episodes._replace(
        table=episodes.table.take(rows),
        labels=episodes.labels.gather(owner),
        starts=np.append(0, np.searchsorted(rows, ends) + 1),
        weights=episodes.weights[owner],
        notes=(*episodes.notes, f"{note} They have no probability, so only the stretches between them are scored."),
    )
    final, closing = np.where(whole, log.final[owner], -1), ~whole | log.closing[owner]
    state_ids = log.state._replace(codes=log.state.codes[rows])
    return Log(stretches, state_ids, None, final, closing, whole & log.terminated[owner])


def _pool(counts: sp.csr_array, group: Array, size: int) -> sp.csr_array:
    """The counts summed over each group of pairs."""
    return sp.csr_array((np.ones(len(group)), (group, np.arange(len(group)))), (size, len(group))) @ counts


def _shares(matrix: sp.csr_array) -> sp.csr_array:
    """Rows that sum to 1, or are empty."""
    return sp.csr_array(
        (matrix.data / np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr)), matrix.indices, matrix.indptr),
        matrix.shape,
    )


def _left_out(rows: sp.csr_array, group: Array, pooled: sp.csr_array) -> Array:
    """For each outcome of each tried pair, its share in the rest of the pair's group."""
    seen = rows.tocoo()
    rest = (pooled.sum(axis=1)[group] - rows.sum(axis=1))[seen.row]
    return np.clip((pooled[group[seen.row], seen.col] - seen.data) / np.maximum(rest, 1e-9), 0, 1)


def _from_actions(
    states: pl.Series,
    actions: pl.Series,
    terminal: Array,
    offered: Array | None,
    taken: Array,
    following: Array,
    weights: Array,
) -> World:
    size, count = len(states), len(actions)
    if offered is None:
        job = f"A world of {size:,} states with {count:,} actions each"
        require_memory(200 * size * count, job, "List the available pairs in the features table.")
    keys = np.arange(size * count) if offered is None else np.union1d(offered, taken)
    keys = keys[~terminal[keys // count]]
    pair, known = np.searchsorted(keys, taken), following >= 0
    counts = sp.csr_array((weights[known], (pair[known], following[known])), (len(keys), size))
    counts.eliminate_zeros()
    if not counts.nnz:
        raise InputError(
            "The demonstrations show no step's outcome, so the dynamics cannot be estimated. Give --transitions."
        )
    owner, action_of = np.divmod(keys, count)
    dynamics, pooling = from_counts(counts, owner, action_of)
    untried = np.count_nonzero(np.diff(counts.indptr) == 0)
    note = (
        "The dynamics were estimated from the demonstrations. "
        f"Of {len(keys):,} state-action pairs, {untried:,} were never tried"
    )
    note += f"; they take the pooled outcomes of their {pooling}." if untried else "."
    return World(
        dynamics,
        states.alias("state"),
        actions.alias("action"),
        action_of.astype(np.int32),
        estimated=pooling,
        notes=(note,),
    )


def from_counts(
    counts: sp.csr_array, owner: Array, action_of: Array, pooling: str | None = None
) -> tuple[Dynamics, str]:
    """Observed shares for the tried pairs, and pooled ones for the rest; also which pooling that was."""
    size, count = counts.shape[1], int(action_of.max()) + 1
    shares, untried = _shares(counts), np.flatnonzero(np.diff(counts.indptr) == 0)
    onward, by_action = _pool(shares, owner, size), _pool(counts, action_of, count)
    # Where moves can be undone, the states that lead here are likely outcomes too. Without them a
    # deterministic grid would seem better pooled by action, which lets an untried pair jump anywhere.
    back = _shares(onward.T.tocsr())
    by_state = 0.7 * _shares(onward) + 0.3 * back
    if pooling is None:
        seen = shares.tocoo()
        near = 0.7 * _left_out(shares, owner, onward) + 0.3 * back[owner[seen.row], seen.col] * (
            owner[seen.row] != seen.col
        )
        scores = [
            seen.data @ np.log(0.99 * own + 0.01 / size) for own in (near, _left_out(counts, action_of, by_action))
        ]
        pooling = "state" if scores[0] > scores[1] else "action"
    # Each untried pair takes the first pool with anything in it: the chosen, the other, then everything.
    pools = sp.vstack([by_state, by_action, sp.csr_array(counts.sum(axis=0)[None])], format="csr")
    preferred = [owner[untried], size + action_of[untried]][:: 1 if pooling == "state" else -1]
    filled = np.diff(pools.indptr) > 0
    chosen = np.select([filled[pool] for pool in preferred], preferred, size + count)
    used, pool_of = np.unique(chosen, return_inverse=True)
    links = sp.csr_array((np.ones(len(untried)), (untried, pool_of)), (len(owner), len(used)))
    matrix = sp.block_array([[counts, links], [pools[used], sp.csr_array((len(used), len(used)))]], format="csr")
    first = np.concatenate([pointers(owner, size), len(owner) + 1 + np.arange(len(used))])
    return Dynamics.of(first, _shares(matrix), len(used)), pooling


def _counted(demos: Demos, weights: Array) -> sp.csr_array:
    """Pairs × states, for a weight on each decision."""
    assert demos.pair is not None
    used = (demos.following >= 0) & (weights > 0)
    return sp.csr_array(
        (1.0 * weights[used], (demos.pair[used], demos.following[used])), (demos.world.moves, len(demos.world.states))
    )


def _under(demos: Demos, counts: sp.csr_array) -> Demos:
    world = demos.world
    return replace(
        demos, world=replace(world, dynamics=from_counts(counts, world.state_of, world.action_of, world.estimated)[0])
    )


def halves(demos: Demos, count: int, seed: int) -> Iterator[tuple[Demos, Demos]]:
    """The same choices, under dynamics estimated from each of two random halves of the transitions."""
    rng, weights = np.random.default_rng(seed), np.repeat(demos.weights, demos.decisions)
    whole = (weights == weights.round()).all()  # Then weight 2 is two episodes, which may part.
    for _ in range(count):
        half = rng.binomial(weights.astype(np.int64), 0.5) if whole else weights * rng.integers(2, size=len(weights))
        first, second = _counted(demos, half), _counted(demos, weights - half)
        if first.nnz and second.nnz:
            yield _under(demos, first), _under(demos, second)


def staying(demos: Demos) -> Demos | None:
    """The same choices, if the pairs never tried stayed in place; None unless they were only guessed at by state."""
    world, counts = demos.world, _counted(demos, np.repeat(demos.weights, demos.decisions))
    untried = np.flatnonzero(np.diff(counts.indptr) == 0)
    if world.gamma == 1 and world.horizon is None:  # A state with nothing tried would never be left.
        untried = untried[np.bincount(world.state_of, counts.sum(axis=1))[world.state_of[untried]] > 0]
    if world.estimated != "state" or not len(untried):
        return None
    return _under(
        demos, counts + sp.csr_array((np.ones(len(untried)), (untried, world.state_of[untried])), counts.shape)
    )
