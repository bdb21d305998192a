"""L-BFGS, for parameters that are too many for a Hessian."""

from collections import deque
from typing import Generic, NamedTuple

import numpy as np

from ..errors import FitError
from ..kernels.jit import Array
from ..models.objective import P, Surface
from .newton import line_search


class _Lesson(NamedTuple):
    """One step, and how it lowered the gradient."""

    moved: Array
    change: Array
    product: float


class Climb(NamedTuple, Generic[P]):
    position: P
    iterations: int
    converged: bool


def _direction(gradient: Array, lessons: deque[_Lesson], curvature: Array) -> Array:
    step, shares = gradient.copy(), []
    for lesson in reversed(lessons):
        shares.append(lesson.moved @ step / lesson.product)
        step -= shares[-1] * lesson.change
    step /= curvature
    if lessons:
        latest = lessons[-1]
        step *= latest.product / (latest.change @ (latest.change / curvature))
    for lesson, share in zip(lessons, reversed(shares), strict=True):
        step += (share - lesson.change @ step / lesson.product) * lesson.moved
    return step


def lbfgs(objective: Surface[P], point: Array, curvature: Array, tolerance: float, most: int) -> Climb[P]:
    """From a diagonal guess at the `curvature`. Unlike SciPy's, it steps back from infinite values."""
    position = objective.at(point) or objective.at(1.5 * point)
    if position is None:
        raise FitError("The values are not finite where the fit starts.")
    gradient = objective.gradient(position)
    lessons: deque[_Lesson] = deque(maxlen=20)
    slopes = deque([np.inf], maxlen=5)
    for iteration in range(most):
        step = _direction(gradient, lessons, curvature)
        slopes.append(float(gradient @ step))
        if max(slopes) < tolerance:
            return Climb(position, iteration, True)
        step *= min(1.0, 5 / max(np.abs(step).max(), 1e-300))
        position, length = line_search(objective, position, step, float(gradient @ step))
        if not length:
            return Climb(position, iteration, slopes[-1] < 100 * tolerance)
        before, gradient = gradient, objective.gradient(position)
        product = length * step @ (before - gradient)
        if product > 0:
            lessons.append(_Lesson(length * step, before - gradient, product))
    return Climb(position, most, False)
