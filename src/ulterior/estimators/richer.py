"""What the estimators of tabular and neural rewards share: a linear start, and a note on a perfect fit."""

from dataclasses import dataclass

import numpy as np

from ..errors import listing
from ..kernels.jit import Array
from ..models.model import Model
from ..models.objective import Objective
from ..options import Progress
from ..worlds.base import Demonstrations
from .estimate import Estimate
from .peaks import climb


@dataclass(frozen=True)
class LinearStart:
    """The linear part of a richer reward, fitted alone. It is only a start, and a slight ridge keeps it finite."""

    values: Array  # the richer model's
    curvature: Array  # along each free parameter that has a name
    tally: Array  # by move
    notes: tuple[str, ...]

    @classmethod
    def fit(cls, model: Model, demos: Demonstrations, progress: Progress) -> "LinearStart":
        objective = Objective(model.linear_part, demos, steady=1e-2)
        optimum = climb(objective, 100, progress, loose=True)
        information = optimum.step.derivatives.information
        values = model.start
        values[model.named.positions] = objective.values(optimum.point)
        coordinates = objective.coordinates
        variances = np.diag(np.linalg.pinv(information))[: coordinates.weights]
        vague = [model.reward.names[slot] for slot in coordinates.free[: coordinates.weights][np.abs(variances) > 4]]
        note = f"The data hardly determine the weights of {listing(vague)}, which may stand for 'never' or for nothing."
        tally = optimum.position.evaluation.tally().by_move(demos.world.moves)
        return cls(values, np.abs(np.diag(information)), tally, (note,) if vague else ())


def noting_perfection(estimate: Estimate, demos: Demonstrations) -> Estimate:
    assert estimate.workings is not None
    if abs(estimate.workings.position.log_likelihood) >= -1e-3 * (demos.uniform_log_likelihood() or 0.0):
        return estimate
    return estimate.noting("The choices are predicted perfectly, so the data do not bound the reward's size.")
