"""Dynamics from counted transitions: observed shares for the pairs that were tried, and pooled ones for the rest."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from ...kernels.dynamics import Dynamics
from ...kernels.jit import Array, pointers
from .process import Process, Seen


def count_transitions(pair: Array, following: Array, weights: Array, states: int) -> Seen:
    keys, key_of = np.unique(pair.astype(np.int64) * states + following, return_inverse=True)
    totals = np.bincount(key_of, weights)
    # With whole weights, weight 2 is two episodes.
    times = totals if (weights == weights.round()).all() else np.bincount(key_of)
    return Seen(*np.divmod(keys, states), totals, times.astype(np.int64))


def as_matrix(seen: Seen, weights: Array, shape: tuple[int, int]) -> sp.csr_array:
    used = weights > 0
    return sp.csr_array((weights[used], (seen.pair[used], seen.following[used])), shape)


def _pool(counts: sp.csr_array, group: Array, size: int) -> sp.csr_array:
    """The counts summed over each group of pairs."""
    return sp.csr_array((np.ones(len(group)), (group, np.arange(len(group)))), (size, len(group))) @ counts


def _shares(matrix: sp.csr_array) -> sp.csr_array:
    """Rows that sum to 1, or are empty."""
    totals = np.repeat(matrix.sum(axis=1), np.diff(matrix.indptr))
    return sp.csr_array((matrix.data / totals, matrix.indices, matrix.indptr), matrix.shape)


def _left_out(rows: sp.csr_array, group: Array, pooled: sp.csr_array) -> Array:
    """For each outcome of each tried pair, its share in the rest of the pair's group."""
    seen = rows.tocoo()
    rest = (pooled.sum(axis=1)[group] - rows.sum(axis=1))[seen.row]
    return np.clip((pooled[group[seen.row], seen.col] - seen.data) / np.maximum(rest, 1e-9), 0, 1)


def from_counts(
    counts: sp.csr_array, state_of: Array, action_of: Array, pooling: str | None = None
) -> tuple[Dynamics, str]:
    """The dynamics, and whether untried pairs were pooled by "state" or by "action"."""
    size, count = counts.shape[1], int(action_of.max()) + 1
    shares = _shares(counts)
    onward = _pool(shares, state_of, size)
    by_action = _pool(counts, action_of, count)
    # Where moves can be undone, the states that lead here are likely outcomes too. Without them a
    # deterministic grid would seem better pooled by action, which lets an untried pair jump anywhere.
    back = _shares(onward.T.tocsr())
    by_state = 0.7 * _shares(onward) + 0.3 * back
    if pooling is None:
        seen = shares.tocoo()
        origin = state_of[seen.row]
        near = 0.7 * _left_out(shares, state_of, onward) + 0.3 * back[origin, seen.col] * (origin != seen.col)
        alike = _left_out(counts, action_of, by_action)
        near_score, alike_score = (seen.data @ np.log(0.99 * guess + 0.01 / size) for guess in (near, alike))
        pooling = "state" if near_score > alike_score else "action"
    # Each untried pair takes the first pool with anything in it: the chosen, the other, then everything.
    untried = np.flatnonzero(np.diff(counts.indptr) == 0)
    pools = sp.vstack([by_state, by_action, sp.csr_array(counts.sum(axis=0)[None])], format="csr")
    preferred = [state_of[untried], size + action_of[untried]]
    if pooling == "action":
        preferred.reverse()
    filled = np.diff(pools.indptr) > 0
    chosen = np.select([filled[pool] for pool in preferred], preferred, size + count)
    used, pool_of = np.unique(chosen, return_inverse=True)
    links = sp.csr_array((np.ones(len(untried)), (untried, pool_of)), (len(state_of), len(used)))
    matrix = sp.block_array([[counts, links], [pools[used], sp.csr_array((len(used), len(used)))]], format="csr")
    first = np.concatenate([pointers(state_of, size), len(state_of) + 1 + np.arange(len(used))])
    return Dynamics.of(first, _shares(matrix), len(used)), pooling


def _recounted(world: Process, counts: sp.csr_array) -> Process:
    return replace(world, dynamics=from_counts(counts, world.state_of, world.action_of, world.estimated)[0])


def halves(world: Process, count: int, seed: int) -> Iterator[tuple[Process, Process]]:
    """The world as estimated from each of two random halves of its transitions, `count` times over."""
    rng, seen = np.random.default_rng(seed), world.seen
    assert seen is not None
    for _ in range(count):
        half = rng.binomial(seen.times, 0.5)
        one, other = (
            as_matrix(seen, times * seen.weight / seen.times, (world.moves, len(world.states)))
            for times in (half, seen.times - half)
        )
        if one.nnz and other.nnz:
            yield _recounted(world, one), _recounted(world, other)


def staying(world: Process) -> Process | None:
    """The world if the pairs never tried stayed in place; None unless they were only guessed at by state."""
    assert world.seen is not None
    counts = as_matrix(world.seen, world.seen.weight, (world.moves, len(world.states)))
    untried = np.flatnonzero(np.diff(counts.indptr) == 0)
    if world.gamma == 1 and world.horizon is None:  # A state with nothing tried would never be left.
        tries = np.bincount(world.state_of, counts.sum(axis=1))
        untried = untried[tries[world.state_of[untried]] > 0]
    if world.estimated != "state" or not len(untried):
        return None
    stays = sp.csr_array((np.ones(len(untried)), (untried, world.state_of[untried])), counts.shape)
    return _recounted(world, counts + stays)
