"""Sums over all paths of h steps, z_h = A z_(h−1) from z_0 = 1, and their derivatives.

A has the pattern of a policy's chain, and is the same in every layer. Each layer of `z` is divided by its largest
entry, which `norms` keeps. `u` is the derivative of some total by `z`.
"""

import numpy as np

from .bellman import Seen
from .jit import Array, in_place
from .krylov import Pattern
from .lanes import put, row, spread

_LEAST = 1e-200  # beside the largest sum of a layer; a smaller one may have lost terms


@in_place
def forward(pattern: Pattern, entries: Array, z: Array, norms: Array) -> bool:
    """False if the sums of a layer lie too far apart."""
    indptr, indices, _ = pattern
    for layer in range(1, len(z)):
        before, now, low, high = z[layer - 1], z[layer], np.inf, 0.0
        for s in range(len(now)):
            value = 0.0
            for entry in range(indptr[s], indptr[s + 1]):
                value += entries[entry] * before[indices[entry]]
            now[s], low, high = value, min(low, value), max(high, value)
        if not low > _LEAST * high:
            return False
        norms[layer] = high
        for s in range(len(now)):
            now[s] *= 1 / high
    return True


@in_place
def backward(pattern: Pattern, entries: Array, z: Array, norms: Array, u: Array, by_entry: Array) -> None:
    """Complete `u`, which has the total's direct derivatives at first, and add that by each entry of A."""
    indptr, indices, _ = pattern
    for layer in range(len(z) - 1, 0, -1):
        before, earlier = z[layer - 1], u[layer - 1]
        for s in range(len(before)):
            slope = u[layer, s] / norms[layer]
            if slope != 0:
                for entry in range(indptr[s], indptr[s + 1]):
                    earlier[indices[entry]] += slope * entries[entry]
                    by_entry[entry] += slope * before[indices[entry]]


@in_place
def tangents(
    pattern: Pattern, entries: Array, changes: Array, z: Array, norms: Array, u: Array, seen: Seen, layer_start: Array,
    work: Array, crossed: Array, here: Array, there: Array,
) -> None:  # fmt: skip
    """Along eight directions, in which A's entries have these `changes`.

    Adds Σ u(s) dz(s′) to each entry of `crossed`, and gives d log z at each seen state and at its next one.
    """
    indptr, indices, _ = pattern
    states, _, following = seen
    for layer in range(1, len(z)):
        sums, before, now, shrink = z[layer - 1], work[(layer - 1) % 2], work[layer % 2], 1 / norms[layer]
        for s in range(len(sums)):
            value, slope = spread(0.0, row(now, s)), u[layer, s] * shrink
            for entry in range(indptr[s], indptr[s + 1]):
                onward = row(before, indices[entry])
                value += entries[entry] * onward + row(changes, entry) * sums[indices[entry]]
                put(crossed, entry, row(crossed, entry) + slope * onward)
            put(now, s, value * shrink)
        for i in range(layer_start[layer], layer_start[layer + 1]):
            put(here, i, row(now, states[i]) * (1 / z[layer, states[i]]))
            put(there, i, row(before, following[i]) * (1 / sums[following[i]]))
