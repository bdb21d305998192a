"""Sums over the same offsets from every cell of a grid, which is flat and has a margin that no offset passes."""

import numpy as np

from .jit import Array, Span, in_place, kernel

_BLOCK = 1024  # cells whose sums stay in the cache


@in_place
def gather(values: Array, offsets: Array, weights: Array, span: Span, result: Array) -> None:
    """result[cell] = Σ weights · values[cell + offsets]."""
    for start in range(span[0], span[1], _BLOCK):
        sums = result[start : min(start + _BLOCK, span[1])]
        sums[:] = 0
        for o in range(len(offsets)):
            weight, shifted = weights[o], values[start + offsets[o] :]
            for i in range(len(sums)):
                sums[i] += weight * shifted[i]


@kernel
def products(mass: Array, values: Array, offsets: Array, span: Span) -> Array:
    """By offset: Σ mass[cell] · values[cell + offset]."""
    result = np.zeros(len(offsets))
    for start in range(span[0], span[1], _BLOCK):
        stop = min(start + _BLOCK, span[1])
        for o in range(len(offsets)):
            result[o] += np.dot(mass[start:stop], values[start + offsets[o] : stop + offsets[o]])
    return result
