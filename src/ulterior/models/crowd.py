"""The objective of a model whose demonstrators differ, made of an ordinary one for each member."""

import copy
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..choice.base import Derivatives, Evaluation
from ..kernels.jit import Array
from ..worlds.base import Demonstrations
from .differences import Differences
from .model import Model
from .objective import Evaluated, Objective, Position, Surface
from .slopes import bends, slopes


@dataclass(frozen=True, eq=False)
class Mixed(Position):
    objectives: list[Objective]
    members: list[Evaluated]
    weights: Array
    by_episode: Array
    membership: Array  # members × episodes

    @cached_property
    def weighted(self) -> list[tuple[Objective, Evaluated]]:
        """Each member's objective and position, with the episodes weighted by how likely they are to be its own."""
        objectives = [
            objective.weighted(self.weights * (share + 1e-12))
            for objective, share in zip(self.objectives, self.membership, strict=True)
        ]
        return [(objective, objective.reweighed(at)) for objective, at in zip(objectives, self.members, strict=True)]

    def distinct_shares(self) -> tuple[Array, Array]:
        """No part of a person's likelihood stands alone."""
        return np.empty(0), np.empty(0)


def evaluated(objectives: Iterable[Objective], points: Array) -> list[Evaluated] | None:
    """Each member at its own point; None if the values are not finite for one of them."""
    members = []
    for objective, point in zip(objectives, points, strict=True):
        member = objective.at(point)
        if member is None:
            return None
        members.append(member)
    return members


def log_prior_of(members: Iterable[Evaluated]) -> float:
    return sum(member.value - member.log_likelihood for member in members)


class Crowd(Surface[Mixed]):
    """`single` is the objective of everybody alike. The model's values may bend as the point moves.

    So the jacobian is that at one point, which `about` sets.
    """

    roughest = 0.0

    def __init__(self, model: Model, single: Objective) -> None:
        self.model = model
        self.single = single
        self.demos = single.demos
        self.width = len(single.coordinates.free)
        self.noise = max(single.noise, 1e-9)
        self._differences = Differences(single.likelihood.is_precise)
        self._anchor: Array | None = None

    def about(self, point: Array) -> Self:
        other = copy.copy(self)
        other._anchor = point
        return other

    def on(self, demos: Demonstrations) -> Self:
        other = type(self)(self.model.arriving_in(demos.world), self.single.on(demos))
        other._anchor = self._anchor
        return other

    @property
    def jacobian(self) -> Array:
        assert self._anchor is not None
        return slopes(self.values, self._anchor)

    def unweighted(self) -> Objective:
        """For one member. An episode's weight for it is not known until all are evaluated, so at first it has none."""
        return self.single.on(self.demos.weighted(np.zeros_like(self.demos.weights)))

    def evaluations(self, position: Mixed) -> list[Evaluation]:
        return [member.evaluation for _, member in position.weighted]

    def by_episode(self, position: Mixed) -> Array:
        return position.by_episode

    def _probe(self, point: Array) -> tuple[Array, Mixed] | None:
        position = self.at(point)
        return None if position is None else (self.gradient(position), position)

    def by_differences(self, position: Mixed, rough: float) -> Derivatives:
        here = self.gradient(position), position
        found = self._differences.at(self._probe, position.point, here, self.demos, rough == 0)
        return found._replace(outer_product=None)


def scores_size(episodes: int, coordinates: int) -> float:
    """The bytes that the derivatives of a `Mixing` take, for each member."""
    return 32.0 * episodes * coordinates


class Mixing(Crowd):
    """Each person is one member throughout."""

    @abstractmethod
    def layout(self, point: Array) -> tuple[Array, Array]:
        """The members' points, and the logs of their shares."""

    @property
    @abstractmethod
    def curved(self) -> Array:
        """The coordinates on which the shares depend, or in which the members' points are not linear."""

    @abstractmethod
    def _pulls(self, point: Array, by_member: Array) -> Array:
        """From gradients by the members' points to one by the point, with any prior that is not the members' own."""

    def mixed(self, point: Array, objectives: list[Objective], members: list[Evaluated], log_prior: float) -> Mixed:
        weights, evaluations = self.demos.weights, [member.evaluation for member in members]
        by_episode, membership = self.model.infer(self.values(point), evaluations, self.demos)
        total = float(by_episode @ weights)
        return Mixed(point, total + log_prior, total, objectives, members, weights, by_episode, membership)

    def _mass(self, position: Mixed) -> Array:
        """Members × episodes. A person counts once, however many episodes they have."""
        return position.membership * (self.demos.weights / self.demos.design.panel)

    def _share_slopes(self, point: Array) -> Array:
        """Members × (episodes or 1) × the curved coordinates."""
        if not len(self.curved):
            return np.zeros((1, 1, 0))
        return slopes(lambda trial: self.layout(trial)[1], point, self.curved)

    def gradient(self, position: Mixed, rough: float = 0.0) -> Array:
        by_member = np.array([objective.gradient(at) for objective, at in position.weighted])
        return self._gradient(position.point, by_member, self._mass(position), self._share_slopes(position.point))

    def _gradient(self, point: Array, by_member: Array, mass: Array, share_slopes: Array) -> Array:
        gradient = self._pulls(point, by_member)
        gradient[self.curved] += (mass[..., None] * share_slopes).sum(axis=(0, 1))
        return gradient

    def derivatives(self, position: Mixed, rough: float = 0.0) -> Derivatives:
        """Louis's formula: not knowing the members costs the posterior variance of the complete data's scores."""
        point, design, mass = position.point, self.demos.design, self._mass(position)
        found = [objective.derivatives(at) for objective, at in position.weighted]
        gradients, informations = (
            np.array([own.gradient for own in found]),
            np.array([own.information for own in found]),
        )
        jacobians, share_slopes = slopes(lambda trial: self.layout(trial)[0], point), self._share_slopes(point)

        own_scores = design.pooled(np.hstack([np.asarray(own.scores) for own in found])).reshape(
            len(mass.T), len(found), -1
        )
        complete = own_scores.transpose(1, 0, 2) @ jacobians
        complete[..., self.curved] += share_slopes
        scores = np.einsum("me,mep->ep", position.membership, complete)
        spread = ((complete - scores) * np.sqrt(mass)[..., None]).reshape(-1, len(point))

        def expected(trial: Array) -> float:
            points, log_shares = self.layout(trial)
            return float(np.vdot(gradients, points) + (mass * log_shares).sum())

        information = (jacobians.mT @ informations @ jacobians).sum(axis=0) - bends(expected, point, self.curved)
        gradient = self._gradient(point, gradients, mass, share_slopes)
        return Derivatives(gradient, information - spread.T @ spread, (scores.T / design.panel).T)
