"""Sums over the walks between two recorded vertices, by how many arcs they have.

The walks of a *bridge* keep to a small graph of its own, whose vertex 0 is where they start. `local` is (bounds,
tail, head, arc, first, last, sizes, ends, fewest): bridge b has the arcs bounds[b] : bounds[b + 1], and an arc can
be a walk's step number `first` at the earliest and `last` at the latest.
"""

from typing import Any

import numpy as np

from .jit import Array, Span, inline, kernel

SLACK = 8  # arcs beyond the fewest that a walk may have


@inline
def _search(rows: Any, start: int, limit: int, allowed: Array, hops: Array, queue: Array, goal: int) -> int:
    """Breadth first, to `SLACK` beyond the `goal` or to `limit`, keeping hops + allowed ≤ limit if that is given."""
    indptr, ends = rows
    hops[start], queue[0], count, done = 0, start, 1, 0
    while done < count:
        vertex = queue[done]
        done += 1
        if vertex == goal and done > 1:
            limit = min(limit, hops[vertex] + SLACK)
        if hops[vertex] >= limit:
            break
        for arc in range(indptr[vertex], indptr[vertex + 1]):
            there = ends[arc]
            if hops[there] < 0 and (len(allowed) == 0 or 0 <= allowed[there] <= limit - hops[vertex] - 1):
                hops[there], queue[count] = hops[vertex] + 1, there
                count += 1
    return count


@kernel
def surroundings(forward: Any, backward: Any, origins: Array, destinations: Array, most: int) -> Any:
    """`local` for some bridges. One that needs over `most` arcs has none."""
    size, (indptr, head) = len(forward[0]) - 1, forward
    since, until, number = np.full(size, -1), np.full(size, -1), np.empty(size, np.int64)
    ahead, behind, none = np.empty(size, np.int64), np.empty(size, np.int64), np.empty(0, np.int64)
    entries, used = np.empty((1024, 5), np.int32), 0
    bounds, facts = np.zeros(len(origins) + 1, np.int64), np.zeros((3, len(origins)), np.int64)
    for bridge in range(len(origins)):
        origin, end = origins[bridge], destinations[bridge]
        reached = _search(forward, origin, most, none, since, ahead, end)
        if since[end] > 0:
            limit = since[end] + SLACK
            kept = _search(backward, end, limit, since, until, behind, -1)
            count = 0
            for vertex in ahead[:reached]:
                number[vertex] = count
                count += until[vertex] >= 0
            for vertex in ahead[:reached]:
                for arc in range(indptr[vertex], indptr[vertex + 1] if until[vertex] >= 0 else 0):
                    there = head[arc]
                    if until[there] >= 0 and since[vertex] + 1 + until[there] <= limit:
                        if used == len(entries):
                            entries = np.concatenate((entries, np.empty_like(entries)))
                        entries[used] = number[vertex], number[there], arc, since[vertex], limit - 1 - until[there]
                        used += 1
            facts[0, bridge], facts[1, bridge], facts[2, bridge] = count, number[end], since[end]
            until[behind[:kept]] = -1
        since[ahead[:reached]] = -1
        bounds[bridge + 1] = used
    return bounds, entries[:used].copy(), facts


@inline
def _walk(local: Any, weights: Array, bridge: int, layers: Array) -> int:
    """layers[k · size + v] becomes the weight of the walks of k arcs to v. Returns the most arcs."""
    bounds, entries, facts = local
    size, most = facts[0, bridge], facts[2, bridge] + SLACK
    for i in range((most + 1) * size):
        layers[i] = 0.0
    layers[0] = 1.0
    for step in range(most):
        for entry in range(bounds[bridge], bounds[bridge + 1]):
            if entries[entry, 3] > step:  # They are in the order of their first steps.
                break
            if entries[entry, 4] >= step:
                weight = layers[step * size + entries[entry, 0]] * weights[entries[entry, 2]]
                layers[(step + 1) * size + entries[entry, 1]] += weight
    return most


@kernel
def sums(local: Any, weights: Array, span: Span, result: Array) -> None:
    """result[b, j] is the weight of bridge b's walks of j more than its fewest arcs."""
    facts = local[2]
    layers = np.empty((facts[0] * (facts[2] + SLACK + 1)).max() + 1)
    for bridge in range(span[0], span[1]):
        result[bridge] = 0.0
        if facts[0, bridge]:
            _walk(local, weights, bridge, layers)
            for extra in range(SLACK + 1):
                result[bridge, extra] = layers[(facts[2, bridge] + extra) * facts[0, bridge] + facts[1, bridge]]


@kernel
def flows(local: Any, weights: Array, seeds: Array, span: Span) -> Array:
    """By arc: the derivative of Σ seeds · `sums` by the logarithm of its weight."""
    bounds, entries, facts = local
    layers, result = np.empty((facts[0] * (facts[2] + SLACK + 1)).max() + 1), np.zeros(len(weights))
    later, now = np.empty(facts[0].max()), np.empty(facts[0].max())
    for bridge in range(span[0], span[1]):
        size, end, fewest = facts[0, bridge], facts[1, bridge], facts[2, bridge]
        if not size:
            continue
        later[:size] = 0.0
        for step in range(_walk(local, weights, bridge, layers) - 1, -1, -1):
            if step + 1 >= fewest:
                later[end] += seeds[bridge, step + 1 - fewest]
            now[:size] = 0.0
            for entry in range(bounds[bridge], bounds[bridge + 1]):
                if entries[entry, 3] > step:
                    break
                if entries[entry, 4] >= step:
                    onward = weights[entries[entry, 2]] * later[entries[entry, 1]]
                    now[entries[entry, 0]] += onward
                    result[entries[entry, 2]] += layers[step * size + entries[entry, 0]] * onward
            later, now = now, later
    return result
