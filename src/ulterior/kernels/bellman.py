"""The loops of tabular planning.

`rows` is (first, indptr, indices): state s owns the pairs first[s] : first[s + 1], and pair p the
outcomes indptr[p] : indptr[p + 1]. `weights` holds a number an outcome: its probability times the
discount or, after an optimistic backup, its probability given optimality. `span` is a range of states.
"""

import math
from typing import Any

import numpy as np

from .jit import Array, Index, Span, helper, in_place, inline, kernel
from .lanes import at, exp, load, put, row, spread, store

Rows = tuple[Array, Array, Array]
Seen = tuple[Array, Array, Array]  # observed states, pairs, and next states or −1


@inline
def _expect(indptr: Array, indices: Array, weights: Array, pair: int, x: Array) -> Any:
    value = spread(0.0, row(x, 0))
    for entry in range(indptr[pair], indptr[pair + 1]):
        value += weights[entry] * row(x, indices[entry])
    return value


@helper
def exponentiate(x: Array, start: Index, stop: Index) -> None:
    for i in range(start, stop, 8):
        store(at(x, i), stop - i, exp(load(at(x, i), stop - i)))


@in_place
def expected_q(rows: Rows, weights: Array, reward: Array, after: Array, q: Array, span: Span) -> None:
    """Q = r + γ E[V′]."""
    first, indptr, indices = rows
    for pair in range(first[span[0]], first[span[1]]):
        put(q, pair, _expect(indptr, indices, weights, pair, after) + reward[pair])


@in_place
def optimistic_q(rows: Rows, chances: Array, reward: Array, after: Array, q: Array, weights: Array, span: Span) -> None:
    """Q = r + log E[exp V′], and each outcome's share of that mean."""
    first, indptr, indices = rows
    start, stop = first[span[0]], first[span[1]]
    for pair in range(start, stop):
        best = -np.inf
        for entry in range(indptr[pair], indptr[pair + 1]):
            best = max(best, after[indices[entry]])
        for entry in range(indptr[pair], indptr[pair + 1]):
            weights[entry] = after[indices[entry]] - best
        q[pair] = reward[pair] + best
    exponentiate(weights, np.int64(indptr[start]), np.int64(indptr[stop]))
    for pair in range(start, stop):
        mean = 0.0
        for entry in range(indptr[pair], indptr[pair + 1]):
            weights[entry] *= chances[entry]
            mean += weights[entry]
        for entry in range(indptr[pair], indptr[pair + 1]):
            weights[entry] /= mean
        q[pair] += math.log(mean)


@in_place
def soften(first: Array, q: Array, values: Array, policy: Array, span: Span) -> None:
    """V = logsumexp Q and π = exp(Q − V); a terminal state is worth 0."""
    for s in range(span[0], span[1]):
        best = -np.inf if first[s] < first[s + 1] else 0.0
        for pair in range(first[s], first[s + 1]):
            best = max(best, q[pair])
        for pair in range(first[s], first[s + 1]):
            policy[pair] = q[pair] - best
        values[s] = best
    exponentiate(policy, np.int64(first[span[0]]), np.int64(first[span[1]]))
    for s in range(span[0], span[1]):
        mass = 0.0 if first[s] < first[s + 1] else 1.0
        for pair in range(first[s], first[s + 1]):
            mass += policy[pair]
        for pair in range(first[s], first[s + 1]):
            policy[pair] *= 1 / mass
        values[s] += math.log(mass)


@in_place
def harden(first: Array, q: Array, values: Array, policy: Array, slack: float, span: Span) -> None:
    """V = max Q, and a policy that takes it. The action in `policy` stays unless beaten by `slack`."""
    for s in range(span[0], span[1]):
        best, chosen = -np.inf, first[s]
        for pair in range(first[s], first[s + 1]):
            value = q[pair] + slack * policy[pair]
            policy[pair] = 0.0
            chosen, best = (pair, value) if value > best else (chosen, best)
        values[s] = 0.0
        if first[s] < first[s + 1]:
            values[s], policy[chosen] = q[chosen], 1.0


@in_place
def push(rows: Rows, weights: Array, policy: Array, mass: Array, flow: Array, after: Array, span: Span) -> None:
    """Add π · mass to `flow`, then add that flow's outcomes to `after`."""
    first, indptr, indices = rows
    for s in range(span[0], span[1]):
        for pair in range(first[s], first[s + 1]):
            flow[pair] += policy[pair] * mass[s]
            if flow[pair] != 0:
                for entry in range(indptr[pair], indptr[pair + 1]):
                    after[indices[entry]] += weights[entry] * flow[pair]


@in_place
def average(first: Array, policy: Array, by_pair: Array, by_state: Array) -> None:
    """The mean under the policy, in each state."""
    for s in range(len(first) - 1):
        value = spread(0.0, row(by_state, s))
        for pair in range(first[s], first[s + 1]):
            value += policy[pair] * row(by_pair, pair)
        put(by_state, s, value)


@kernel
def chain_pattern(rows: Rows) -> tuple[Array, Array, Array, Array]:
    """The states × states pattern of any policy's chain, with a diagonal, and each outcome's place in it."""
    first, indptr, indices = rows
    n = len(first) - 1
    starts, diagonal, place = np.zeros(n + 1, np.uint32), np.empty(n, np.uint32), np.zeros(n, np.uint32)
    columns, slots = np.empty(len(indices) + n, np.uint32), np.empty_like(indices)
    for s in range(n):
        start: Index = np.int64(starts[s])
        used: Index = start
        columns[used], place[s] = s, used + 1
        used += 1
        for entry in range(indptr[first[s]], indptr[first[s + 1]]):
            if place[indices[entry]] <= start:
                columns[used], place[indices[entry]] = indices[entry], used + 1
                used += 1
        gap = used - start
        while gap > 1:  # Shell sort: rows are short, and a call to `sort` costs more than they do.
            gap = gap // 3 if gap > 24 else 1
            for i in range(start + gap, used):
                j, column = i, columns[i]
                while j - gap >= start and columns[j - gap] > column:
                    columns[j] = columns[j - gap]
                    j -= gap
                columns[j] = column
        for i in range(start, used):
            place[columns[i]] = i + 1
        for entry in range(indptr[first[s]], indptr[first[s + 1]]):
            slots[entry] = place[indices[entry]] - 1
        diagonal[s], starts[s + 1] = place[s] - 1, used
    return starts, columns[: starts[n]], diagonal, slots


@in_place
def chain_values(
    rows: Rows, slots: Array, starts: Array, weights: Array, policy: Array, values: Array, span: Span
) -> None:
    """The entries of γ Π P, in the pattern of `chain_pattern`."""
    first, indptr, _ = rows
    values[starts[span[0]] : starts[span[1]]] = 0
    for pair in range(first[span[0]], first[span[1]]):
        if policy[pair] > 1e-20:  # Smaller ones change nothing, and would end up denormal.
            for entry in range(indptr[pair], indptr[pair + 1]):
                values[slots[entry]] += policy[pair] * weights[entry]


@inline
def _add_outer(matrix: Array, vectors: Array, start: int, blocks: int, weight: float) -> None:
    """matrix += weight · v vᵀ on its upper blocks, for v = vectors[start : start + blocks]."""
    entries = at(vectors, 8 * start)
    for j in range(blocks):
        scaled = row(vectors, start + j) * weight
        for i in range(8 * (j + 1)):
            put(matrix, i * blocks + j, row(matrix, i * blocks + j) + scaled * entries[i])


@kernel
def tangents(
    rows: Rows, weights: Array, policy: Array, features: Array, after: Array, means: Array, mass: Array,
    luck: Array, matrix: Array, widest: int, span: Span,
) -> None:  # fmt: skip
    """Differentiate one backup by the weights, in blocks of eight features.

    With dQ = Φ + γ P `after`, sets `means` = E_π dQ, and adds Σ mass · Var_π dQ to `matrix`. If
    `luck` is not empty, it also adds Σ luck · Var(after), over each pair's outcomes.
    """
    first, indptr, indices = rows
    blocks, states, pairs = len(features), len(first) - 1, len(policy)
    dq, flat, later = np.empty(((widest + 1) * blocks, 8)), features.reshape(-1, 8), after.reshape(-1, 8)
    result, spare = means.reshape(-1, 8), widest * blocks
    for s in range(span[0], span[1]):
        for b in range(blocks):
            mean = spread(0.0, row(dq, 0))
            for pair in range(first[s], first[s + 1]):
                value = row(flat, b * pairs + pair)
                for entry in range(indptr[pair], indptr[pair + 1]):
                    value += weights[entry] * row(later, b * states + indices[entry])
                put(dq, (pair - np.int64(first[s])) * blocks + b, value)
                mean += policy[pair] * value
            put(result, b * states + s, mean)
        for pair in range(first[s], first[s + 1]):
            slot = (pair - np.int64(first[s])) * blocks
            if mass[s] != 0:
                for b in range(blocks):
                    put(dq, spare + b, row(dq, slot + b) - row(result, b * states + s))
                _add_outer(matrix, dq, spare, blocks, mass[s] * policy[pair])
            if len(luck) and luck[pair] != 0:
                for entry in range(indptr[pair], indptr[pair + 1]):
                    for b in range(blocks):
                        expected = row(dq, slot + b) - row(flat, b * pairs + pair)
                        put(dq, spare + b, row(later, b * states + indices[entry]) - expected)
                    _add_outer(matrix, dq, spare, blocks, luck[pair] * weights[entry])


@in_place
def advantages(
    rows: Rows, weights: Array, features: Array, after: Array, now: Array, seen: Seen, span: Span, result: Array
) -> None:
    """dQ − dV at the observed (state, pair, next state), with the next state's own dV if it is given."""
    _, indptr, indices = rows
    states, pairs, following = seen
    for i in range(span[0], span[1]):
        later = _expect(indptr, indices, weights, pairs[i], after) if following[i] < 0 else row(after, following[i])
        put(result, i, row(features, pairs[i]) + later - row(now, states[i]))


@helper
def _draw(weights: Array, start: int, stop: int, uniform: float) -> int:
    last = start
    for i in range(start, stop):
        if weights[i] > 0:
            last = i
            uniform -= weights[i]
            if uniform < 0:
                break
    return last


@kernel
def advance(rows: Rows, chances: Array, policy: Array, states: Array, uniforms: Array) -> tuple[Array, Array]:
    """Draw a pair and a next state for each of `states`."""
    first, indptr, indices = rows
    pairs, following = np.empty_like(states), np.empty_like(states)
    for i, s in enumerate(states):
        pairs[i] = _draw(policy, first[s], first[s + 1], uniforms[0, i])
        following[i] = indices[_draw(chances, indptr[pairs[i]], indptr[pairs[i] + 1], uniforms[1, i])]
    return pairs, following
