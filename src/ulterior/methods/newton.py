"""Newton's method with a safeguard. It knows nothing of worlds or rewards.

An objective whose values come from an inner Newton iteration is solved *jointly*: one inner step
for each outer one, and no line search, for as long as the Newton decrement keeps falling. When it
does not, every later step is judged by the exact value, and shortened until that rises.
"""

from typing import NamedTuple

import numpy as np

from ..errors import FitError
from ..interfaces import Objective, Progress
from ..kernels.jit import Array

ROUGHEST = 0.1


class Optimum(NamedTuple):
    parameters: Array
    value: float  # without the penalty
    information: Array  # likewise
    step: Array  # the next one
    decrement: float  # twice what that step should gain, in nats
    iterations: int
    converged: bool
    reason: str


def direction(gradient: Array, information: Array, floor: float) -> tuple[Array, float]:
    """The Newton step, uphill even where the curvature is wrong, and none where all is flat."""
    curvatures, axes = np.linalg.eigh(information)
    slopes = axes.T @ gradient
    slopes[(np.abs(curvatures) < floor) & (np.abs(slopes) < 10 * floor)] = 0
    lengths = slopes / np.maximum(np.abs(curvatures), floor)
    return axes @ lengths, float(slopes @ lengths)


def maximise(
    objective: Objective,
    start: Array,
    penalty: Array,
    mass: float,
    count: int,
    most: int,
    progress: Progress,
    loose: bool = False,
) -> Optimum:
    """Maximise value − ½ Σ penalty · θ², from a start where the value is finite.

    The objective sums `count` decisions whose weights total `mass`.
    """
    tolerance = mass / count * float(np.clip(1e-21 * count**3, 1e-15, 1e-6))

    def penalised(point: Array, rough: float = 0.0) -> float:
        return objective.value(point, rough) - penalty @ point**2 / 2

    judged, point, iterations, rough = not objective.joint, start, 0, ROUGHEST
    value, retreat, previous = penalised(point, 0.0 if judged else rough), start, np.inf
    while True:
        decrement = np.inf
        if np.isfinite(value):
            gradient, information = objective.derivatives(rough)
            step, decrement = direction(
                gradient - penalty * point, information + np.diag(penalty), objective.noise * mass
            )
        if not judged and not decrement < previous:
            judged, point = True, retreat
            if not np.isfinite(value := penalised(point)):
                value = penalised(point := start)
            continue
        if not np.isfinite(decrement):
            raise FitError("The likelihood cannot be computed at the start: its values are not finite.")
        if loose and rough < 0.01 and decrement < 1e-2 * mass / count:
            converged, reason, point = True, "the step was small", point + step
            break
        if decrement <= tolerance or iterations >= most:
            if rough == 0:
                converged = decrement <= tolerance
                reason = "the gradient vanished" if converged else f"it reached the limit of {most} iterations"
                break
            judged, rough, value = True, 0.0, value if judged else penalised(point)
            continue
        iterations += 1
        progress(f"iteration {iterations}: about {decrement / 2:.2g} nats to gain")
        step *= min(1.0, 10 * (1 + np.abs(point).max()) / np.abs(step).max())
        was_exact, rough = rough == 0, min(ROUGHEST, max(0.3 * (decrement / mass) ** 0.5, 1e-7))
        if objective.joint and decrement**2 < tolerance * mass:
            rough = 0.0
        if not judged:
            retreat, previous, point, judged = point, decrement, point + step, rough == 0
            value = penalised(point, rough)
            judged &= bool(np.isfinite(value))
            continue
        slope, noise = (gradient - penalty * point) @ step, 1e-11 * (abs(value) + mass)
        for length in 0.5 ** np.arange(0, 45, 1.5):
            if (trial := penalised(point + length * step)) >= value + 1e-4 * length * slope - noise:
                break
        else:
            length, trial = 0.0, penalised(point)
        stalled = trial <= value + noise and (length < 0.1 or decrement >= previous)
        point, value, previous = point + length * step, trial, decrement
        if stalled and was_exact:
            converged = decrement < 1e-5 * mass / count
            reason = "the gain fell to rounding level" if converged else "no step raised the likelihood"
            information = objective.derivatives()[1]
            break
        rough = 0.0 if stalled else rough
    return Optimum(point, value + penalty @ point**2 / 2, information, step, decrement, iterations, converged, reason)
