"""All the ways through a graph that a recorded trip allows, and sums over them.

A trip is a start vertex and a list of symbols: the links or nodes recorded. Each step of its lattice
holds the vertices that show the next symbol. Nodes are numbered through, and edges come in order.
"""

import math
from typing import Any

import numpy as np

from .fronts import LOG, plus
from .jit import Array, in_place, kernel


@kernel
def build(graph: Any, bridging: bool, origins: Array, bounds: Array, symbols: Array) -> Any:
    """The lattices of trips whose symbols are symbols[bounds[t] : bounds[t + 1]], the first being the start.

    An edge's key is its arc or, when `bridging` gaps, tail · size + head. Returns each node's vertex,
    the edges (from, to, key), and by trip: its first node, first edge, first node of its last step,
    and the steps that no arc makes; then the log of the number of choices on its way.
    """
    indptr, head, symbol, member_start, members = graph
    size, empty = len(symbol), range(0)
    vertices, sources, targets, keys = ([0 for _ in empty], [0 for _ in empty], [0 for _ in empty], [0 for _ in empty])
    marks, choices, node_of = (np.zeros((4, len(origins) + 1), np.int64), np.zeros(len(origins)), np.full(size, -1))
    for trip, origin in enumerate(origins):
        marks[0, trip], marks[1, trip], start = len(vertices), len(keys), len(vertices)
        vertices.append(origin)
        for shown in symbols[bounds[trip] + 1 : bounds[trip + 1]]:
            stop, options = len(vertices), 0
            for node in range(start, stop):
                options = 0
                for arc in range(indptr[vertices[node]], indptr[vertices[node] + 1]):
                    options += symbol[head[arc]] >= 0
                    if symbol[head[arc]] == shown and not bridging:
                        if node_of[head[arc]] < stop:
                            node_of[head[arc]] = len(vertices)
                            vertices.append(head[arc])
                        sources.append(node)
                        targets.append(node_of[head[arc]])
                        keys.append(arc)
            choices[trip] += math.log(max(options, 1))
            if len(vertices) == stop:
                marks[3, trip] += 1
                for vertex in members[member_start[shown] : member_start[shown + 1]]:
                    for node in range(start, stop):
                        sources.append(node)
                        targets.append(len(vertices))
                        keys.append(vertices[node] * size + vertex)
                    vertices.append(vertex)
            start = stop
        marks[2, trip] = start
    marks[0, -1], marks[1, -1] = len(vertices), len(keys)
    return np.array(vertices), np.array(sources), np.array(targets), np.array(keys), marks, choices


@in_place
def forward(edges: Any, marks: Array, weights: Array, alpha: Array, totals: Array) -> None:
    """The log weight of all ways to each node, and through each trip; `weights` is by key."""
    sources, targets, keys = edges
    alpha[:] = -np.inf
    for trip in range(len(totals)):
        alpha[marks[0, trip]], totals[trip] = 0.0, -np.inf
        for edge in range(marks[1, trip], marks[1, trip + 1]):
            alpha[targets[edge]] = plus(LOG, alpha[targets[edge]], alpha[sources[edge]] + weights[keys[edge]])
        for node in range(marks[2, trip], marks[0, trip + 1]):
            totals[trip] = plus(LOG, totals[trip], alpha[node])


@kernel
def backward(
    edges: Any, marks: Array, weights: Array, alpha: Array, totals: Array, frequency: Array, counts: Array
) -> None:
    """Add each key's expected count, after `forward`."""
    sources, targets, keys = edges
    mass = np.zeros(len(alpha))
    for trip in range(len(totals)):
        for node in range(marks[2, trip], marks[0, trip + 1]):
            mass[node] = frequency[trip] * math.exp(alpha[node] - totals[trip])
        for edge in range(marks[1, trip + 1] - 1, marks[1, trip] - 1, -1):
            if mass[targets[edge]] > 0:
                share = mass[targets[edge]] * math.exp(
                    alpha[sources[edge]] + weights[keys[edge]] - alpha[targets[edge]]
                )
                mass[sources[edge]] += share
                counts[keys[edge]] += share
