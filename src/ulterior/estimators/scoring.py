"""The likelihood of other demonstrations, under a reward that is already fitted."""

import numpy as np

from ..choice.base import DISCOUNT, Evaluation
from ..data.features import Features, Selection
from ..errors import FitError
from ..kernels.jit import Array
from ..models.model import Model
from ..models.objective import Objective
from ..rewards.base import GivenReward
from ..worlds.base import Demonstrations, Parameters
from .estimate import Estimate
from .newton import maximise


def evaluation(demos: Demonstrations, rule: str, reward: Array, known: Parameters) -> Evaluation:
    """A parameter that these episodes call for and that is not `known`, as with gaps, is fitted here."""
    choice = demos.choice(rule)
    given = GivenReward(demos.world, Features(demos.world, Selection(())), np.array(reward))
    objective = Objective(
        Model(given, choice, fixed={name: known[name] for name in choice.names if name in known}), demos
    )
    point = np.zeros(len(objective.coordinates.free))
    if len(point) and (optimum := maximise(objective, point, 50, loose=True)):
        point = optimum.point
    position = objective.weighted(np.zeros_like(demos.weights)).at(point)
    if position is None:
        raise FitError("The values are not finite for this reward.")
    return position.evaluation


def evaluations(estimate: Estimate, demos: Demonstrations, stride: int = 1) -> list[Evaluation]:
    """Under each member of the population, or under some that are spread among them."""
    model = estimate.model
    found = []
    for member in model.members(estimate.values)[0][::stride]:
        reward, known = model.acting(member)
        own = demos.under(known) if DISCOUNT.name in known else demos
        found.append(evaluation(own, model.choice.rule, reward, known))
    return found
