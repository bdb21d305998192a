"""Fitting to comparisons, which may well agree with some reward perfectly."""

from dataclasses import dataclass, replace

from ..kernels.jit import Array
from ..models.model import Model, Prior
from ..options import Progress
from ..worlds.base import Demonstrations
from .estimate import Estimate, Estimator, Uncertainty
from .inference import NO_MAXIMUM
from .posterior import WEIGHT_SPREAD


@dataclass(frozen=True)
class Ranking(Estimator):
    """A faultless ranking has no likeliest reward, since a larger one is always likelier. It still has a direction."""

    plain: Estimator

    @property
    def rule(self) -> str:  # type: ignore[override]
        return self.plain.rule

    @property
    def method(self) -> str:
        return "preferences"

    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        estimate = self.plain(model, demos, progress, start)
        if estimate.diagnostics.reason == NO_MAXIMUM:
            estimate = self.plain(replace(model, prior=Prior(ridge=WEIGHT_SPREAD**-2)), demos, progress)
            estimate = replace(estimate, uncertainty=Uncertainty()).noting(
                "Some reward orders the episodes without fault, so only a weak prior bounds the weights' size, and "
                "they have no errors. `posterior` shows all the rewards that fit."
            )
        return replace(estimate, method=self.method)
