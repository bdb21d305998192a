"""Newton's method with safeguards, and the line search that every optimiser here shares.

An objective whose values come from an inner Newton iteration is first solved *jointly*: one inner step for
each outer one, and no line search, for as long as the Newton decrement keeps falling. After that, every step
is judged by the exact value, and shortened until that rises.
"""

from dataclasses import dataclass
from typing import Generic, NamedTuple

import numpy as np

from ..choice.base import Derivatives
from ..errors import FitError
from ..kernels.jit import Array
from ..models.objective import P, Surface
from ..options import Progress, quiet

_STEEP = 1e4  # curvature for each decision, beyond which a few extreme moves must be what bends the likelihood


class Step(NamedTuple):
    derivatives: Derivatives
    change: Array
    decrement: float  # twice what it should gain, in nats


@dataclass(frozen=True, eq=False)
class Optimum(Generic[P]):
    position: P
    step: Step  # the next one
    iterations: int
    converged: bool
    reason: str

    @property
    def point(self) -> Array:
        """Where the last step would lead, if that is small enough to trust."""
        return self.position.point + self.step.change if self.converged else self.position.point


def balance(information: Array, mass: float) -> Array:
    """Factors that bring the steepest coordinates down to the others' size, so that rounding spares those."""
    return 1 / np.sqrt(np.maximum(np.abs(np.diag(information)) / (100 * mass), 1))


def newton_step(derivatives: Derivatives, noise: float, mass: float) -> Step:
    """Uphill even where the curvature is wrong, and nowhere along a direction in which all is flat."""
    gradient, information = derivatives[:2]
    if not np.isfinite(information.sum() + gradient.sum()):
        raise FitError("The likelihood's derivatives overflow. Scale the features down.")
    factors, floor = balance(information, mass), noise * mass
    curvatures, axes = np.linalg.eigh(information * np.outer(factors, factors))
    slopes = axes.T @ (factors * gradient)
    slopes[(np.abs(curvatures) < floor) & (np.abs(slopes) < 10 * floor)] = 0
    lengths = slopes / np.maximum(np.abs(curvatures), floor)
    return Step(derivatives, factors * (axes @ lengths), float(slopes @ lengths))


def line_search(surface: Surface[P], start: P, change: Array, slope: float, rough: float = 0.0) -> tuple[P, float]:
    """The longest part of a step that gains a little of what its `slope` promises, and that part; 0 if none does.

    With a slope of −∞, any point whose values are finite will do.
    """
    for length in 0.5 ** np.arange(0, 45, 1.5):
        trial = surface.at(start.point + length * change, rough)
        if trial is not None and trial.value >= start.value + 1e-4 * length * slope - rounding(surface, start):
            return trial, length
    return start, 0.0


def rounding(surface: Surface[P], position: P) -> float:
    return 1e-11 * (abs(position.value) + surface.demos.mass)


class _Newton(Generic[P]):
    def __init__(self, surface: Surface[P], most: int, progress: Progress, loose: bool, taken: int) -> None:
        demos = surface.demos
        self.surface = surface
        self.most = most
        self.progress = progress
        self.loose = loose
        self.mass = demos.mass
        self.unit = demos.mean_weight
        # A large study stops within 0.003 of a standard error. A small one goes on, to tell a peak from a runaway.
        self.tolerance = self.unit * float(np.clip(1e-21 * (self.mass / self.unit) ** 3, 1e-15, 1e-5))
        self.iterations = taken
        self.rough = surface.roughest

    def _propose(self, position: P) -> Step:
        return newton_step(self.surface.derivatives(position, self.rough), self.surface.noise, self.mass)

    def _is_steep(self, step: Step) -> bool:
        return bool(np.diag(step.derivatives.information).max(initial=0) > _STEEP * self.mass)

    def _is_near(self, step: Step) -> bool:
        return self.loose and self.rough < 0.01 and step.decrement < 1e-2 * self.unit and not self._is_steep(step)

    def _begin(self, position: P, step: Step) -> Array:
        """Count a step, choose how roughly to work after it, and keep it within bounds."""
        self.iterations += 1
        self.progress(f"iteration {self.iterations}: about {step.decrement / 2:.2g} nats to gain")
        self.rough = min(self.surface.roughest, max(0.3 * (step.decrement / self.mass) ** 0.5, 1e-7))
        if self.surface.joint and step.decrement**2 < self.tolerance * self.mass:
            self.rough = 0.0
        reach = 10 * (1 + np.abs(position.point).max())
        return step.change * min(1.0, reach / np.abs(step.change).max())

    def race(self, start: Array) -> Optimum[P] | Array:
        """Take whole steps on rough values. It ends at a point to be judged from, unless a loose answer will do."""
        point, retreat, previous = start, start, np.inf
        while self.rough:
            position = self.surface.at(point, self.rough)
            try:
                step = None if position is None else self._propose(position)
            except FitError:
                return retreat
            if position is None or step is None or not step.decrement < previous or self._is_steep(step):
                return retreat
            if self._is_near(step):
                return Optimum(position, step, self.iterations, True, "the step was small")
            if step.decrement <= self.tolerance or self.iterations >= self.most:
                self.rough = 0.0
                return point
            retreat, previous = point, step.decrement
            point = point + self._begin(position, step)
        return point

    def _over_the_wall(self, start: P, reached: P) -> P:
        """Each Newton step only divides an extreme move's probability by e. Doubling gets past it at once."""
        for _ in range(60):
            further = self.surface.at(2 * reached.point - start.point)
            if further is None or further.value < reached.value:
                break
            reached = further
        return reached

    def climb(self, position: P) -> Optimum[P]:
        previous = np.inf
        while True:
            step = self._propose(position)
            exact = self.rough == 0
            if self._is_near(step):
                return Optimum(position, step, self.iterations, True, "the step was small")
            converged = step.decrement <= self.tolerance
            if converged or self.iterations >= self.most:
                if exact:
                    reason = "the gradient vanished" if converged else f"it reached the limit of {self.most} iterations"
                    return Optimum(position, step, self.iterations, converged, reason)
                self.rough = 0.0
                continue
            change = self._begin(position, step)
            reached, length = line_search(self.surface, position, change, float(step.derivatives.gradient @ change))
            if length == 1 and self._is_steep(step):
                reached = self._over_the_wall(position, reached)
            no_gain = reached.value <= position.value + rounding(self.surface, position)
            if no_gain and (length < 0.1 or step.decrement >= previous):
                if exact:
                    converged = step.decrement < 1e-5 * self.unit
                    reason = "the gain fell to rounding level" if converged else "no step raised the likelihood"
                    return Optimum(position, step, self.iterations, converged, reason)
                self.rough = 0.0
            position, previous = reached, step.decrement


def maximise(
    surface: Surface[P], start: Array, most: int, progress: Progress = quiet, loose: bool = False, taken: int = 0
) -> Optimum[P] | None:
    """None if the values are not finite at `start`.

    `loose` stops within a small part of a standard error. `taken` is the iterations that led to the start.
    """
    newton = _Newton(surface, most, progress, loose, taken)
    point = newton.race(start) if surface.joint else start
    if isinstance(point, Optimum):
        return point
    position = surface.at(point)
    if position is None and point is not start:
        position = surface.at(start)
    return None if position is None else newton.climb(position)
