"""Solve (I − M) x = b by BiCGSTAB, for one right-hand side or eight at once.

The preconditioner is the incomplete LU that changes only the diagonal, applied with Eisenstat's
trick: with rows divided by their pivots, I − M = (I − L) + (I − U) + C, so a preconditioned product
is one backward and one forward sweep, and costs no more than a plain one.

A pattern is (indptr, indices, diagonal): sorted CSR rows, each with a diagonal entry at `diagonal`.
"""

from typing import Any

import numpy as np

from .jit import Array, helper, in_place, kernel
from .lanes import larger, peak, put, ratio, row, spread, total

Pattern = tuple[Array, Array, Array]


@kernel
def mirror_entries(pattern: Pattern) -> Array:
    """For each entry (i, j) below the diagonal, the place of (j, i), or 0 if there is none."""
    indptr, indices, diagonal = pattern
    mirror = np.zeros(len(indices), np.uint32)
    cursor = diagonal.copy()
    for i in range(len(diagonal)):
        for entry in range(indptr[i], diagonal[i]):
            j = indices[entry]
            while cursor[j] + 1 < indptr[j + 1] and indices[cursor[j]] < i:
                cursor[j] += 1
            if indices[cursor[j]] == i:
                mirror[entry] = cursor[j]
    return mirror


@kernel
def transpose(pattern: Pattern) -> tuple[Pattern, Array]:
    indptr, indices, diagonal = pattern
    starts = np.zeros(len(indptr) + 1, np.uint32)
    for j in indices:
        starts[j + 2] += 1
    for j in range(2, len(starts)):
        starts[j] += starts[j - 1]
    rows, source, middle = np.empty_like(indices), np.empty_like(indices), np.empty_like(diagonal)
    for i in range(len(diagonal)):
        middle[i] = starts[i + 1]
        for entry in range(indptr[i], indptr[i + 1]):
            place = starts[indices[entry] + 1]
            rows[place], source[place] = i, entry
            starts[indices[entry] + 1] += 1
    return (starts[:-1], rows, middle), source


@in_place
def inverse_pivots(pattern: Pattern, mirror: Array, values: Array, inverse: Array) -> bool:
    """Fill `inverse`; False if a pivot is not positive, which proves that Σ Mᵏ diverges."""
    indptr, indices, diagonal = pattern
    for i in range(len(diagonal)):
        pivot = 1.0 - values[diagonal[i]]
        for entry in range(indptr[i], diagonal[i]):
            if mirror[entry]:
                pivot -= values[entry] * values[mirror[entry]] * inverse[indices[entry]]
        if not pivot > 1e-15:
            return False
        inverse[i] = 1.0 / pivot
    return True


@in_place
def scale_rows(pattern: Pattern, values: Array, inverse: Array, scaled: Array) -> None:
    """L and U off the diagonal of `scaled`, and C on it."""
    indptr, _, diagonal = pattern
    for i in range(len(diagonal)):
        for entry in range(indptr[i], indptr[i + 1]):
            scaled[entry] = values[entry] * inverse[i]
        scaled[diagonal[i]] = (1.0 - values[diagonal[i]]) * inverse[i] - 2.0


@helper
def _product(pattern: Pattern, scaled: Array, v: Array, shadow: Array, out: Array, back: Array, front: Array) -> Any:
    """out = (I − L)⁻¹ (I − M) (I − U)⁻¹ v, and its products with `shadow` and itself."""
    indptr, indices, diagonal = pattern
    for i in range(len(diagonal) - 1, -1, -1):
        value = row(v, i)
        # The nearest neighbour comes last, since it was computed last.
        for entry in range(np.int64(indptr[i + 1]) - 1, diagonal[i], -1):
            value += scaled[np.uint64(entry)] * row(back, indices[np.uint64(entry)])
        put(back, i, value)
    across = square = spread(0.0, row(v, 0))
    for i in range(len(diagonal)):
        value = row(v, i) + scaled[diagonal[i]] * row(back, i)
        for entry in range(indptr[i], diagonal[i]):
            value += scaled[entry] * row(front, indices[entry])
        put(front, i, value)
        value += row(back, i)
        put(out, i, value)
        across += value * row(shadow, i)
        square += value * value
    return across, square


@helper
def _improve(pattern: Pattern, scaled: Array, x: Array, work: Array, goal: Any, most: int) -> int:
    """Correct x, given its residual in work[0], until that has shrunk by the root of `goal`."""
    indptr, indices, diagonal = pattern
    r, shadow, p, v, t, y, back, front = (work[0], work[1], work[2], work[3], work[4], work[5], work[6], work[7])
    n = len(diagonal)
    rho = size = zero = spread(0.0, row(r, 0))
    for i in range(n):
        value = row(r, i)
        for entry in range(indptr[i], diagonal[i]):
            value += scaled[entry] * row(r, indices[entry])
        put(r, i, value)
        put(p, i, value)
        put(shadow, i, value)
        put(y, i, zero)
        rho += value * value
    target = rho * goal
    steps = 0
    while steps < most:
        steps += 1
        alpha = ratio(rho, _product(pattern, scaled, p, shadow, v, back, front)[0])
        for i in range(n):
            put(r, i, row(r, i) - alpha * row(v, i))
        across, square = _product(pattern, scaled, r, r, t, back, front)
        omega = ratio(across, square)
        previous, rho, size = rho, zero, zero
        for i in range(n):
            put(y, i, row(y, i) + alpha * row(p, i) + omega * row(r, i))
            value = row(r, i) - omega * row(t, i)
            put(r, i, value)
            rho += value * row(shadow, i)
            size += value * value
        if not np.isfinite(total(size)):
            return most
        if peak(size - target) <= 0:
            break
        beta = ratio(rho, previous) * ratio(alpha, omega)
        for i in range(n):
            put(p, i, row(r, i) + beta * (row(p, i) - omega * row(v, i)))
    for i in range(n - 1, -1, -1):
        value = row(y, i)
        for entry in range(diagonal[i] + 1, indptr[i + 1]):
            value += scaled[entry] * row(y, indices[entry])
        put(y, i, value)
        put(x, i, row(x, i) + value)
    return steps


@in_place
def solve(
    pattern: Pattern, values: Array, inverse: Array, scaled: Array, b: Array, x: Array, work: Array,
    tolerance: float, budget: int,
) -> bool:  # fmt: skip
    """Improve x until the residual is `tolerance` times b, or down to rounding.

    Residuals are taken in double precision, and the corrections found in that of `scaled` and `work`.
    """
    indptr, indices, _ = pattern
    deepest = 1e-8 if scaled.itemsize == 4 else 1e-22
    while True:
        left = given = reached = spread(0.0, row(b, 0))
        for i in range(len(inverse)):
            rest = row(b, i) - row(x, i)
            for entry in range(indptr[i], indptr[i + 1]):
                rest += values[entry] * row(x, indices[entry])
            put(work[0], i, rest * inverse[i])
            left += rest * rest
            given += row(b, i) * row(b, i)
            reached += row(x, i) * row(x, i)
        target = larger(given * tolerance**2, reached * 1e-30) + 1e-40
        if not np.isfinite(total(left)) or budget <= 0:
            x[:] = 0
            return False
        if peak(left - target) <= 0:
            return True
        goal = larger(ratio(target, left) * 0.5, deepest)
        budget -= _improve(pattern, scaled, x, work, goal, min(budget, 200))
