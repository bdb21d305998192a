"""Routes through a graph: the best one, or a sampled one, guided by the path sums to its end.

A graph is (indptr, head, weights), with arcs sorted by tail. A *guide* is (algebra, tree, factor,
position, given). Unless the sums are `given`, they are worked out one front at a time, only for the
fronts that a route comes near.
"""

import heapq
import math
from typing import Any

import numpy as np

from .dissection import IN, MOST_PIVOTS
from .fronts import SUM, ascend, descend, zero_of
from .jit import Array, helper, inline, kernel


@kernel
def _notebook(guide: Any) -> Any:
    """The sums so far, the end that each front's are for, and two scratch arrays."""
    _, tree, _, position, _ = guide
    return (
        np.empty(len(position)),
        np.full(len(tree.parent), -1),
        np.empty(len(tree.parent), np.int64),
        np.empty(MOST_PIVOTS),
    )


@helper
def _reach(guide: Any, notes: Any, front: int, end: int, aim: bool | np.bool_) -> None:
    """Finish a front and its unfinished ancestors. With `aim`, it is the front of a new `end`."""
    algebra, tree, factor, position, _ = guide
    x, done, chain, temp = notes
    count = 0
    while front >= 0 and done[front] != end:
        x[tree.first[front] : tree.first[front + 1]] = zero_of(algebra)
        chain[count], done[front] = front, end
        count, front = count + 1, tree.parent[front]
    if aim and count:
        x[position[end]] = 1.0 if algebra == SUM else 0.0
        for i in range(count):
            ascend(algebra, tree, factor, np.int64(IN), chain[i], x, temp)
    for i in range(count - 1, -1, -1):
        descend(algebra, tree, factor, np.int64(IN), chain[i], x, temp)


@inline
def _to_go(guide: Any, notes: Any, vertex: int, end: int, aim: bool | np.bool_) -> float:
    """The weight of all paths, or the best, from a vertex to `end`."""
    if len(guide[4]):
        return guide[4][vertex]
    place = guide[3][vertex]
    if notes[1][guide[1].front[place]] != end:
        _reach(guide, notes, guide[1].front[place], end, aim)
    return notes[0][place]


@kernel
def sample(graph: Any, guide: Any, origins: Array, ends: Array, rng: Any) -> tuple[Array, Array]:
    """Draw a route for each pair, sorted by end: all their arcs, and how many each has."""
    indptr, head, weights = graph
    notes, arcs, lengths = _notebook(guide), [0 for _ in range(0)], np.zeros(len(ends), np.int64)
    for trip, end in enumerate(ends):
        _to_go(guide, notes, end, end, np.bool_(True))
        vertex = origins[trip]
        while True:
            whole, left, chosen = _to_go(guide, notes, vertex, end, np.bool_(False)), rng.random(), -1
            for arc in range(indptr[vertex], indptr[vertex + 1]):
                onward = _to_go(guide, notes, head[arc], end, np.bool_(False))
                share = weights[arc] * onward / whole if guide[0] == SUM else math.exp(weights[arc] + onward - whole)
                if share > 0 and left >= 0:
                    chosen, left = arc, left - share
            if left >= 0 and vertex == end:  # What the arcs leave over is the chance of stopping.
                break
            arcs.append(chosen)
            lengths[trip] += 1
            vertex = head[chosen]
    return np.array(arcs), lengths


@kernel
def best(tolls: Any, graph: Any, guide: Any, origins: Array, ends: Array, trips: Array) -> tuple[Array, Array]:
    """The best route for each pair, sorted by end, by A*. Its guide is exact but for the tolls.

    `tolls` is (link, starts, links, amounts, last): trip t pays amounts[j] on an arc whose link is links[j],
    for j from starts[t] to starts[t + 1]. It must end on the link last[t], unless that is −1. The guide
    allows for that toll, or the search would try every way round it.
    """
    indptr, head, weights = graph
    link, starts, links, amounts, last = tolls
    notes, arcs, lengths = _notebook(guide), [0 for _ in range(0)], np.zeros(len(ends), np.int64)
    size = len(indptr) - 1
    gained, seen, toll = np.empty(size), np.full(size, -1), np.zeros(max(link.max(), last.max()) + 2)
    via, came_from = np.empty(size, np.int64), np.empty(size, np.int64)
    for i, end in enumerate(ends):
        origin, final, tolled = origins[i], last[trips[i]], range(starts[trips[i]], starts[trips[i] + 1])
        for j in tolled:
            toll[links[j]] += amounts[j]
        _to_go(guide, notes, end, end, np.bool_(True))
        gained[origin], seen[origin], queue = 0.0, 2 * i, [(0.0, origin)]
        while queue:
            vertex = heapq.heappop(queue)[1]
            if vertex == end:
                break
            if seen[vertex] > 2 * i:
                continue
            seen[vertex] += 1
            for arc in range(indptr[vertex], indptr[vertex + 1]):
                there, value = head[arc], gained[vertex] + weights[arc] - toll[link[arc]]
                if seen[there] < 2 * i or (seen[there] == 2 * i and value > gained[there]):
                    owed = 0.0 if link[arc] == final or link[arc] < 0 else toll[final]
                    promise = value - owed + _to_go(guide, notes, there, end, np.bool_(False))
                    if promise > -np.inf:
                        gained[there], seen[there], via[there], came_from[there] = value, 2 * i, arc, vertex
                        heapq.heappush(queue, (-promise, there))
        vertex = end
        while vertex != origin:
            arcs.append(via[vertex])
            lengths[i] += 1
            vertex = came_from[vertex]
        for j in range(lengths[i] // 2):
            a, b = len(arcs) - lengths[i] + j, len(arcs) - 1 - j
            arcs[a], arcs[b] = arcs[b], arcs[a]
        for j in tolled:
            toll[links[j]] = 0.0
    return np.array(arcs), lengths


@kernel
def gainful_cycles(indptr: Array, head: Array, weights: Array, cycle_of: Array) -> int:
    """Find cycles whose total is positive, by Bellman-Ford; number their arcs, and return how many."""
    size = len(indptr) - 1
    gained, via, came_from = np.zeros(size), np.full(size, -1), np.full(size, -1)
    active, changed, found = np.ones(size, np.bool_), True, 0
    while changed and not found:
        changed = False
        for vertex in range(size):
            if active[vertex]:
                active[vertex] = False
                for arc in range(indptr[vertex], indptr[vertex + 1]):
                    if gained[vertex] + weights[arc] > gained[head[arc]]:
                        gained[head[arc]], via[head[arc]], came_from[head[arc]] = (
                            gained[vertex] + weights[arc],
                            arc,
                            vertex,
                        )
                        active[head[arc]] = changed = True
        walker = np.full(size, -1)
        for start in range(size):
            vertex = start
            while vertex >= 0 and walker[vertex] < 0:
                walker[vertex], vertex = start, came_from[vertex]
            if vertex >= 0 and walker[vertex] == start:
                while cycle_of[via[vertex]] < 0:
                    cycle_of[via[vertex]], vertex = found, came_from[vertex]
                found += 1
    return found
