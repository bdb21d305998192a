"""What the margin methods share: a reward in the units that their norms and certificates are in."""

from dataclasses import dataclass

import numpy as np

from ..choice.base import BEST, Contest, Response
from ..errors import InputError
from ..kernels.jit import Array
from ..models.model import Model
from ..rewards.base import Pullback, Reward
from ..worlds.base import Demonstrations
from .estimate import Diagnostics, Estimate, Estimator


class Scaled:
    """With `scaling`, a point holds each weight times its feature's standard deviation."""

    def __init__(self, reward: Reward, scaling: bool) -> None:
        self.reward = reward
        self.origin = reward.start
        self.scale = reward.scale if scaling else np.ones(len(self.origin))
        self.features = reward.features.values
        self.zero = np.zeros(len(self.origin))

    def values(self, point: Array) -> Array:
        return self.origin + point / self.scale

    def __call__(self, point: Array) -> tuple[Array, Pullback]:
        rewards, pullback = self.reward(self.values(point)[None])
        return rewards[0], lambda slope: pullback(slope[None])[0] / self.scale

    def totals(self, visits: Array) -> Array:
        """A linear reward's scaled feature totals."""
        return self.features @ visits / self.scale

    def compared(self, contest: Contest, visits: Array) -> list[Array]:
        """The expert's feature totals and those of some other visits, in the features' own units."""
        return [self.features @ contest.expert, self.features @ visits]

    def worst_cycles(self, response: Response, point: Array) -> tuple[Array, Array]:
        """The totals and divergences of the few cycles that gain the most."""
        used = np.unique(response.visits.indices)
        cycles = response.visits[:, used] @ self.features[:, used].T / self.scale
        worst = np.argsort(-(cycles @ point + response.divergence))[: 2 + len(point)]
        return cycles[worst], response.divergence[worst]


@dataclass(frozen=True, kw_only=True)
class MarginMethod(Estimator):
    name: str
    scaling: bool = True

    rule = BEST

    @property
    def method(self) -> str:
        return self.name

    def begin(self, model: Model, demos: Demonstrations, divergence: str | None) -> tuple[Scaled, Contest]:
        if not model.reward_size:
            raise InputError("There is no feature to weigh: each category in use has a single level.")
        if demos.uniform_log_likelihood() == 0:
            raise InputError("The demonstrations never had more than one option, so there is no choice to explain.")
        return Scaled(model.reward, self.scaling), demos.contest(divergence)

    def estimate(
        self, model: Model, values: Array, diagnostics: Diagnostics, totals: list[Array], policy: object = None
    ) -> Estimate:
        """`totals` are the expert's and the learner's, in the features' own units."""
        estimate = Estimate(self.method, model, values, diagnostics, policy=policy, totals=np.array(totals))
        if not model.reward.linear or np.abs(values * model.reward.scale).max() >= 1e-7:
            return estimate
        return estimate.noting(
            "The best weights are 0, which explain nothing: the demonstrations are too far from optimal for "
            "any margin. Use `method='causal'`, which allows for noise."
        )
