"""The objective of a model with switching intentions."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag
from scipy.special import softmax

from ..choice.base import Derivatives
from ..choice.tabular import TabularEvaluation
from ..kernels import hidden
from ..kernels.jit import Array
from .crowd import Crowd, Mixed, evaluated, log_prior_of
from .intentions import Intentions, Smoothed
from .model import Model
from .objective import Evaluated, Objective

_SLIGHT = 0.01  # the precision of a prior on the chain's log-odds, which keeps one that is never used finite
_BY_PLACE = 1.0  # and on what each place adds


@dataclass(frozen=True, eq=False)
class Switched(Mixed):
    smoothed: Smoothed

    @cached_property
    def weighted(self) -> list[tuple[Objective, Evaluated]]:
        """With each decision weighted by how likely it is to be that intention's."""
        evaluations = [member.evaluation for member in self.members if isinstance(member.evaluation, TabularEvaluation)]
        likelihood, groups = evaluations[0].likelihood, evaluations[0].likelihood.groups
        counts = hidden.count_by_group(self.smoothed.beliefs, groups.of, likelihood.bounds, self.weights, groups.size)
        return [
            (objective, replace(member, evaluation=replace(evaluation, group_counts=own, weights=self.weights)))
            for objective, member, evaluation, own in zip(
                self.objectives, self.members, evaluations, counts, strict=True
            )
        ]


class SwitchingObjective(Crowd):
    """A point is each intention's, then the log-odds of each start and of each switch, and what each place adds."""

    roughest = 0.1

    def __init__(self, model: Model, single: Objective) -> None:
        super().__init__(model, single)
        assert isinstance(model.population, Intentions)
        self.population = population = model.population
        self.count = population.count
        self.objectives = [self.unweighted() for _ in range(self.count)]
        self.precision = np.where(np.arange(population.size) < len(population.ranges), _SLIGHT, _BY_PLACE)

    def split(self, point: Array) -> tuple[Array, Array]:
        """Intentions × coordinates, and the chain's."""
        intentions, chain = np.split(point, [self.count * self.width])
        return intentions.reshape(self.count, -1), chain

    def _own(self, chain: Array) -> Array:
        starts, switches, effects = np.split(chain, [self.count - 1, self.count**2 - 1])
        odds = np.zeros((self.count, self.count))
        odds[self.population.is_switch] = switches
        chances = softmax(odds, axis=1)[self.population.is_switch]
        return np.concatenate([softmax(np.append(0, starts))[1:], chances, effects.clip(-50, 50)])

    def values(self, point: Array) -> Array:
        intentions, chain = self.split(point)
        return np.concatenate([*map(self.single.values, intentions), self._own(chain)])

    @property
    def prior_information(self) -> Array:
        return block_diag(*[self.single.prior_information] * self.count, np.diag(self.precision))

    def at(self, point: Array, rough: float = 0.0) -> Switched | None:
        points, chain = self.split(point)
        members = evaluated(self.objectives, points)
        if members is None or np.abs(chain).max() > 30:
            return None
        smoothed = self.population.smooth(self._own(chain), [member.evaluation for member in members], self.demos)
        weights = self.demos.weights
        total = float(smoothed.by_episode @ weights)
        log_prior = log_prior_of(members) - self.precision @ chain**2 / 2
        parts = self.objectives, members, weights, smoothed.by_episode, smoothed.beliefs.T, smoothed
        return Switched(point, total + log_prior, total, *parts)

    def _expected(self, position: Mixed) -> tuple[Array, Array]:
        """How often episodes began in each intention, and switched by place, from and to."""
        assert isinstance(position, Switched)
        lengths = self.demos.lengths
        firsts = (np.cumsum(lengths) - lengths)[lengths > 0]
        return position.weights[lengths > 0] @ position.smoothed.beliefs[firsts], position.smoothed.switches

    def gradient(self, position: Mixed, rough: float = 0.0) -> Array:
        (began, switches), (_, own) = self._expected(position), self.split(position.point)
        first, rates = self.population.chain(self._own(own))
        by_place = (switches - switches.sum(axis=2, keepdims=True) * rates)[:, self.population.is_switch]
        by_chain = [(began - began.sum() * first)[1:], by_place.sum(axis=0), *by_place[: self.population.places]]
        by_member = [objective.gradient(member, rough) for objective, member in position.weighted]
        return np.concatenate([*by_member, np.concatenate(by_chain) - self.precision * own])

    def chain_curvature(self, position: Mixed) -> Array:
        """A guess at the diagonal, as if the intentions were seen."""
        began, switches = self._expected(position)
        by_place = switches[:, self.population.is_switch]
        return (
            np.concatenate([began[1:] / 2, by_place.sum(axis=0), *by_place[: self.population.places]]) + self.precision
        )

    def derivatives(self, position: Mixed, rough: float = 0.0) -> Derivatives:
        return self.by_differences(position, rough)

    def in_order(self, position: Mixed) -> Array:
        """The same point with the most used intention first."""
        order = np.argsort(-position.membership @ np.repeat(position.weights, self.demos.lengths), kind="stable")
        intentions, chain = self.split(position.point)
        starts, is_switch = np.append(0, chain[: self.count - 1])[order], self.population.is_switch
        odds = np.zeros((1 + self.population.places, self.count, self.count))
        odds[:, is_switch] = chain[self.count - 1 :].reshape(len(odds), -1)
        return np.concatenate([*intentions[order], starts[1:] - starts[0], *odds[:, order][:, :, order][:, is_switch]])
