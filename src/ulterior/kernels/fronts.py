"""Elimination of I − M, front by front, and its reverse pass, in any of three algebras.

Entries are weights of sets of paths: SUM adds and multiplies them, LOG does the same on their
logarithms and so cannot underflow, and BEST keeps the largest logarithm. A front

    [A B]   pivots         is stored as   S = (I − A)⁻¹ (transposed),   the OUT panel S B,
    [C D]   IN boundary                   the IN panel Cᵀ,

and hands D + C S B to its parent. Nothing is subtracted except in 1 − a for a loop's weight a, so
every entry keeps its relative accuracy, and the sums are finite exactly when every such a is below 1.

A *label* holds, for one endpoint, a weight for each pivot of its ancestor fronts, root first. The
weight of all paths from o to d is the product of o's OUT label and d's IN label on their common part.
Matrices are passed as (pointer, row stride).
"""

import math
from typing import Any

import numpy as np

from .dissection import IN, MOST_PIVOTS, OUT, Tree
from .jit import Array, Index, helper, in_place, inline, kernel
from .lanes import at, exp, larger, load, log, log_add, peak, put, row, spread, store, total

# As NumPy integers, since Numba compiles a helper again for every literal that it is given.
SUM, LOG, BEST, _ONE = np.int64(0), np.int64(1), np.int64(2), np.int64(1)
Algebra = np.int64
FINITE, OVERFLOWED, DIVERGED = 0, 1, 2
_CLOSURE = 2
_BLOCK = 32  # endpoints that pass through a front together


@inline
def zero_of(algebra: Algebra) -> float:
    return 0.0 if algebra == SUM else -np.inf


@inline
def plus(algebra: Algebra, a: float, b: float) -> float:
    if algebra == SUM:
        return a + b
    high, low = (a, b) if a > b else (b, a)
    return high + math.log1p(math.exp(low - high)) if algebra == LOG and low - high > -37 else high


@inline
def add_product(algebra: Algebra, to: Any, a: Any, b: Any) -> Any:
    """to ⊕ a ⊗ b, on lanes."""
    if algebra == SUM:
        return to + a * b
    return log_add(to, a + b) if algebra == LOG else larger(a + b, to)


@helper
def _fill(target: Any, size: int, value: float) -> None:
    for i in range(size):
        target[i] = value


@helper
def _transpose(target: Any, source: Any, rows: int, columns: int) -> None:
    for i in range(rows):
        for j in range(columns):
            target[0][j * target[1] + i] = source[0][i * source[1] + j]


@inline
def _tiles(algebra: Algebra, c: Any, a: Any, b: Any, m: Any, k: Any, n: int) -> None:
    """Four rows by eight columns at a time, in registers."""
    (pc, sc), (pa, sa, ta), (pb, sb) = c, a, b
    for j in range(0, n, 8):
        w = n - j
        for i in range(0, m - 3, 4):
            out, left = at(pc, i * sc + j), at(pa, i * sa)
            c0, c1, c2, c3 = (load(out, w), load(at(out, sc), w), load(at(out, 2 * sc), w), load(at(out, 3 * sc), w))
            for p in range(k):
                right = load(at(pb, p * sb + j), w)
                c0 = add_product(algebra, c0, left[p * ta], right)
                c1 = add_product(algebra, c1, left[p * ta + sa], right)
                c2 = add_product(algebra, c2, left[p * ta + 2 * sa], right)
                c3 = add_product(algebra, c3, left[p * ta + 3 * sa], right)
            store(out, w, c0)
            store(at(out, sc), w, c1)
            store(at(out, 2 * sc), w, c2)
            store(at(out, 3 * sc), w, c3)
        for i in range(m - m % 4, m):
            c0 = load(at(pc, i * sc + j), w)
            for p in range(k):
                c0 = add_product(algebra, c0, pa[i * sa + p * ta], load(at(pb, p * sb + j), w))
            store(at(pc, i * sc + j), w, c0)


@helper
def _log_tiles(c: Any, a: Any, b: Any, m: Any, k: Any, n: int) -> None:
    """The largest term first, then the others against it: one logarithm a sum, and no wait between terms."""
    (pc, sc), (pa, sa, ta), (pb, sb) = c, a, b
    for i in range(m):
        out, left, terms = at(pc, i * sc), at(pa, i * sa), 0
        for p in range(k):
            terms += left[p * ta] > -np.inf
        for j in range(0, n if terms else 0, 8):
            top = old = load(at(out, j), n - j)
            for p in range(k):
                top = larger(load(at(pb, p * sb + j), n - j) + left[p * ta], top)
            mass = exp(old - top)
            for p in range(k):
                if left[p * ta] > -np.inf:
                    mass += exp(load(at(pb, p * sb + j), n - j) + left[p * ta] - top)
            store(at(out, j), n - j, top + log(larger(mass, 1.0)))


@helper
def _multiply(algebra: Algebra, c: Any, a: Any, b: Any, m: Any, k: Any, n: int) -> None:
    """C (m × n) ⊕= A (m × k) ⊗ B (k × n). A has a column stride too, so it may be a transpose."""
    if algebra == SUM:
        _tiles(SUM, c, a, b, m, k, n)
    elif algebra == LOG:
        _log_tiles(c, a, b, m, k, n)
    else:
        _tiles(BEST, c, a, b, m, k, n)


@helper
def _close(algebra: Algebra, a: Any, k: int, spare: Any) -> int:
    """Replace A by I ⊕ A ⊕ A² ⊕ …, a pivot at a time."""
    one = 1.0 if algebra == SUM else 0.0
    for p in range(k):
        loop = a[p * k + p]
        if algebra == BEST:
            finite, loops = loop <= 0, 0.0
        else:
            escape = 1 - loop if algebra == SUM else -math.expm1(loop)
            finite, loops = escape > 1e-14, 1 / escape if algebra == SUM else -math.log(escape)
        if not finite:
            return DIVERGED if np.isfinite(loop) else OVERFLOWED
        for i in range(k):
            spare[i] = a[i * k + p]
            spare[k + i] = a[p * k + i] * loops if algebra == SUM else a[p * k + i] + loops
        _multiply(algebra, (a, k), (spare, _ONE, _ONE), (at(spare, k), k), k, _ONE, k)
    for p in range(k):
        a[p * k + p] = plus(algebra, a[p * k + p], one)
    return FINITE


@inline
def _shape(first: Array, edge: Array, s: int) -> tuple[int, int, int]:
    """A front's pivots, and the sizes of its OUT and IN boundaries."""
    return first[s + 1] - first[s], edge[OUT, s + 1] - edge[OUT, s], edge[IN, s + 1] - edge[IN, s]


@kernel
def factorise(algebra: Algebra, tree: Tree, fronts: Array, weights: Array, factor: Array, scratch: Array) -> int:
    """Eliminate `fronts`, whose children are done, and say whether the path sums are FINITE."""
    first, edge, slot, panel, zero = tree.first, tree.edge, tree.slot, tree.panel, zero_of(algebra)
    spare = np.empty(2 * MOST_PIVOTS)
    for s in fronts:
        k, out, into = _shape(first, edge, s)
        front, width = at(scratch, tree.scratch[s]), k + out
        _fill(front, (k + into) * width, zero)
        for entry in range(tree.arc_start[s], tree.arc_start[s + 1]):
            cell = tree.cell[entry]
            front[cell] = plus(algebra, front[cell], weights[tree.arcs[entry]])
        for entry in range(tree.child_start[s], tree.child_start[s + 1]):
            child = tree.children[entry]
            skip, columns, lines = _shape(first, edge, child)
            across = at(slot, edge[OUT, child])
            for i in range(lines):
                source = at(scratch, tree.scratch[child] + (skip + i) * (skip + columns) + skip)
                target = at(front, slot[edge[IN, child] + i] * width)
                for j in range(columns):
                    target[across[j]] = plus(algebra, target[across[j]], source[j])
        closure, onward = at(factor, panel[_CLOSURE, s]), at(factor, panel[OUT, s])
        _transpose((closure, k), (front, width), k, k)
        outcome = _close(algebra, closure, k, at(spare, 0))
        if outcome != FINITE:
            return outcome
        below = at(front, k * width)
        _fill(onward, k * out, zero)
        _multiply(algebra, (onward, out), (closure, _ONE, k), (at(front, k), width), k, k, out)
        _multiply(algebra, (at(below, k), width), (below, width, _ONE), (onward, out), into, k, out)
        _transpose((at(factor, panel[IN, s]), into), (below, width), into, k)
    return FINITE


@kernel
def unfactorise(
    algebra: Algebra,
    tree: Tree,
    fronts: Array,
    factor: Array,
    adjoint: Array,
    scratch: Array,
    result: Array,
    widest: int,
) -> None:
    """The reverse of `factorise`: from the derivatives by the panels to those by the arcs' weights.

    `adjoint` is laid out as `factor`, but its closure's place holds the derivative by Aᵀ.
    """
    first, edge, slot, panel, zero = tree.first, tree.edge, tree.slot, tree.panel, zero_of(algebra)
    spare = np.empty(widest * MOST_PIVOTS)
    for index in range(len(fronts) - 1, -1, -1):
        s = fronts[index]
        k, out, into = _shape(first, edge, s)
        front, width = at(scratch, tree.scratch[s]), k + out
        below, up = at(front, k * width), tree.parent[s]
        _fill(front, k * width, zero)
        _transpose((front, width), (at(adjoint, panel[_CLOSURE, s]), k), k, k)
        _transpose((below, width), (at(adjoint, panel[IN, s]), into), k, into)
        across = at(slot, edge[OUT, s])
        for i in range(into):
            above = first[up + 1] - first[up] + edge[OUT, up + 1] - edge[OUT, up]
            source, target = (at(scratch, tree.scratch[up] + slot[edge[IN, s] + i] * above), at(below, i * width + k))
            for j in range(out):
                target[j] = source[across[j]]
        onward, right = (at(adjoint, panel[OUT, s]), out), at(front, k)
        _multiply(algebra, onward, (at(factor, panel[IN, s]), into, _ONE), (at(below, k), width), k, into, out)
        _multiply(algebra, (right, width), (at(factor, panel[_CLOSURE, s]), k, _ONE), onward, k, k, out)
        _transpose((at(spare, 0), k), (at(factor, panel[OUT, s]), out), k, out)
        _multiply(algebra, (front, width), (right, width, _ONE), (at(spare, 0), k), k + into, out, k)
        for entry in range(tree.arc_start[s], tree.arc_start[s + 1]):
            result[tree.arcs[entry]] = front[tree.cell[entry]]


@helper
def _visits(front: Array, parent: Array, ends: Array, start: int, stop: int, visits: Array) -> int:
    """List the fronts above the sorted ends[start:stop], children first, each with the rows under it."""
    count, depth, stack = 0, 0, len(visits) - 1
    for i in range(start, stop):
        s, began = front[ends[i]], i
        beyond = front[ends[i + 1]] if i + 1 < stop else len(parent)
        # In postorder, the ancestors numbered below the next end's front are not its ancestors.
        while s >= 0:
            if depth and visits[stack - depth + 1, 0] == s:
                began = visits[stack - depth + 1, 1]
                depth -= 1
            if s >= beyond:
                visits[stack - depth, 0], visits[stack - depth, 1] = s, began
                depth += 1
                break
            visits[count, 0], visits[count, 1], visits[count, 2] = s, began, i + 1
            count += 1
            s = parent[s]
    return count


@kernel
def label(
    algebra: Algebra, tree: Tree, factor: Array, side: int, ends: Array, span: Any, labels: Array, widest: int
) -> None:
    """Fill the labels of the sorted endpoints in `span`: origins on side OUT, destinations on side IN."""
    first, edge, depth, panel, zero = tree.first, tree.edge, tree.depth, tree.panel, zero_of(algebra)
    stride = labels.shape[1]
    visits, spare = np.empty(((_BLOCK + 1) * (stride + 1), 3), np.int64), np.empty(_BLOCK * widest)
    for start in range(span[0], span[1], _BLOCK):
        stop = min(start + _BLOCK, span[1])
        for i in range(start, stop):
            s = tree.front[ends[i]]
            _fill(at(labels, i * stride), depth[s] + first[s + 1] - first[s], zero)
            labels[i, depth[s] + ends[i] - first[s]] = 1.0 if algebra == SUM else 0.0
        for visit in range(_visits(tree.front, tree.parent, ends, start, stop, visits)):
            s, top, rows = visits[visit, 0], visits[visit, 1], visits[visit, 2] - visits[visit, 1]
            k, size = first[s + 1] - first[s], edge[side, s + 1] - edge[side, s]
            entries, temp = at(labels, top * stride + depth[s]), at(spare, 0)
            if side == IN:
                for i in range(rows):
                    for j in range(k):
                        temp[i * k + j], entries[i * stride + j] = entries[i * stride + j], zero
                _multiply(algebra, (entries, stride), (temp, k, _ONE), (at(factor, panel[_CLOSURE, s]), k), rows, k, k)
            _fill(temp, rows * size, zero)
            _multiply(algebra, (temp, size), (entries, stride, _ONE), (at(factor, panel[side, s]), size), rows, k, size)
            place = at(tree.place, edge[side, s])
            for i in range(rows):
                target = at(labels, (top + i) * stride)
                for j in range(size):
                    target[place[j]] = plus(algebra, target[place[j]], temp[i * size + j])


@kernel
def common_lengths(tree: Tree, origins: Array, destinations: Array) -> Array:
    """How much of their labels each pair of vertices shares."""
    lengths = np.zeros(len(origins), np.int64)
    for pair in range(len(origins)):
        a, b = tree.front[origins[pair]], tree.front[destinations[pair]]
        while a != b and a >= 0 and b >= 0:
            a, b = (tree.parent[a], b) if a < b else (a, tree.parent[b])
        if a == b and a >= 0:
            lengths[pair] = tree.depth[a] + tree.first[a + 1] - tree.first[a]
    return lengths


@in_place
def meet(
    algebra: Algebra, outward: Array, inward: Array, rows: Array, lengths: Array, span: Any, result: Array
) -> None:
    """The weight of all paths for each pair, whose labels are outward[rows[OUT]] and inward[rows[IN]]."""
    zero = zero_of(algebra)
    for pair in range(span[0], span[1]):
        a, b = at(outward, rows[OUT, pair] * outward.shape[1]), at(inward, rows[IN, pair] * inward.shape[1])
        n, lanes = lengths[pair], spread(zero, load(a, 0))
        for j in range(0, n - 7, 8):
            lanes = add_product(algebra, lanes, load(at(a, j), 8), load(at(b, j), 8))
        value = total(lanes) if algebra == SUM else peak(lanes)
        if algebra == LOG and value > zero:
            value += math.log(total(exp(lanes - value)))
        for j in range(n - n % 8, n):
            value = plus(algebra, value, a[j] * b[j] if algebra == SUM else a[j] + b[j])
        result[pair] = value


@kernel
def unlabel(
    algebra: Algebra, tree: Tree, factor: Array, side: int, ends: Array, span: Any, labels: Array, others: Array,
    seeds: Any, adjoint: Array, shared: Array, widest: int,
) -> None:  # fmt: skip
    """The reverse of `meet` and `label`: add one side's derivatives by the panels to `adjoint`.

    `seeds` lists by endpoint the other label's row, the common length and the derivative by the
    pair's weight. Fronts that later spans also reach are written to `shared`, by their depth.
    """
    first, edge, depth, panel, zero = tree.first, tree.edge, tree.depth, tree.panel, zero_of(algebra)
    seed_start, other, length, weight = seeds
    stride = labels.shape[1]
    beyond = tree.front[ends[span[1]]] if span[1] < len(ends) else len(depth)
    visits, block = np.empty(((_BLOCK + 1) * (stride + 1), 3), np.int64), np.empty(_BLOCK * stride)
    spare, flipped = np.empty(_BLOCK * widest), np.empty(MOST_PIVOTS * max(widest, _BLOCK))
    for start in range(span[0], span[1], _BLOCK):
        stop = min(start + _BLOCK, span[1])
        for i in range(start, stop):
            s, target = tree.front[ends[i]], at(block, (i - start) * stride)
            _fill(target, depth[s] + first[s + 1] - first[s], zero)
            for seed in range(seed_start[i], seed_start[i + 1]):
                source = (at(others, other[seed] * stride), stride)
                _multiply(algebra, (target, stride), (at(weight, seed), _ONE, _ONE), source, _ONE, _ONE, length[seed])
        for visit in range(_visits(tree.front, tree.parent, ends, start, stop, visits) - 1, -1, -1):
            s, top, rows = visits[visit, 0], visits[visit, 1], visits[visit, 2] - visits[visit, 1]
            k, size = first[s + 1] - first[s], edge[side, s + 1] - edge[side, s]
            temp, place = at(spare, 0), at(tree.place, edge[side, s])
            entries, back = (at(labels, top * stride + depth[s]), _ONE, stride), at(block, (top - start) * stride)
            by_panel, by_pivots = at(adjoint, panel[side, s]), at(adjoint, panel[_CLOSURE, s])
            if s >= beyond:
                by_panel = at(shared, depth[s] * widest)
                by_pivots = at(by_panel, k * size)
            for i in range(rows):
                for j in range(size):
                    temp[i * size + j] = back[i * stride + place[j]]
            back = at(back, depth[s])
            _multiply(algebra, (by_panel, size), entries, (temp, size), k, rows, size)
            _transpose((at(flipped, 0), k), (at(factor, panel[side, s]), size), k, size)
            _multiply(algebra, (back, stride), (temp, size, _ONE), (at(flipped, 0), k), rows, size, k)
            if side == IN:
                for i in range(rows):
                    for j in range(k):
                        temp[i * k + j], back[i * stride + j] = back[i * stride + j], zero
                _transpose((at(flipped, 0), k), (at(factor, panel[_CLOSURE, s]), k), k, k)
                _multiply(algebra, (back, stride), (temp, k, _ONE), (at(flipped, 0), k), rows, k, k)
                _multiply(algebra, (by_pivots, k), entries, (back, stride), k, rows, k)


@in_place
def merge_shared(algebra: Algebra, tree: Tree, side: int, end: int, shared: Array, adjoint: Array, widest: int) -> None:
    """Add to `adjoint` what `unlabel` set aside for the fronts above the next span's first `end`."""
    s = tree.front[end]
    while s >= 0:
        k, size = tree.first[s + 1] - tree.first[s], tree.edge[side, s + 1] - tree.edge[side, s]
        for j in range(k * (size + k * side)):
            # On side IN the closure follows the panel in both arrays.
            cell = tree.panel[side, s] + j
            adjoint[cell] = plus(algebra, adjoint[cell], shared[tree.depth[s] * widest + j])
        s = tree.parent[s]


@inline
def _apply_closure(
    algebra: Algebra, closure: Any, across: Any, down: Any, x: Array, start: int, k: int, temp: Array
) -> None:
    for i in range(k):
        put(temp, i, row(x, start + i))
    for i in range(k):
        value = spread(zero_of(algebra), row(x, 0))
        for j in range(k):
            value = add_product(algebra, value, closure[i * down + j * across], row(temp, j))
        put(x, start + i, value)


@helper
def ascend(algebra: Algebra, tree: Tree, factor: Array, side: Index, s: int, x: Array, temp: Array) -> None:
    """One front of the forward substitution for I − M (side IN) or its transpose (side OUT)."""
    start, k = tree.first[s], tree.first[s + 1] - tree.first[s]
    size, panel = tree.edge[side, s + 1] - tree.edge[side, s], at(factor, tree.panel[side, s])
    boundary = at(tree.boundary, tree.edge[side, s])
    if side == IN:
        _apply_closure(algebra, at(factor, tree.panel[_CLOSURE, s]), k, _ONE, x, start, k, temp)
    for j in range(size):
        value = row(x, boundary[j])
        for i in range(k):
            value = add_product(algebra, value, panel[i * size + j], row(x, start + i))
        put(x, boundary[j], value)


@helper
def descend(algebra: Algebra, tree: Tree, factor: Array, side: Index, s: int, x: Array, temp: Array) -> None:
    """One front of the back substitution that follows `ascend`; its ancestors must be done."""
    start, k, other = tree.first[s], tree.first[s + 1] - tree.first[s], 1 - side
    size, panel = tree.edge[other, s + 1] - tree.edge[other, s], at(factor, tree.panel[other, s])
    boundary = at(tree.boundary, tree.edge[other, s])
    for j in range(size):
        value = row(x, boundary[j])
        for i in range(k):
            put(x, start + i, add_product(algebra, row(x, start + i), panel[i * size + j], value))
    if side == OUT:
        _apply_closure(algebra, at(factor, tree.panel[_CLOSURE, s]), _ONE, k, x, start, k, temp)


@in_place
def substitute(algebra: Algebra, tree: Tree, factor: Array, side: int, x: Array, temp: Array) -> None:
    """Replace x, of shape (n,) or (n, 8), by (I − M)⁻¹ x (side IN) or (I − M)⁻ᵀ x (side OUT)."""
    for s in range(len(tree.parent)):
        ascend(algebra, tree, factor, side, s, x, temp)
    for s in range(len(tree.parent) - 1, -1, -1):
        descend(algebra, tree, factor, side, s, x, temp)
