"""Weights that vary from person to person, and the nodes by which their distribution is integrated."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import log_ndtr, logsumexp, ndtri, ndtri_exp, softmax

from ..kernels.jit import Array
from .population import Population, Range

_REACH = 4.6, 6.0  # of the coarsest grid and of fine ones, in standard deviations
_NARROW = 0.05


class Limit(NamedTuple):
    """The values are finite where normal · parameters < bound. One random weight is cut off to stay there."""

    normal: Array
    bound: float
    weight: int  # among the random ones


def _line(spacing: float, reach: float, focus: float | None) -> tuple[Array, Array]:
    """Evenly spaced points, or ones that are even in z + asinh((z − focus) / 0.05); and the logs of their widths."""
    if focus is None:
        points = spacing * np.arange(-int(reach / spacing), int(reach / spacing) + 1)
        return points, np.zeros(len(points))
    fine = np.linspace(-reach, reach, 1000) - focus
    stretched = fine + np.arcsinh(fine / _NARROW)
    marks = spacing * np.arange(np.ceil(stretched[0] / spacing), stretched[-1] / spacing)
    offsets = np.interp(marks, stretched, fine)
    for _ in range(3):
        density = 1 + 1 / np.hypot(offsets, _NARROW)
        offsets -= (offsets + np.arcsinh(offsets / _NARROW) - marks) / density
    return focus + offsets, -np.log(density)


def sobol(dimensions: int, power: int) -> Array:
    """2 ** power standard normal points, in mirrored pairs."""
    from scipy.stats import qmc

    points = ndtri(qmc.Sobol(dimensions, rng=0).random_base2(power - 1))
    return np.vstack([points, -points])


@dataclass(frozen=True, eq=False)
class Random(Population):
    """The one context holds the means, and its own parameters are the standard deviations."""

    weights: tuple[str, ...]
    slots: Array  # of those, in the context
    is_lognormal: Array
    fineness: int = 0
    foci: tuple[float | None, ...] = ()  # by weight: a standard normal point about which the nodes crowd
    limit: Limit | None = None
    uncut: tuple[Array, Array] | None = None  # the context and the spreads before the limit, once they are fitted

    @property
    def ranges(self) -> dict[str, Range]:
        return {f"sd({name})": "spread" for name in self.weights}

    @property
    def is_grid(self) -> bool:
        return len(self.slots) <= 2

    @cached_property
    def nodes(self) -> tuple[Array, Array]:
        """Standard normal points, and the logs of their weights.

        On a long panel each person's likelihood is a narrow bump. An even grid resolves that far sooner than
        Gauss-Hermite's, most of whose nodes lie in the tails.
        """
        if not self.is_grid:
            points = sobol(len(self.slots), 7 + self.fineness)
            return points, np.zeros(len(points))
        # A finer grid also reaches further, since one person of extreme tastes can have their bump in a tail.
        reach = float(np.interp(self.fineness, (1, 7), _REACH))
        lines = [_line(1.5**-self.fineness, reach, focus) for focus in self.foci or [None] * len(self.slots)]
        points, log_widths = (
            np.stack(np.meshgrid(*parts, indexing="ij"), axis=-1).reshape(-1, len(lines))
            for parts in zip(*lines, strict=True)
        )
        squares = (points**2).sum(axis=1)
        return points[squares <= reach**2], (log_widths.sum(axis=1) - squares / 2)[squares <= reach**2]

    def _sigmas(self, means: Array, spreads: Array) -> Array:
        """Of the logarithms, for the lognormal weights."""
        ratios = np.divide(spreads, np.abs(means), out=np.zeros(len(means)), where=self.is_lognormal)
        return np.sign(ratios) * np.sqrt(np.log1p(ratios**2))

    def at(self, context: Array, spreads: Array, points: Array) -> tuple[Array, Array]:
        """The parameters at some standard normal points, and the log of the mass that the limit leaves at each."""
        if self.uncut is None:
            return self._cut(context, spreads, points)
        shaped, kept = self._cut(*self.uncut, points)
        means, sizes = self.moments(*self.uncut)
        members = np.tile(context, (len(points), 1))
        members[:, self.slots] += spreads * (shaped[:, self.slots] - means) / np.maximum(sizes, 1e-300)
        return members, kept

    def moments(self, context: Array, spreads: Array) -> tuple[Array, Array]:
        """The means and standard deviations that the limit leaves, from those before it."""
        members, kept = self._cut(context, spreads, self.nodes[0])
        weights, shares = members[:, self.slots], softmax(self.nodes[1] + kept)
        return shares @ weights, np.sqrt(shares @ (weights - shares @ weights) ** 2)

    def _cut(self, context: Array, spreads: Array, points: Array) -> tuple[Array, Array]:
        means, members = context[self.slots], np.tile(context, (len(points), 1))
        sigmas = self._sigmas(means, spreads)

        def weights(points: Array) -> Array:
            return np.where(self.is_lognormal, means * np.exp(sigmas * (points - sigmas / 2)), means + spreads * points)

        members[:, self.slots] = weights(points)
        if self.limit is None or not spreads[self.limit.weight]:
            return members, np.zeros(len(points))
        # The points are squeezed inside the limit, so that they move smoothly with it and never cross it.
        normal, bound, cut = self.limit
        slot, mean, sigma = self.slots[cut], means[cut], sigmas[cut]
        edge = members[:, slot] + (bound - members @ normal) / normal[slot]
        if self.is_lognormal[cut]:
            edge, side = (
                np.log(np.maximum(edge / mean, 1e-300)) / sigma + sigma / 2,
                np.sign(normal[slot] * mean * sigma),
            )
        else:
            edge, side = (edge - mean) / spreads[cut], np.sign(normal[slot] * spreads[cut])
        kept, squeezed = log_ndtr(np.maximum(side * edge, -30)), points.copy()
        squeezed[:, cut] = side * ndtri_exp(log_ndtr(points[:, cut]) + kept)
        members[:, self.slots] = weights(squeezed)
        return members, kept

    def members(self, contexts: Array, own: Array) -> tuple[Array, Array]:
        points, log_weights = self.nodes
        members, kept = self.at(contexts[0], own, points)
        log_weights = log_weights + kept
        return members, (log_weights - np.logaddexp.reduce(log_weights))[:, None]

    def removed(self, context: Array, spreads: Array) -> float:
        """The mass beyond the limit."""
        points, log_weights = self.nodes
        return float(-np.expm1(logsumexp(log_weights + self.at(context, spreads, points)[1]) - logsumexp(log_weights)))

    def findings(self, members: Array, membership: Array) -> dict[str, Array]:
        """Each weight's expectation and standard deviation, given the person's choices."""
        weights = members[:, self.slots].T
        means = weights @ membership
        spreads = np.sqrt(np.maximum(weights**2 @ membership - means**2, 0))
        return dict(zip((*self.weights, *self.ranges), (*means, *spreads), strict=True))
