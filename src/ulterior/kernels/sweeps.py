"""Passes that update each state from the newest values of the others.

In the order that `settling_order` finds, one pass is exact. In any order, passes converge whenever Σ Mᵏ does,
which makes them the resort that cannot break down.
"""

import numpy as np

from . import bellman
from .bellman import Rows
from .jit import Array, in_place, kernel
from .krylov import Pattern
from .lanes import put, row


@kernel
def settling_order(pattern: Pattern, transposed: Pattern) -> Array:
    """Rows in an order where each needs only earlier ones. It falls short of them all if there is a cycle."""
    starts, sources, _ = transposed
    indptr = pattern[0]
    size = len(indptr) - 1
    waiting = np.empty(size, np.int64)
    order = np.empty(size, np.int64)
    found = 0
    for i in range(size):
        waiting[i] = np.int64(indptr[i + 1]) - np.int64(indptr[i]) - 1
        if waiting[i] == 0:
            order[found] = i
            found += 1
    done = 0
    while done < found:
        settled = order[done]
        done += 1
        for entry in range(starts[settled], starts[settled + 1]):
            source = np.int64(sources[entry])
            waiting[source] -= source != settled
            if waiting[source] == 0 and source != settled:
                order[found] = source
                found += 1
    return order[:found]


@kernel
def settling_runs(rows: Rows, order: Array) -> Array:
    """A settling order as runs × 2 of consecutive states that are equally far from the end, and so independent."""
    first, indptr, indices = rows
    level = np.zeros(len(order), np.int64)
    for state in order:
        for entry in range(indptr[first[state]], indptr[first[state + 1]]):
            level[state] = max(level[state], level[indices[entry]] + 1)
    cuts = np.flatnonzero(level[1:] != level[:-1]) + 1
    runs = np.column_stack((np.append(0, cuts), np.append(cuts, len(level))))
    return runs[np.argsort(level[runs[:, 0]], kind="mergesort")]


@in_place
def substitute(pattern: Pattern, values: Array, order: Array, b: Array, x: Array) -> None:
    """One Gauss-Seidel pass on (I − M) x = b, for x of shape (n,) or (n, 8)."""
    indptr, indices, diagonal = pattern
    for i in order:
        value = row(b, i)
        for entry in range(indptr[i], indptr[i + 1]):
            if entry != diagonal[i]:
                value += values[entry] * row(x, indices[entry])
        put(x, i, value * (1.0 / (1.0 - values[diagonal[i]])))


@in_place
def back_up(
    rows: Rows, optimistic: bool, hard: bool, chances: Array, weights: Array, reward: Array, runs: Array,
    values: Array, q: Array, policy: Array, slack: float,
) -> None:  # fmt: skip
    """One Bellman backup of each run of states in turn, in place."""
    for run in range(len(runs)):
        span = (runs[run, 0], runs[run, 1])
        if optimistic:
            bellman.optimistic_q(rows, chances, reward, values, q, weights, span)
        else:
            bellman.expected_q(rows, weights, reward, values, q, span)
        if hard:
            bellman.harden(rows[0], q, values, policy, slack, span)
        else:
            bellman.soften(rows[0], q, values, policy, span)
