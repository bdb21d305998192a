"""The objective of a model with several kinds, made of one objective for each."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import block_diag

from ..choice.base import Derivatives, Evaluation
from ..kernels.jit import Array
from ..worlds.base import Demonstrations
from .coordinates import Coordinates
from .model import Model
from .objective import Evaluated, Objective, Position, Surface


@dataclass(frozen=True, eq=False)
class Mixed(Position):
    objectives: list[Objective]
    kinds: list[Evaluated]
    weights: Array
    membership: Array  # kinds × episodes

    @cached_property
    def weighted(self) -> list[tuple[Objective, Evaluated]]:
        """Each kind's objective and position, with the episodes weighted by how likely they are to be its own."""
        objectives = [
            objective.weighted(self.weights * (share + 1e-12))
            for objective, share in zip(self.objectives, self.membership, strict=True)
        ]
        return [(objective, objective.reweighed(kind)) for objective, kind in zip(objectives, self.kinds, strict=True)]


class MixtureObjective(Surface[Mixed]):
    """A point is each kind's, then the shares of all kinds but the first, less 1 / kinds."""

    roughest = 0.0

    def __init__(self, model: Model, demos: Demonstrations, coordinates: Coordinates) -> None:
        self.model = model
        self.demos = demos
        self.coordinates = coordinates
        self.count = model.population.contexts
        self.width = len(coordinates.free)
        # An episode's weight for a kind is not known until all kinds are evaluated, so at first it has none.
        unweighted = demos.weighted(np.zeros_like(demos.weights))
        self.objectives = [Objective(model.single, unweighted, coordinates) for _ in range(self.count)]
        self.noise = self.objectives[0].noise

    def on(self, demos: Demonstrations) -> Self:
        return type(self)(self.model.arriving_in(demos.world), demos, self.coordinates)

    def point(self, kinds: list[Array], shares: Array) -> Array:
        return np.concatenate([*kinds, shares[1:] - 1 / self.count])

    def split(self, point: Array) -> tuple[Array, Array]:
        """Kinds × coordinates, and the population's parameters."""
        kinds, shares = np.split(point, [self.count * self.width])
        return kinds.reshape(self.count, self.width), shares + 1 / self.count

    def values(self, point: Array) -> Array:
        kinds, shares = self.split(point)
        return np.concatenate([*map(self.coordinates.values, kinds), shares])

    @property
    def jacobian(self) -> Array:
        return block_diag(*[self.coordinates.jacobian] * self.count, np.eye(self.count - 1))

    @property
    def prior_information(self) -> Array:
        return block_diag(*[self.objectives[0].prior_information] * self.count, np.zeros((self.count - 1,) * 2))

    def at(self, point: Array, rough: float = 0.0) -> Mixed | None:
        points, shares = self.split(point)
        if self.model.population.shares(shares).min() <= 0:
            return None
        found = [objective.at(kind) for objective, kind in zip(self.objectives, points, strict=True)]
        kinds = [kind for kind in found if kind is not None]
        return self.combine(kinds, self.model.population.shares(shares)) if len(kinds) == self.count else None

    def combine(self, kinds: list[Evaluated], shares: Array) -> Mixed:
        by_kind = np.array([kind.evaluation.by_episode for kind in kinds])
        by_episode, membership = self.model.population.posterior(shares[1:], by_kind, self.demos.design)
        total = float(by_episode @ self.demos.weights)
        log_prior = sum(kind.value - kind.log_likelihood for kind in kinds)
        point = self.point([kind.point for kind in kinds], shares)
        return Mixed(point, total + log_prior, total, self.objectives, kinds, self.demos.weights, membership)

    def evaluations(self, position: Mixed) -> list[Evaluation]:
        return [kind.evaluation for _, kind in position.weighted]

    def derivatives(self, position: Mixed, rough: float = 0.0) -> Derivatives:
        """Louis's formula: not knowing the kinds costs the posterior variance of the complete data's scores."""
        design, size = self.demos.design, len(position.point)
        weights = self.demos.weights / design.panel  # A person counts once, however many episodes they have.
        shares = self.model.population.shares(self.split(position.point)[1])
        # The derivative of log shares[kind] by the shares of all kinds but the first.
        by_share = np.vstack([np.full(self.count - 1, -1.0), np.eye(self.count - 1)]) / shares[:, None]
        of_shares = np.arange(self.count * self.width, size)
        gradient, information = np.zeros(size), np.zeros((size, size))
        scores = np.zeros((len(weights), size))
        for kind, (objective, evaluated) in enumerate(position.weighted):
            found = objective.derivatives(evaluated)
            assert found.scores is not None
            of_kind = kind * self.width + np.arange(self.width)
            both = np.append(of_kind, of_shares)
            complete = np.hstack([design.pooled(found.scores), np.tile(by_share[kind], (len(weights), 1))])
            mass = weights * position.membership[kind]
            gradient[both] += np.append(found.gradient, mass.sum() * by_share[kind])
            curvature = block_diag(found.information, mass.sum() * np.outer(by_share[kind], by_share[kind]))
            information[np.ix_(both, both)] += curvature - complete.T * mass @ complete
            scores[:, both] += complete * position.membership[kind, :, None]
        return Derivatives(gradient, information + scores.T * weights @ scores, (scores.T / design.panel).T)
