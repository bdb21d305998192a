"""Distances between longitudes and latitudes."""

import numpy as np

from ..kernels.jit import Array

EARTH = 6_371_008.8  # its mean radius, in metres


def in_space(points: Array) -> Array:
    """From points × (longitude, latitude): where they lie on the globe, in metres from its centre."""
    longitude, latitude = np.radians(points.T)
    return EARTH * np.column_stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )


def along_ground(chords: Array) -> Array:
    """From the straight distances between points in space."""
    return 2 * EARTH * np.arcsin(np.minimum(chords / (2 * EARTH), 1))


def distances(points: Array, starts: Array, ends: Array, is_geographic: bool) -> Array:
    """Between some rows of `points`: in km on the globe, and else in their own unit."""
    places = in_space(points) if is_geographic else points
    straight = np.linalg.norm(places[ends] - places[starts], axis=1)
    return along_ground(straight) / 1000 if is_geographic else straight
