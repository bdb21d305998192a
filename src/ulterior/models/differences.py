"""Second derivatives from differences of exact gradients, and from secant updates in between.

On a network a difference is one plain evaluation. That costs less than carrying a tangent through the elimination and
its reverse, and agrees with it to about six digits.
"""

from collections.abc import Callable, Iterable, Iterator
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


Probed: TypeAlias = tuple[Array, Parts]  # a point's gradient, and its likelihood's parts
Probe: TypeAlias = Callable[[Array], Probed | None]


class _Known(NamedTuple):
    point: Array
    weights: Array
    derivatives: Derivatives


def _is_near(known: _Known, point: Array, demos: Demonstrations) -> bool:
    """Whether a last step is too short to measure again for.

    At a million decisions it may change the errors in their fifth digit. Fewer are cheaper, and are held to more.
    """
    step = point - known.point
    gain = abs(step @ known.derivatives.information @ step)
    return bool(np.abs(step).max(initial=0) < 1e-4 and gain <= 1e-16 * demos.mass**2 / demos.mean_weight)


class Differences:
    """Rough information is updated from the call before. Exact information depends on no earlier call.

    Gradients that are `precise` bear so short a step that a difference to one side is exact enough.
    """

    def __init__(self, precise: bool) -> None:
        self._precise = precise
        self._last: _Known | None = None
        self._exact: _Known | None = None
        self._age = 0  # rough answers since the information was last measured

    def expect(self, information: Array) -> None:
        """Start from the information of a like function, whose gradients are not to be compared with this one's."""
        self._last = _Known(np.empty(0), np.empty(0), Derivatives(np.empty(0), information))
        self._age = 0

    def carried(self) -> "Differences":
        """For a function that is nearly the same."""
        other = Differences(self._precise)
        if self._last is not None:
            other.expect(self._last.derivatives.information)
        return other

    def at(self, probe: Probe, point: Array, here: Probed, demos: Demonstrations, exact: bool) -> Derivatives:
        self._age += 1
        gradient = here[0]
        if exact:
            known = self._exact
            if known is None or known.weights is not demos.weights or not _is_near(known, point, demos):
                known = self._exact = _Known(point, demos.weights, _measured(probe, point, here, demos, self._precise))
            derivatives = known.derivatives._replace(gradient=gradient)
        else:
            information = self._updated(point, gradient, demos)
            if information is None:
                information = _information(_columns(probe, point, here, demos.mass, _ROUGH), len(point))
                self._age = 0
            derivatives = Derivatives(gradient, information)
        self._last = _Known(point, demos.weights, derivatives)
        return derivatives

    def _updated(self, point: Array, gradient: Array, demos: Demonstrations) -> Array | None:
        """The last information, brought up to date; None if it is time to measure again."""
        if self._last is None:
            return None
        information = self._last.derivatives.information
        if demos.weights is not self._last.weights:
            return information if self._age <= 3 else None
        step = point - self._last.point
        change = self._last.derivatives.gradient - gradient
        agreement = change @ step / max(step @ information @ step, 1e-300)
        is_far = abs(change @ step) > demos.mean_weight  # Within a standard error, updates soon learn the rest.
        if is_far and not 0.7 < agreement < 1.4 and self._age > len(point) // 2:
            return None
        if not 1e-8 < agreement < 1e8:
            return information
        return information + _secant_update(information, step, change)


def _secant_update(information: Array, step: Array, change: Array) -> Array:
    """One of rank one keeps what earlier steps taught. BFGS stands in where that would change too much."""
    expected = information @ step
    miss = change - expected
    size = miss @ np.linalg.pinv(information, hermitian=True) @ miss
    if size > 0 and (size < 2 * miss @ step or size < -0.6 * miss @ step):
        return np.outer(miss, miss) / (miss @ step)
    return np.outer(change, change) / (change @ step) - np.outer(expected, expected) / (expected @ step)


class _Scheme(NamedTuple):
    steps: tuple[float, ...]  # each is tried where the one before is too long
    is_central: bool = False


_ROUGH = _Scheme((1e-6, -1e-6, 1e-9, -1e-9, 1e-12, -1e-12))
_FORWARD = _Scheme((2e-7, -2e-7, 1e-9, -1e-9, 1e-12, -1e-12))
_CENTRAL = _Scheme((2e-5, 5e-7, 1e-8, 1e-10, 1e-12), is_central=True)


class _Column(NamedTuple):
    """The two ends of one coordinate's difference."""

    ahead: Probed
    behind: Probed
    width: float

    @property
    def information(self) -> Array:
        return (self.behind[0] - self.ahead[0]) / self.width


def _columns(probe: Probe, point: Array, here: Probed, mass: float, scheme: _Scheme) -> Iterator[_Column]:
    for k, axis in enumerate(np.eye(len(point))):
        for step in scheme.steps:
            ahead = probe(point + step * axis)
            behind = ahead and probe(point - step * axis) if scheme.is_central else here
            if ahead is None or behind is None:
                continue
            column = _Column(ahead, behind, step * (1 + scheme.is_central))
            # Where the likelihood bends sharply, a step may not see it as a parabola.
            if abs(step) <= 1e-12 or step**2 * abs(column.information[k]) <= 1e-6 * mass:
                yield column
                break
        else:
            raise FitError(_EDGE)


def _information(columns: Iterable[_Column], size: int) -> Array:
    information = np.reshape([column.information for column in columns], (size, size))
    return (information + information.T) / 2


def _measured(probe: Probe, point: Array, here: Probed, demos: Demonstrations, precise: bool) -> Derivatives:
    size, counts = len(point), here[1].distinct_shares()[1]
    information, scores, slopes = (
        np.empty((size, size)),
        np.empty((len(demos.weights), size)),
        np.empty((size, len(counts))),
    )
    for k, column in enumerate(_columns(probe, point, here, demos.mass, _FORWARD if precise else _CENTRAL)):
        ahead, behind = column.ahead[1], column.behind[1]
        information[k] = column.information
        scores[:, k] = (ahead.by_episode - behind.by_episode) / column.width
        slopes[k] = (ahead.distinct_shares()[0] - behind.distinct_shares()[0]) / column.width
    return Derivatives(here[0], (information + information.T) / 2, scores, slopes * counts @ slopes.T)
