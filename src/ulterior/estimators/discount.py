"""Estimating the discount: its profile likelihood finds the peak and the interval, and the errors are then joint."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import polars as pl

from ..choice.base import DISCOUNT, Choice
from ..errors import FitError
from ..kernels.jit import Array
from ..models.coordinates import Coordinates
from ..models.model import Model
from ..models.objective import Evaluated, Objective
from ..options import Progress
from ..worlds.base import Demonstrations
from .estimate import Estimate, Estimator
from .inference import conclude
from .newton import Optimum, Step
from .peaks import climb, highest

_GRID = (0.0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999, 0.9999)
_DROP = 1.920729  # half the 95% point of χ² with one degree of freedom


class _Peak(NamedTuple):
    value: float
    point: Array


class _Profile:
    """The highest value under each discount. Each fit starts from the nearest one so far."""

    def __init__(self, model: Model, demos: Demonstrations, progress: Progress) -> None:
        self.model = replace(model, choice=Choice(model.choice.rule))
        self.demos = demos
        self.progress = progress
        self.coordinates = Coordinates.of(self.model, demos)
        self.peaks: dict[float, _Peak] = {}
        self.iterations = 0  # of all those fits

    def objective(self, discount: float) -> Objective:
        return Objective(self.model, self.demos.under({DISCOUNT.name: discount}), self.coordinates)

    def __call__(self, discount: float) -> float:
        discount = float(discount)
        if discount not in self.peaks:
            self.progress(f"discount {discount:.5g}")
            nearest = min(self.peaks, key=lambda known: abs(known - discount), default=None)
            start = None if nearest is None else self.peaks[nearest].point
            ran_off = start is not None and np.abs(start).max(initial=0) > 20
            objective = self.objective(discount)
            # The grid only has to find the peak, so the last Newton step there is taken on trust.
            is_loose = discount in _GRID
            optimum = climb(objective, 100, start=None if ran_off else start, loose=is_loose)
            self.iterations += optimum.iterations
            stepped = objective.at(optimum.point) if is_loose else None
            position = stepped or optimum.position
            self.peaks[discount] = _Peak(position.value, position.point)
        return self.peaks[discount].value

    def best(self) -> float:
        from scipy.optimize import minimize_scalar

        peak = int(np.argmax([self(discount) for discount in _GRID]))
        low, high = _GRID[max(peak - 1, 0)], _GRID[min(peak + 1, len(_GRID) - 1)]
        minimize_scalar(lambda discount: -self(discount), bounds=(low, high), options={"xatol": 1e-4 * (1 - low)})
        return max(self.peaks, key=self)

    def interval(self, level: float) -> tuple[float, float]:
        """From the lowest discount at this level to the highest."""
        from scipy.optimize import brentq

        tried = sorted(self.peaks)
        inside = [i for i, discount in enumerate(tried) if self(discount) >= level]

        def edge(inner: int, outer: int) -> float:
            if not 0 <= outer < len(tried):
                return tried[inner]
            ends = tried[inner], tried[outer]
            return float(brentq(lambda discount: self(discount) - level, *ends, xtol=2e-3 * np.ptp(ends)))

        return edge(inside[0], inside[0] - 1), edge(inside[-1], inside[-1] + 1)


@dataclass(frozen=True)
class ProfileLikelihood(Estimator):
    rule: str
    most: int = 100

    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        profile = _Profile(model, demos, progress)
        best = profile.best()
        low, high = profile.interval(profile(best) - _DROP)
        at_best = profile.objective(best)
        given = highest(at_best, climb(at_best, self.most, progress, profile.peaks[best].point), self.most, progress)

        # With the discount among the coordinates, and at their origin.
        model = replace(model, choice=Choice(self.rule, (DISCOUNT._replace(start=best),)))
        joint = Objective(model, demos.under({DISCOUNT.name: best}))
        estimate = conclude(self.rule, joint, _joint_optimum(joint, given))

        if high - low > 0.5:
            note = f"The data cannot tell the discount: anything from {low:.3g} to {high:.4g} fits. Give `discount`."
            estimate = estimate.diagnosed(notes=(note, *estimate.diagnostics.notes))
        elif best > 0.9995 or best < 1e-3:
            estimate = estimate.noting(f"The best discount lies at the edge of the range tried, 0 to {_GRID[-1]}.")
        tried = sorted(profile.peaks)
        rounds = pl.DataFrame({"discount": tried, "log_likelihood": list(map(profile, tried))})
        uncertainty = replace(estimate.uncertainty, profiles={DISCOUNT.name: (low, high)})
        iterations = profile.iterations + given.iterations
        return replace(estimate.diagnosed(rounds=rounds, iterations=iterations), uncertainty=uncertainty)


def _joint_optimum(joint: Objective, given: Optimum[Evaluated]) -> Optimum[Evaluated]:
    """The optimum under the best discount, with the derivatives by the discount too."""
    position = joint.at(np.append(given.position.point, 0.0))
    if position is None:
        raise FitError("The values are not finite at the best discount.")
    derivatives = joint.derivatives(position)
    if np.linalg.eigvalsh(derivatives.information)[0] < -10 * joint.noise * joint.demos.mass:
        # At the edge of its range the likelihood may still be rising and bend upward. The scores still measure it.
        assert derivatives.outer_product is not None
        derivatives = derivatives._replace(information=derivatives.outer_product)
    step = Step(derivatives, np.append(given.step.change, 0.0), given.step.decrement)
    return Optimum(position, step, given.iterations, given.converged, given.reason)
