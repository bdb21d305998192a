"""Places among sorted integers."""

import numpy as np

from ..kernels.jit import Array


def find_sorted(wanted: Array, known: Array) -> Array:
    """The first place of each of `wanted` among the sorted `known`, or −1."""
    if not len(known):
        return np.full(len(wanted), -1)
    places = np.minimum(np.searchsorted(known, wanted), len(known) - 1)
    return np.where(known[places] == wanted, places, -1)


def places_in_runs(codes: Array) -> Array:
    """For sorted codes, how many equal ones come before each: for episodes by decision, each decision's step."""
    return np.arange(len(codes)) - np.searchsorted(codes, codes)
