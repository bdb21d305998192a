"""Intervals and tests for expressions in a model's parameters."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, fdtrc

from ..data.expressions import parse
from ..data.features import position
from ..errors import InputError, listing
from ..kernels.jit import Array
from ..models.model import Named
from .intervals import Interval, Spread, Test

_EQUALS = re.compile(r"`[^`]*`|(?<![<>!=])(==?)")


class _Values(NamedTuple):
    """Parameters × points, as an expression reads them."""

    names: tuple[str, ...]
    points: Array
    strict: bool = True

    def known(self) -> Sequence[str]:
        return self.names

    def value(self, name: str) -> Array | None:
        return None if name[:1] == "[" else self.points[position(name, self.names)]


def evaluated(text: str, names: tuple[str, ...], points: Array) -> Array:
    """An expression, or a name however awkward, at parameters × points."""
    value = points[names.index(text)] if text in names else parse(text)(_Values(names, points))
    if not isinstance(value, np.ndarray):
        raise InputError(f"{text!r} is text, not a number.")
    return np.broadcast_to(value, points.shape[1])


class Contrasts(NamedTuple):
    named: Named
    values: Array
    spread: Spread

    def _quoted(self, text: str) -> str:
        return f"`{text.strip()}`" if text.strip() in self.named.names else text

    def _at(self, text: str, points: Array) -> Array:
        return evaluated(text, self.named.names, points)

    def _linearised(self, texts: Sequence[str]) -> tuple[Array, Array]:
        """The expressions' values, and their covariance to first order."""
        names = self.named.names
        mentioned = {position(name, names) for text in texts for name in parse(text).names}
        used = [i for i in sorted(mentioned) if not self.named.is_fixed[i]]
        covariance = self.spread.covariance[np.ix_(used, used)]
        errors = np.sqrt(np.diag(covariance))
        if not (errors > 0).all():
            raise InputError(f"This fit has no error for {listing(np.array(names)[used][~(errors > 0)])}.")
        steps = 1e-4 * np.eye(len(names))[:, used] * errors
        points = self.values[:, None] + np.hstack([np.zeros((len(names), 1)), steps, -steps])
        found = np.array([self._at(text, points) for text in texts])
        if not np.isfinite(found).all():
            raise InputError(f"{texts[int(np.isfinite(found).all(axis=1).argmin())]!r} is not finite at the estimates.")
        slopes = np.subtract(*np.split(found[:, 1:], 2, axis=1)) / (2e-4 * errors)
        return found[:, 0], slopes @ covariance @ slopes.T

    def interval(self, text: str) -> Interval:
        text = self._quoted(text)
        value, variance = (part.item() for part in self._linearised([text]))
        if self.spread.draws is not None:
            return Interval(value, *self.spread.percentiles(self._at(text, self.spread.draws.T)).tolist())
        margin = self.spread.quantile * variance**0.5
        return Interval(value, value - margin, value + margin)

    def _difference(self, equation: str) -> str:
        if equation in self.named.names:
            return f"`{equation}`"
        signs = [sign for sign in _EQUALS.finditer(equation) if sign[1]]
        if not signs:
            return equation
        return f"({self._quoted(equation[: signs[-1].start()])}) - ({self._quoted(equation[signs[-1].end() :])})"

    def wald(self, equations: Sequence[str]) -> Test:
        if not equations:
            raise InputError("Give a hypothesis, such as 'a = b'.")
        values, covariance = self._linearised(list(map(self._difference, equations)))
        errors, count, spread = np.sqrt(np.diag(covariance)), len(values), self.spread
        if not errors.all() or np.linalg.eigvalsh(covariance / np.outer(errors, errors))[0] < 1e-9:
            raise InputError("One of these restrictions follows from the others, or restricts nothing that was fitted.")
        statistic = float(values @ np.linalg.solve(covariance, values))
        if np.isinf(spread.freedom):
            return Test(f"Wald, {count} df", statistic, float(chdtrc(count, statistic)))
        # Hotelling's, since the covariance is itself estimated from the episodes.
        rest = spread.freedom - count + 1
        ratio = statistic / spread.inflation**2 * rest / (count * spread.freedom)
        return Test(f"Wald, {count} df", statistic, float(fdtrc(count, rest, ratio)))
