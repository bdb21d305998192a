"""A model's log-likelihood plus its log prior, as a function of a point in working coordinates."""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Generic, Self, TypeVar

import numpy as np

from ..choice.base import DISCOUNT, Derivatives, Evaluation, Expansion
from ..kernels.jit import Array
from ..rewards.base import Pullback
from ..worlds.base import Demonstrations
from .coordinates import Coordinates
from .differences import Differences
from .model import Model, Prior


@dataclass(frozen=True, eq=False)
class Position:
    """A point, and what the objective is there."""

    point: Array
    value: float  # with the prior
    log_likelihood: float


P = TypeVar("P", bound=Position)


class Surface(ABC, Generic[P]):
    """What optimisers climb. Gradients and information include the prior's.

    `rough` is how inexact an answer may be, from 0 (exact) to about 0.1, which saves time far from the optimum.
    """

    model: Model
    demos: Demonstrations
    joint = False  # whether its own iteration advances jointly with the optimiser's, so that rough values mislead
    roughest = 0.1  # how rough its derivatives can be
    noise = 1e-8  # the error of the exact information, for each decision
    has_extremes = False  # whether a few extreme moves may make it plunge on one side of the optimum

    @abstractmethod
    def at(self, point: Array, rough: float = 0.0) -> P | None:
        """None where the values are not finite."""

    @abstractmethod
    def derivatives(self, position: P, rough: float = 0.0) -> Derivatives: ...

    def gradient(self, position: P, rough: float = 0.0) -> Array:
        return self.derivatives(position).gradient

    @abstractmethod
    def values(self, point: Array) -> Array:
        """The model's whole vector."""

    @abstractmethod
    def evaluations(self, position: P) -> list[Evaluation]:
        """Each context's, weighted by the episodes that belong to it."""

    @abstractmethod
    def by_episode(self, position: P) -> Array:
        """Each one's log-likelihood."""

    @abstractmethod
    def on(self, demos: Demonstrations) -> Self:
        """In the same coordinates, for other demonstrations."""

    @property
    @abstractmethod
    def jacobian(self) -> Array:
        """The model's vector × coordinates."""

    @property
    @abstractmethod
    def prior_information(self) -> Array: ...


@dataclass(frozen=True, eq=False)
class Evaluated(Position):
    evaluation: Evaluation
    pullback: Pullback | None  # the reward's, unless an expansion does that work


class Objective(Surface[Evaluated]):
    """For one context. `steady` is a slight ridge on the weights, which keeps undetermined ones from drifting."""

    offset: Array | float = 0.0  # added to the reward of each move, where there is no expansion

    def __init__(
        self, model: Model, demos: Demonstrations, coordinates: Coordinates | None = None, steady: float = 0.0
    ) -> None:
        self.model = model
        self.demos = demos
        self.coordinates = coordinates or Coordinates.of(model, demos)
        self.has_extremes = self.coordinates.has_extremes
        self.steady = steady
        self.likelihood = demos.likelihood(model.choice)
        self._expansion = self._expand()
        self._differences = Differences(self.likelihood.is_precise)
        self._centre = np.append(model.reward.centre, np.zeros(len(model.choice.parameters)))
        self._take_prior()
        if self._expansion is not None:
            self.joint = self._expansion.joint
            self.noise = 1e-11
        elif DISCOUNT.name in model.choice.names:
            self.noise = 1e-7

    def _expand(self) -> Expansion | None:
        coordinates, reward = self.coordinates, self.model.reward
        if not reward.linear or self.model.choice.parameters:
            return None
        features = reward.features.values
        offset = coordinates.origin @ features if coordinates.origin.any() else 0.0
        if coordinates.stretch is not None:  # Nearly collinear features are mixed into better directions.
            return self.likelihood.expansion(coordinates.jacobian.T @ features, np.ones(len(coordinates.free)), offset)
        directions = features[coordinates.free] if self.model.fixed else features
        return self.likelihood.expansion(directions, coordinates.scale, offset)

    def _take_prior(self) -> None:
        model, free = self.model, self.coordinates.free
        rule = np.zeros(len(model.choice.parameters))
        self._precision = np.zeros(model.width)
        self._precision[free] = np.append(model.prior.precision(model.reward), rule)[free]
        self._steadiness = self.steady * (np.arange(len(free)) < self.coordinates.weights)

    def weighted(self, weights: Array) -> Self:
        """For other frequencies of the same episodes. The two share their warm starts."""
        other = copy.copy(self)
        other.demos = self.demos.weighted(weights)
        return other

    def with_prior(self, prior: Prior, effects_about: Array | None = None) -> Self:
        """The parameters that have no name may be pulled towards those of some values."""
        other = copy.copy(self)
        if effects_about is not None:
            other._centre = effects_about.copy()
            other._centre[self.model.named.positions] = 0
        other.model = replace(self.model, prior=prior)
        other._take_prior()
        return other

    def on(self, demos: Demonstrations) -> Self:
        other = type(self)(self.model.arriving_in(demos.world), demos, self.coordinates, self.steady)
        other._centre = self._centre
        return other

    @property
    def is_expanded(self) -> bool:
        """Whether its second derivatives are exact, and cheap."""
        return self._expansion is not None

    def expect(self, information: Array) -> None:
        """Take a guess at the information, in place of measuring it at the start."""
        self._differences.expect(information)

    def is_in_range(self, point: Array) -> bool:
        shares = [parameter.is_share for parameter in self.model.choice.parameters]
        return not any(shares) or bool((np.abs(self.values(point)[self.model.reward_size :][shares] - 0.5) < 0.5).all())

    def values(self, point: Array) -> Array:
        return self.coordinates.values(point)

    @property
    def jacobian(self) -> Array:
        return self.coordinates.jacobian

    @property
    def prior_information(self) -> Array:
        return self.jacobian.T * self._precision @ self.jacobian + np.diag(self._steadiness)

    @property
    def precision(self) -> Array:
        """The diagonal of that, where nothing is stretched."""
        return self._precision[self.coordinates.free] / self.coordinates.scale**2 + self._steadiness

    def penalty(self, point: Array, values: Array | None = None) -> float:
        values = self.values(point) if values is None else values
        return float(self._precision @ (values - self._centre) ** 2 + self._steadiness @ point**2) / 2

    def prior_gradient(self, point: Array) -> Array:
        by_value = self._precision * (self.values(point) - self._centre)
        return -self.coordinates.pullback(by_value) - self._steadiness * point

    def at(self, point: Array, rough: float = 0.0) -> Evaluated | None:
        values, weights = self.values(point), self.demos.weights
        pullback = None
        if self._expansion is not None:
            evaluation = self._expansion.evaluate(point, weights, rough)
        else:
            size = self.model.reward_size
            rewards, pullback = self.model.reward(values[None, :size])
            evaluation = self.likelihood.evaluate(rewards[0] + self.offset, values[size:], weights, rough)
        if evaluation is None or not np.isfinite(evaluation.total):
            return None
        return Evaluated(point, evaluation.total - self.penalty(point, values), evaluation.total, evaluation, pullback)

    def reweighed(self, position: Evaluated) -> Evaluated:
        """A position that was evaluated under other weights, under these."""
        evaluation = position.evaluation.reweighted(self.demos.weights)
        value = position.value - position.log_likelihood + evaluation.total
        return Evaluated(position.point, value, evaluation.total, evaluation, position.pullback)

    def evaluations(self, position: Evaluated) -> list[Evaluation]:
        return [position.evaluation]

    def by_episode(self, position: Evaluated) -> Array:
        return position.evaluation.by_episode

    def _likelihood_gradient(self, position: Evaluated, rough: float = 0.0) -> Array:
        if self._expansion is not None:
            return self._expansion.gradient(position.evaluation, rough)
        assert position.pullback is not None
        slope = position.evaluation.pullback(rough=rough)
        return self.coordinates.pullback(np.append(position.pullback(slope.by_reward[None]), slope.by_parameter))

    def gradient(self, position: Evaluated, rough: float = 0.0) -> Array:
        return self._likelihood_gradient(position, rough) + self.prior_gradient(position.point)

    def _probe(self, point: Array) -> tuple[Array, Evaluation] | None:
        position = self.at(point)
        return None if position is None else (self._likelihood_gradient(position), position.evaluation)

    def derivatives(self, position: Evaluated, rough: float = 0.0) -> Derivatives:
        point = position.point
        if self._expansion is not None:
            found = self._expansion.derivatives(point, position.evaluation, rough)
        else:
            gradient = self._likelihood_gradient(position)
            found = self._differences.at(self._probe, point, (gradient, position.evaluation), self.demos, rough == 0)
        prior = self.prior_information
        return Derivatives(
            found.gradient + self.prior_gradient(point),
            found.information + prior,
            found.scores,
            None if found.outer_product is None else found.outer_product + prior,
            found.drift,
        )
