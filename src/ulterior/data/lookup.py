"""Looking integers up among sorted ones."""

import numpy as np

from ..kernels.jit import Array


def find_sorted(wanted: Array, known: Array) -> Array:
    """The first place of each of `wanted` among the sorted `known`, or −1."""
    if not len(known):
        return np.full(len(wanted), -1)
    places = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
    return np.where(known[places] == wanted, places, -1)
