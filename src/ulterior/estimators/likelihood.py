"""Maximum likelihood by Newton's method, for a reward with a few parameters."""

from dataclasses import dataclass

from ..kernels.jit import Array
from ..models.model import Model
from ..models.objective import Evaluated, Objective
from ..options import Progress
from ..worlds.base import Demonstrations
from .estimate import Estimate, Estimator
from .inference import conclude
from .newton import Optimum
from .peaks import climb, highest


@dataclass(frozen=True)
class MaximumLikelihood(Estimator):
    rule: str
    most: int = 100

    def optimum(self, objective: Objective, progress: Progress, start: Array | None = None) -> Optimum[Evaluated]:
        if start is not None:  # A like fit has done the search.
            return climb(objective, self.most, progress, objective.coordinates.point(start))
        return highest(objective, climb(objective, self.most, progress), self.most, progress)

    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        objective = Objective(model, demos)
        return conclude(self.rule, objective, self.optimum(objective, progress, start))
