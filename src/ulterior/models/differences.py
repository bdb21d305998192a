"""Second derivatives from differences of exact gradients, and from BFGS updates in between.

On a network, a central difference is two plain evaluations. That costs less than carrying a tangent through the
elimination and its reverse, and agrees with it to about eight digits.
"""

from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from ..choice.base import Derivatives
from ..errors import FitError
from ..kernels.jit import Array
from ..worlds.base import Demonstrations

_EDGE = "The weights came to the very edge of those whose values are finite."


class Parts(Protocol):
    """Of a log-likelihood, as an `Evaluation` has them."""

    @property
    def by_episode(self) -> Array: ...

    def distinct_shares(self) -> tuple[Array, Array]: ...


Probe: TypeAlias = Callable[[Array], tuple[Array, Parts] | None]  # a point's gradient, and its likelihood's parts


class _Known(NamedTuple):
    point: Array
    weights: Array
    derivatives: Derivatives


class Differences:
    """Rough information is updated from the call before. Exact information depends on no earlier call."""

    def __init__(self) -> None:
        self._last: _Known | None = None
        self._exact: _Known | None = None
        self._age = 0  # rough answers since the information was last measured

    def carried(self) -> "Differences":
        """For a function that is nearly the same. Its gradients are not to be compared with this one's."""
        other = Differences()
        other._last = self._last and self._last._replace(weights=np.empty(0))
        return other

    def at(self, probe: Probe, point: Array, gradient: Array, demos: Demonstrations, exact: bool) -> Derivatives:
        self._age += 1
        if exact:
            known = self._exact
            # A last step this short changes the information by less than its own error.
            if known is None or known.weights is not demos.weights or np.abs(known.point - point).max(initial=0) > 1e-7:
                known = self._exact = _Known(point, demos.weights, _central(probe, point, gradient, demos))
            derivatives = known.derivatives._replace(gradient=gradient)
        else:
            information = self._updated(point, gradient, demos.weights)
            if information is None:
                information = _forward(probe, point, gradient, demos.mass)
                self._age = 0
            derivatives = Derivatives(gradient, information)
        self._last = _Known(point, demos.weights, derivatives)
        return derivatives

    def _updated(self, point: Array, gradient: Array, weights: Array) -> Array | None:
        """The last information, brought up to date; None if it is time to measure again."""
        if self._last is None:
            return None
        information = self._last.derivatives.information
        if weights is not self._last.weights:
            return information if self._age <= 3 else None
        step = point - self._last.point
        change = self._last.derivatives.gradient - gradient
        expected = information @ step
        agreement = change @ step / max(expected @ step, 1e-300)
        if agreement and not 0.7 < agreement < 1.4 and self._age > len(point) // 2:
            return None
        if not 1e-8 < agreement < 1e8:
            return information
        return (
            information + np.outer(change, change) / (change @ step) - np.outer(expected, expected) / (expected @ step)
        )


def _too_coarse(curvature: float, step: float, mass: float) -> bool:
    """Whether the likelihood bends so sharply that this step does not see it as a parabola."""
    return abs(step) > 1e-12 and step**2 * abs(curvature) > 1e-6 * mass


def _forward(probe: Probe, point: Array, gradient: Array, mass: float) -> Array:
    rows = []
    for k, axis in enumerate(np.eye(len(point))):
        for step in (1e-6, -1e-6, 1e-9, -1e-9, 1e-12, -1e-12):
            ahead = probe(point + step * axis)
            if ahead is not None and not _too_coarse((gradient - ahead[0])[k] / step, step, mass):
                break
        if ahead is None:
            raise FitError(_EDGE)
        rows.append((gradient - ahead[0]) / step)
    information = np.reshape(rows, (len(point), len(point)))
    return (information + information.T) / 2


def _central(probe: Probe, point: Array, gradient: Array, demos: Demonstrations) -> Derivatives:
    size = len(point)
    information = np.empty((size, size))
    scores = np.empty((len(demos.weights), size))
    by_share, counts = [], np.empty(0)
    for k, axis in enumerate(np.eye(size)):
        for step in (2e-5, 5e-7, 1e-8, 1e-10, 1e-12):
            ahead = probe(point + step * axis)
            behind = ahead and probe(point - step * axis)
            if ahead is None or behind is None:
                continue
            information[k] = (behind[0] - ahead[0]) / (2 * step)
            if not _too_coarse(information[k, k], step, demos.mass):
                break
        else:
            raise FitError(_EDGE)
        scores[:, k] = (ahead[1].by_episode - behind[1].by_episode) / (2 * step)
        shares, counts = ahead[1].distinct_shares()
        by_share.append((shares - behind[1].distinct_shares()[0]) / (2 * step))
    slopes = np.reshape(by_share, (size, len(counts)))
    return Derivatives(gradient, (information + information.T) / 2, scores, slopes * counts @ slopes.T)
