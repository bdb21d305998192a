"""The paths of up to K + 1 places in a graph, as the vertices of a graph that remembers K places."""

from typing import NamedTuple

import numpy as np

from ..machine import require_memory
from .jit import Array, ranges


class Histories(NamedTuple):
    """The first histories are the places alone. History h continues by the arcs start[h] : start[h + 1]."""

    paths: Array  # histories × (K + 1), oldest place first, with −1 before an episode's start
    start: Array
    arc: Array  # the original arc, in the original order
    head: Array  # the history that it leads to


def histories(indptr: Array, successors: Array, length: int, bytes_each: float = 200) -> Histories:
    """For a graph in CSR form, remembering `length` earlier places."""
    degree = np.diff(indptr)
    counts: Array = np.ones(len(degree))
    total, remedy = 0.0, "Use a shorter one." if length > 1 else "Use a smaller world, or no history."
    for _ in range(length + 1):
        counts = np.bincount(successors, np.repeat(counts, degree), len(degree))
        total += counts.sum()
        require_memory(total * (bytes_each + 4 * length), f"A history of {length:,}", remedy)
    paths = np.full((len(degree), length + 1), -1, np.int32)
    paths[:, -1] = np.arange(len(degree))
    levels, arcs, heads, known = [paths], [], [], len(paths)
    shorter = None  # for each path of the newest level: where the path without its oldest place continues
    for level in range(length + 1):
        last = paths[:, -1]
        arc, first_child = ranges(indptr[last], degree[last]), np.cumsum(degree[last]) - degree[last]
        suffix = successors[arc] if shorter is None else ranges(shorter, degree[last])
        arcs.append(arc)
        if level == length:
            heads.append(known - len(paths) + suffix)
        else:
            heads.append(known + np.arange(len(arc)))
            paths = np.column_stack([np.repeat(paths[:, 1:], degree[last], axis=0), successors[arc]]).astype(np.int32)
            levels.append(paths)
            shorter, known = first_child[suffix], known + len(arc)
    paths = np.concatenate(levels)
    return Histories(
        paths, np.concatenate([[0], np.cumsum(degree[paths[:, -1]])]), np.concatenate(arcs), np.concatenate(heads)
    )
