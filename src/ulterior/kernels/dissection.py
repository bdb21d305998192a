"""The plan of a sparse elimination: an order, and a tree of small dense fronts.

Vertices are ordered by nested dissection and grouped into fronts along the elimination tree. A
front has k pivots and two boundaries among its ancestors' pivots: side OUT holds the vertices that
paths reach on leaving its subtree, side IN those from which they enter it. Keeping the sides apart
saves up to three quarters of the work on a directed graph.
"""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from ..machine import require_memory
from .jit import Array, cores, in_place, kernel, pointers

OUT, IN = 0, 1
MOST_PIVOTS = 48
# Past this many factor entries an arc, iterating is cheaper than eliminating.
_FILL = 40
_WORK = 10_000  # And past this many multiplications an arc, which only a graph with hubs comes to.


class Tree(NamedTuple):
    """Fronts in postorder. Vertices go by their position in the elimination order."""

    first: Array  # a front's pivots are first[s] : first[s + 1]
    parent: Array  # −1 at a root
    child_start: Array
    children: Array
    front: Array  # of each vertex
    depth: Array  # pivots in a front's proper ancestors: where its own start in a label
    edge: Array  # (2, fronts + 1): a boundary is boundary[edge[side, s] : edge[side, s + 1]]
    boundary: Array
    slot: Array  # each boundary vertex's row or column in the parent's front
    place: Array  # and its index in a label
    panel: Array  # (3, fronts + 1): where the OUT panel, the IN panel and the closure are stored
    scratch: Array  # where a front is assembled
    arc_start: Array  # the arcs that enter front s are arcs[arc_start[s] : arc_start[s + 1]]
    arcs: Array
    cell: Array  # and their offsets in it


class Plan(NamedTuple):
    tree: Tree
    position: Array  # of each vertex
    stages: list[list[Array]]  # fronts to process in order; the lists of one stage are independent
    scratch_size: int


def _order(pattern: sp.csr_array) -> Array:
    """A fill-reducing order for a symmetric pattern with no diagonal."""
    if pattern.nnz == 0:
        return np.arange(pattern.shape[0])
    try:
        import pymetis
    except ImportError:  # It has no wheels for Windows, or for Linux on Arm.
        from scipy.sparse.linalg import spilu

        dominant = sp.diags_array(np.diff(pattern.indptr) + 1.0) - pattern.astype(bool)
        factor = spilu(dominant.tocsc(), drop_tol=1, fill_factor=1, permc_spec="MMD_AT_PLUS_A")
        return np.argsort(factor.perm_c)
    adjacency = pymetis.CSRAdjacency(pattern.indptr.astype(np.int64), pattern.indices.astype(np.int64))
    return np.asarray(pymetis.nested_dissection(adjacency)[0], np.int64)


@in_place
def _group(indptr: Array, indices: Array, order: Array, rank: Array, limit: int, work: Array) -> tuple[int, int]:
    """Build the elimination tree, and merge its vertices into fronts, numbered in postorder.

    Fills work[0] with each rank's front and work[1] with each front's parent. Returns the numbers of fronts and of
    entries in the factor, and gives up as soon as those pass `limit`.
    """
    n = len(order)
    front, above, parent, mark, count, pivots, zeros, size = (
        work[0], work[1], work[2], work[3], work[4], work[5], work[6], work[7],
    )  # fmt: skip
    entries = 0
    for i in range(n):
        parent[i], mark[i], pivots[i] = -1, i, 1
        for entry in range(indptr[order[i]], indptr[order[i] + 1]):
            j = rank[indices[entry]]
            while j < i and mark[j] != i:
                mark[j] = i
                count[j] += 1
                entries += 1
                if parent[j] < 0:
                    parent[j] = i
                j = parent[j]
        if entries > limit:
            return 0, entries
    fronts = 0
    for i in range(n):
        up, merged = parent[i], False
        if up >= 0:
            k = pivots[i] + pivots[up]
            padding = zeros[i] + zeros[up] + pivots[i] * (pivots[up] + count[up] - count[i])
            merged = k <= 8 or (k <= MOST_PIVOTS and padding <= (0.5 if k <= 16 else 0.2) * k * (k / 2 + count[up]))
            if merged:
                pivots[up], zeros[up] = k, padding
        mark[i] = merged
        size[i] += not merged
        if up >= 0:
            size[up] += size[i]
        fronts += not merged
    # From the roots down, each front takes the last free number of its subtree's range.
    free, last = count, fronts
    for i in range(n - 1, -1, -1):
        up = parent[i]
        if up < 0:
            front[i], last = last - 1, last - size[i]
            above[front[i]] = -1
        elif mark[i]:
            front[i] = front[up]
            continue
        else:
            front[i] = free[front[up]] - 1
            free[front[up]] -= size[i]
            above[front[i]] = front[up]
        free[front[i]] = front[i]
    return fronts, entries


@kernel
def _boundaries(
    first: Array, child_start: Array, children: Array, arc_start: Array, ends: Array, room: int
) -> tuple[Array, Array, Array, Array]:
    """One side's boundaries, their slots in the parent, and the local index of each arc's end."""
    edge = np.zeros(len(first), np.int64)
    boundary, slot = np.empty(room, np.int64), np.empty(room, np.int64)
    local, seen, where = (np.empty(len(ends), np.int64), np.zeros(first[-1], np.int64), np.empty(first[-1], np.int64))
    used = 0
    for s in range(len(first) - 1):
        k = first[s + 1] - first[s]
        for v in range(first[s], first[s + 1]):
            seen[v], where[v] = s + 1, v - first[s]
        for source in range(child_start[s] - 1, child_start[s + 1]):
            if source < child_start[s]:
                members, result, start, stop = ends, local, arc_start[s], arc_start[s + 1]
            else:
                members, result, start, stop = (boundary, slot, edge[children[source]], edge[children[source] + 1])
            for entry in range(start, stop):
                v = members[entry]
                if seen[v] != s + 1:
                    seen[v], where[v], boundary[used] = s + 1, k + used - edge[s], v
                    used += 1
                result[entry] = where[v]
        edge[s + 1] = used
    return edge, boundary[:used], slot[:used], local


@in_place
def _lay_out(parent: Array, pivots: Array, size: Array, share: float, work: Array) -> int:
    """Give each front a stage, a task, its scratch space and its depth; return the space needed.

    Subtrees with under `share` of the work are tasks of stage 0, in which siblings' descendants
    reuse the same space. The fronts above them are staged by height.
    """
    load, stage, task, scratch, depth, below, deeper, cursor = (
        work[0], work[1], work[2], work[3], work[4], work[5], work[6], work[7],
    )  # fmt: skip
    n = len(parent)
    for s in range(n):
        load[s] += size[s] * (pivots[s] + 8) + 500
        load[parent[s]] += load[s]  # The last entry stands for the roots' parent.
    stage[n] = 1
    for s in range(n):
        up = parent[s]
        below[up] += size[s]
        if up < 0 or load[up] > share * load[n]:
            stage[up] = max(stage[up], stage[s] + 1)
            deeper[up] += below[s] + deeper[s]
        else:
            deeper[up] = max(deeper[up], below[s] + deeper[s])
    space = below[n] + deeper[n]
    deeper[n], dealt = below[n], 0
    for s in range(n - 1, -1, -1):
        up = parent[s]
        scratch[s], room = cursor[up], below[s] + deeper[s]
        cursor[up] += size[s]
        cursor[s], deeper[s] = deeper[up], deeper[up] + below[s]
        task[s] = task[up]
        if stage[up]:
            deeper[up] += room
            if stage[s] == 0:
                task[s] = int(dealt / (share * load[n]))
                dealt += load[s]
        depth[s] = depth[up] + pivots[up] if up >= 0 else 0
    return space


def dissect(tail: Array, head: Array, size: int, sparse: bool = True) -> Plan | None:
    """Plan the elimination of a graph given by its arcs; None if it must be `sparse` and the factors would fill in."""
    proper = tail != head
    pattern = sp.csr_array((np.ones(proper.sum(), bool), (tail[proper], head[proper])), shape=(size, size))
    pattern = (pattern + pattern.T).tocsr()
    order = _order(pattern)
    rank = np.empty(size, np.int64)
    rank[order] = np.arange(size)
    work = np.zeros((8, size), np.int64)
    limit = 500_000 + _FILL * (pattern.nnz // 2 + size)
    if not sparse:
        require_memory(16.0 * size**2, f"Iterating has stalled, and factorising {size:,} states", "Use fewer.")
        limit = size**2
    fronts, entries = _group(
        pattern.indptr.astype(np.int64), pattern.indices.astype(np.int64), order, rank, limit, work
    )
    if entries > limit:
        return None
    require_memory(64.0 * entries, f"Factorising a graph of {size:,} places", "Use a smaller part of it.")
    regrouped = np.argsort(work[0], kind="stable")
    front, parent = work[0][regrouped], work[1, :fronts].copy()
    position = np.empty(size, np.int64)
    position[order[regrouped]] = np.arange(size)
    first = pointers(front, fronts)
    children = np.argsort(parent, kind="stable")
    child_start = pointers(parent + 1, fronts + 1)[1:]

    tail, head = position[tail], position[head]
    owner = front[np.minimum(tail, head)]
    arcs, arc_start = np.argsort(owner, kind="stable"), pointers(owner, fronts)
    sides = [_boundaries(first, child_start, children, arc_start, ends[arcs], entries) for ends in (head, tail)]
    edges, boundaries, slots, (column, line) = zip(*sides, strict=True)
    edge, boundary = np.stack([edges[OUT], edges[IN] + edges[OUT][-1]]), np.concatenate(boundaries)

    pivots = np.diff(first)
    width, height = pivots + np.diff(edge)
    if sparse and (width * height) @ pivots > 1e9 + _WORK * (len(tail) + size):
        return None
    sizes = np.column_stack([*np.diff(edge), pivots]) * pivots[:, None]
    offsets = np.concatenate([[0], np.cumsum(sizes), [0, 0]]).reshape(-1, 3)
    work = np.zeros((8, fronts + 1), np.int64)
    space = _lay_out(parent, pivots, width * height, 0.2 / cores(), work)
    stage, task, scratch, depth = work[1:5, :fronts].copy()
    tree = Tree(
        first, parent, child_start, children, front, depth, edge, boundary, np.concatenate(slots),
        (depth - first[:-1])[front[boundary]] + boundary, offsets.T.copy(), scratch,
        arc_start, arcs, line * width[owner[arcs]] + column,
    )  # fmt: skip
    bottom, top = stage == 0, np.flatnonzero(stage)
    stages = [[np.flatnonzero(bottom & (task == number)) for number in np.unique(task[bottom])]]
    # The few fronts on top seldom repay a pool's start for every level.
    if (width * height * pivots)[top].sum() < 2e6 * stage.max() * cores():
        stages.append([top])
    else:
        stages += [list(top[stage[top] == level, None]) for level in range(1, stage.max() + 1)]
    return Plan(tree, position, stages, space)
