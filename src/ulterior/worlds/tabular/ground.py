"""Distances and turns between the places of a track."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...data.expressions import mentioned
from ...data.sources import NEXT
from ...data.tables import key
from ...errors import InputError
from ...kernels.jit import Array
from ..globe import along_ground, in_space

STEP_FEATURES = ("step_length", "log_step_length", "stay")
TURN_FEATURES = ("turn_angle", "cos_turn_angle")


class Ground(NamedTuple):
    """How a world's moves were made from its places."""

    reach: float
    is_geographic: bool = False  # then places are degrees, and distances metres
    interval: float | None = None  # the usual time between two fixes
    terms: tuple[str, ...] = ()  # the step features that these moves can tell apart
    is_guessed: bool = False  # whether the reach is only the longest step seen

    def embedded(self, points: Array) -> Array:
        """Where straight lines are the shortest: as they are, or on a globe."""
        return in_space(points) if self.is_geographic else points

    def lengths(self, steps: Array) -> Array:
        """Of differences between embedded points. Rounding must not tell equal steps apart."""
        chords = np.sqrt(np.einsum("ij,ij->i", steps, steps))
        return along_ground(chords) if self.is_geographic else chords

    def reaches(self, lengths: Array) -> Array:
        return lengths <= self.reach * (1 + 1e-7)

    def telling(self, lengths: Array) -> "Ground":
        """With as many step features as there are lengths to tell apart, and `stay` only if some do."""
        sample = lengths[:: 1 + len(lengths) // 100_000]
        count = len(np.unique((sample / max(self.reach, 1e-300)).round(2)))
        return self._replace(terms=STEP_FEATURES[: count - 1])

    def columns(self, use: Sequence[str] | None, habitat: Sequence[str]) -> tuple[str, ...]:
        """By default the habitat on arrival. Distance must be explained, unless the user chose the reach."""
        if use is None:
            return (*(NEXT + name for name in habitat), *self.terms)
        names = set(map(key, mentioned(use)))
        return (*use, *self.terms) if self.is_guessed and names.isdisjoint(STEP_FEATURES) else tuple(use)


def step_feature(name: str, lengths: Array) -> Array:
    if name == "log_step_length":
        return np.log(np.where(lengths > 0, lengths, 1.0))
    return 1.0 * (lengths == 0) if name == "stay" else lengths


def turn_feature(name: str, before: Array, after: Array) -> Array:
    """Between steps, as vectors along the last axis. A stay has no direction, so it counts as an average turn."""
    sizes = np.linalg.norm(before, axis=-1) * np.linalg.norm(after, axis=-1)
    cosines = np.clip((before * after).sum(axis=-1) / np.where(sizes > 0, sizes, 1.0), -1, 1)
    return np.arccos(cosines) if name == "turn_angle" else cosines


def refuse_idle_habitat(column: str) -> None:
    raise InputError(
        f"{column!r} belongs to the cell that a step leaves, so at discount 0 it changes no choice. "
        f"For the cell that it enters, use '{NEXT}{column}'."
    )


def refuse_turns(columns: Sequence[str]) -> None:
    for name in set(map(key, mentioned(columns))).intersection(TURN_FEATURES):
        raise InputError(f"{name!r} needs the step before, so give `history=1`.")
