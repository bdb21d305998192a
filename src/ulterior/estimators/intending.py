"""Switching intentions, by ascent of the likelihood that the forward-backward pass gives."""

from dataclasses import dataclass, replace

import numpy as np

from ..errors import InputError
from ..kernels.jit import Array
from ..models.crowd import Mixed
from ..models.intentions import Intentions
from ..models.model import Model
from ..models.switching import SwitchingObjective
from ..options import Progress
from ..worlds.base import Demonstrations
from ..worlds.tabular.demos import Demos
from .crowds import Pooled, ascend, by_gradients, concluded, repeated, require_room, scattered, with_effects
from .estimate import Estimate, Estimator

_SWITCHING = 0.05  # the chance at each step that a fit starts from


@dataclass(frozen=True)
class Switching(Estimator):
    """Of several `counts` of intentions, it keeps the one that predicts held-out episodes best."""

    alike: Estimator
    counts: tuple[int, ...]
    by_state: bool = False
    seed: int = 0
    most: int = 3000

    rule = "causal"

    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        if not isinstance(demos, Demos):
            raise InputError("`intentions` is for a tabular world whose reward takes no attributes.")
        if self.alike.rule != self.rule or demos.world.horizon is not None or model.choice.parameters:
            raise InputError(
                "`intentions` needs policies that hold at every step: `method='causal'`, a given discount, "
                "and no horizon."
            )
        require_room(demos, "intentions", max(self.counts), 64.0 * demos.lengths.sum())
        pooled = Pooled.fit("intentions", self.alike, model, demos, progress)
        places = len(demos.world.base.states) if self.by_state else 0
        return pooled.best_held_out(
            self.counts, lambda count, pooled: self._fit(Intentions(count, places), pooled, progress), self.seed
        )

    def _fit(self, population: Intentions, pooled: Pooled, progress: Progress) -> Estimate:
        single, count = pooled.single, population.count
        surface = SwitchingObjective(replace(single.model, population=population), single)
        chain = np.zeros(population.size)
        chain[count - 1 : count**2 - 1] = np.log(_SWITCHING / (count - 1))
        if population.places or not single.model.reward.is_named:
            best = by_gradients(surface, pooled, chain, surface.chain_curvature, self.seed, self.most, progress)
            estimate = with_effects(self.rule, surface, surface.in_order(best.position), best)
            if single.model.reward.is_named:
                return estimate.noting(
                    "There are no errors, since the rates of switching have an effect for each state."
                )
            return estimate
        rng = np.random.default_rng(self.seed)

        def attempt() -> tuple[Mixed, int]:
            start = np.append(scattered(pooled, count, rng), chain)
            position, iterations, *_ = ascend(
                surface, pooled, start, surface.chain_curvature, 1e-3, min(self.most, 300)
            )
            progress(f"{count} intentions: log-likelihood {position.log_likelihood:.8g}")
            return position, iterations

        best = repeated(attempt, count, single.demos)
        return concluded(self.rule, surface, surface.in_order(best.position), best, self.most, progress)
