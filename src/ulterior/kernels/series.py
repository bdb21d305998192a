"""Path sums by adding up b ⊕ M b ⊕ M² b ⊕ …, for graphs whose factors would fill in.

Terms are never negative, so each entry keeps its relative accuracy. In a well-mixed graph they soon
shrink by one common ratio, and the rest of the series is then summed in closed form.
"""

from typing import Any

import numpy as np

from ..errors import FitError
from .fronts import BEST, LOG, SUM, Algebra, add_product, zero_of
from .jit import Array, aligned, in_place, inline, pointers
from .lanes import larger, peak, put, ratio, row, spread

_MOST_TERMS = 3000


@inline
def _next_term(algebra: Algebra, rows: Any, b: Array, first: bool, term: Array, x: Array, shrink: Any) -> Any:
    """One Gauss-Seidel sweep; returns the term's size, and how far the sum is from settled."""
    indptr, indices, weights = rows
    zero, one = spread(zero_of(algebra), shrink), 1.0 if algebra == SUM else 0.0
    size, worst = spread(0.0, shrink), zero
    for i in range(len(indptr) - 1):
        even, odd, stop = row(b, i) if first else zero, zero, np.int64(indptr[i + 1])
        for entry in range(indptr[i], stop - 1, 2):  # Two sums, so that neither waits for the other.
            even = add_product(algebra, even, weights[np.uint64(entry)], row(term, indices[np.uint64(entry)]))
            odd = add_product(algebra, odd, weights[np.uint64(entry + 1)], row(term, indices[np.uint64(entry + 1)]))
        if (stop - indptr[i]) & 1:
            even = add_product(algebra, even, weights[stop - 1], row(term, indices[stop - 1]))
        value = add_product(algebra, even, one, odd)
        reached = add_product(algebra, row(x, i), one, value)
        if algebra == SUM:
            surprise = value - shrink * row(term, i)
            worst, size = larger(ratio(larger(surprise, 0.0 - surprise), reached), worst), size + value
        else:
            worst = larger(value - row(x, i), worst)
        put(term, i, value)
        put(x, i, reached)
    return size, worst


@in_place
def _add_up(algebra: Algebra, rows: Any, b: Array, term: Array, x: Array) -> bool:
    size = shrink = spread(0.0, row(b, 0))
    for count in range(_MOST_TERMS):
        if algebra == SUM:
            before = size
            size, worst = _next_term(SUM, rows, b, count == 0, term, x, shrink)
            previous, shrink = shrink, ratio(size, before)
            if not peak(size) < 1e300 or (peak(shrink) >= 1 and peak(worst) < 1e-9):
                return False
            room = 1.0 - larger(shrink, previous)
            if peak(larger(worst - 1e-11 * room * room, 0.0 - room)) <= 0:
                for i in range(len(x)):
                    put(x, i, row(x, i) + row(term, i) * ratio(shrink, 1.0 - shrink))
                return True
        elif algebra == LOG:
            if peak(_next_term(LOG, rows, b, count == 0, term, x, shrink)[1]) < -32:
                return True
        elif peak(_next_term(BEST, rows, b, count == 0, term, x, shrink)[1]) <= 0:
            return True
    return False


class Series:
    """Stands in for an `Elimination`, with the same `factorise` and `solve`."""

    overflowed = False

    def __init__(self, tail: Array, head: Array, size: int) -> None:
        self.size, self._sides = size, []
        for rows, columns in ((tail, head), (head, tail)):
            order = np.argsort(rows, kind="stable")
            self._sides.append((pointers(rows, size).astype(np.uint32), columns[order].astype(np.uint32), order))

    def factorise(self, weights: Array, algebra: Algebra = SUM) -> bool:
        self.algebra = algebra
        self._rows = [(indptr, indices, weights[order]) for indptr, indices, order in self._sides]
        return self._sum(np.ones((self.size, 8)), False) is not None

    def _sum(self, b: Array, transposed: bool) -> Array | None:
        term, x = work = aligned((2, *b.shape))
        work += 0.0 if self.algebra == SUM else -np.inf
        return x if _add_up(self.algebra, self._rows[transposed], b, term, x) else None

    def solve(self, b: Array, transposed: bool = False) -> Array:
        if (x := self._sum(b, transposed)) is None:
            raise FitError("The sums over paths do not settle: at these weights, routes go round almost for ever.")
        return x
