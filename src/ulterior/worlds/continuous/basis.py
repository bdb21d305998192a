"""Smooth functions of the state, in whose span values are sought."""

from typing import NamedTuple, Self

import numpy as np

from ...kernels.jit import Array, in_parallel, spans
from ...machine import require_memory

WAVES = 200
_DOUBLE = 5e7  # the most entries of a basis that are kept in double precision


class Basis(NamedTuple):
    """A constant, linear and square terms, and mixtures of random cosines.

    Its inputs are the continuous columns, and then indicators of the discrete ones' levels.
    """

    continuous: int  # how many of the inputs are
    limits: Array  # 2 × inputs: beyond the states that were logged, every function stays level
    centre: Array
    scale: Array
    waves: Array  # (inputs + 1) × waves: frequencies, and then phases
    mixing: Array  # waves × functions

    @classmethod
    def polynomial(cls, inputs: Array, continuous: int, weights: Array) -> Self:
        centre = np.average(inputs, axis=0, weights=weights)
        spread = np.sqrt(np.average((inputs - centre) ** 2, axis=0, weights=weights))
        scale = np.where((spread > 1e-12 * np.abs(centre)) & (np.arange(len(centre)) < continuous), spread, 1.0)
        limits = np.array([inputs.min(axis=0), inputs.max(axis=0)])
        return cls(continuous, limits, centre, scale, np.empty((len(centre) + 1, 0)), np.empty((0, 0)))

    def with_waves(self, sample: Array, frequencies: Array, count: int) -> Self:
        """With cosines whose `frequencies` have these spreads, mixed into as few functions as they span in a sample."""
        rng = np.random.default_rng(0)
        # Their wavelengths differ fourfold, since values bend sharply in some places and gently in others.
        drawn = rng.normal(size=(len(frequencies), count)) * frequencies[:, None] * np.geomspace(0.5, 2, count)
        wavy = self._replace(waves=np.vstack([drawn, rng.uniform(0, 2 * np.pi, count)]))
        cosines = wavy._cosines(self.standard(sample))
        variances, axes = np.linalg.eigh((cosines.T @ cosines).astype(float) / len(sample))
        return wavy._replace(mixing=axes[:, variances > 1e-4] / np.sqrt(count / 20))

    @property
    def plain(self) -> int:
        """How many functions come before the cosines."""
        return 1 + len(self.centre) + self.continuous

    @property
    def size(self) -> int:
        return self.plain + self.mixing.shape[1]

    def standard(self, inputs: Array) -> Array:
        return (inputs.clip(*self.limits) - self.centre) / self.scale

    def _cosines(self, standard: Array) -> Array:
        waves = self.waves.astype(np.float32)
        return np.cos(standard.astype(np.float32) @ waves[:-1] + waves[-1])

    def __call__(self, inputs: Array) -> Array:
        """Rows × functions."""
        dtype = np.dtype(float if len(inputs) * self.size < _DOUBLE else np.float32)
        require_memory(
            dtype.itemsize * len(inputs) * self.size, f"{len(inputs):,} logged states", "Use fewer episodes."
        )
        values, mixing = np.empty((len(inputs), self.size), dtype), self.mixing.astype(np.float32)

        def fill(span: tuple[int, int]) -> None:
            for start in range(*span, 2048):
                rows = slice(start, min(start + 2048, span[1]))
                standard = self.standard(inputs[rows])
                squares = (standard[:, : self.continuous] ** 2 - 1) / 2
                values[rows] = np.hstack(
                    [np.ones((len(standard), 1)), standard, squares, self._cosines(standard) @ mixing]
                )

        in_parallel(fill, spans(len(inputs), 8192))
        return values

    def ridge(self, penalty: float) -> Array:
        """By function. The constant has none, so that shifting every reward alike changes no choice."""
        ridge = np.full(self.size, penalty)
        ridge[0], ridge[1 : self.plain] = 1e-12, penalty / 10
        return ridge
