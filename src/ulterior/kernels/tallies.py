"""Single passes over logged decisions. Episode e is the decisions bounds[e] : bounds[e + 1]."""

from typing import Any

import numpy as np

from .bellman import Rows, Seen
from .jit import Array, Span, in_place, inline, kernel
from .lanes import put, row, spread, total


@kernel
def count(codes: Array, bounds: Array, weights: Array, size: int) -> Array:
    """How often each code occurs, with episodes weighted."""
    counts = np.zeros(size)
    for episode in range(len(weights)):
        for i in range(bounds[episode], bounds[episode + 1]):
            counts[codes[i]] += weights[episode]
    return counts


@in_place
def add_up(codes: Array, bounds: Array, values: Array, totals: Array) -> None:
    """Each episode's total of values[code], for values of shape (n,) or (n, 8)."""
    for episode in range(len(totals)):
        running = spread(0.0, row(totals, episode))
        for i in range(bounds[episode], bounds[episode + 1]):
            running += row(values, codes[i])
        put(totals, episode, running)


@inline
def _options(first: Array, states: Array, pairs: Array, i: int) -> tuple[Any, Any]:
    """The pair taken or, if `pairs` is empty, all those of the state."""
    if len(pairs):
        return np.int64(pairs[i]), np.int64(pairs[i] + 1)
    return np.int64(first[states[i]]), np.int64(first[states[i] + 1])


@in_place
def first_impossible(rows: Rows, real: int, states: Array, pairs: Array, following: Array, span: Span) -> int:
    """The first decision whose known outcome cannot happen, or −1. A pool may lead anywhere."""
    first, indptr, indices = rows
    for i in range(span[0], span[1]):
        start, stop = _options(first, states, pairs, i)
        outcome, possible = np.uint32(following[i]), following[i] < 0
        for entry in range(indptr[np.uint64(start)], indptr[np.uint64(stop)]):
            possible |= (indices[entry] == outcome) | (indices[entry] >= real)
        if not possible:
            return i
    return -1


@in_place
def settle(rows: Rows, real: int, states: Array, pairs: Array, terminal: Array, following: Array, ending: Array) -> int:
    """Give each `ending` decision a terminal outcome; return the first that can have none, or −1."""
    first, indptr, indices = rows
    for i in ending:
        if following[i] >= 0:
            return i
        start, stop = _options(first, states, pairs, i)
        for entry in range(indptr[start], indptr[stop]):
            if terminal[indices[entry]]:
                following[i] = indices[entry]
        if following[i] < 0:
            return i
    return -1


@kernel
def explanations(rows: Rows, chances: Array, real: int, states: Array, following: Array) -> tuple[Array, Array, Array]:
    """The pairs that can lead from each state to the next: pair, probability, and whose they are."""
    first, indptr, indices = rows
    room = 0
    for s in states:
        room += first[s + 1] - np.int64(first[s])
    pairs, odds, owner, used = np.empty(room, np.int32), np.empty(room), np.empty(room, np.int64), 0
    for i, s in enumerate(states):
        for pair in range(first[s], first[s + 1]):
            chance = 0.0
            for entry in range(indptr[pair], indptr[pair + 1]):
                chance += chances[entry] * (indices[entry] == following[i])
                if indices[entry] >= real:
                    for onward in range(indptr[first[indices[entry]]], indptr[first[indices[entry]] + 1]):
                        chance += chances[entry] * chances[onward] * (indices[onward] == following[i])
            if chance > 0:
                pairs[used], odds[used], owner[used] = pair, chance, i
                used += 1
    return pairs[:used], odds[:used], owner[:used]


@kernel
def examples(codes: Array, size: int) -> Array:
    """A place where each code occurs."""
    places = np.empty(size, np.int64)
    for i, code in enumerate(codes):
        places[code] = i
    return places


@in_place
def terms(q: Array, reward: Array, now: Array, after: Array, seen: Seen, span: Span, result: Array) -> None:
    """Q − V for each seen (state, pair, next state), with the next state's own value if it is given."""
    states, pairs, following = seen
    for i in range(span[0], span[1]):
        result[i] = (q[pairs[i]] if following[i] < 0 else reward[pairs[i]] + after[following[i]]) - now[states[i]]


@in_place
def seed(counts: Array, seen: Seen, span: Span, by_q: Array, by_now: Array, by_after: Array) -> None:
    """Add the derivatives of Σ counts · `terms` by Q and by the two layers' values."""
    states, pairs, following = seen
    for i in range(span[0], span[1]):
        by_now[states[i]] -= counts[i]
        if following[i] < 0:
            by_q[pairs[i]] += counts[i]
        else:
            by_after[following[i]] += counts[i]


@in_place
def pack(features: Array, centre: Array, scale: Array, blocks: Array) -> None:
    """Standardise features × moves into blocks × moves × 8."""
    for start in range(0, features.shape[1], 512):  # A stretch of the blocks stays in the cache for all its features.
        for k in range(len(features)):
            column, values = blocks[k // 8, start:, k % 8], features[k, start : start + 512]
            shift, factor = centre[k], 1 / scale[k]
            for move in range(len(values)):
                column[move] = (values[move] - shift) * factor


@kernel
def combine(blocks: Array, weights: Array) -> Array:
    """The weighted sum of the columns in `blocks`."""
    result = np.zeros(blocks.shape[1])
    for b in range(len(blocks)):
        block, lanes = blocks[b], row(weights, b)
        for i in range(len(result)):
            result[i] += total(row(block, i) * lanes)
    return result
