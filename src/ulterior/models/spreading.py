"""The objective of a model with random weights."""

from dataclasses import replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from ..choice.base import Derivatives
from ..kernels.jit import Array
from ..machine import require_memory
from .crowd import Mixed, Mixing, evaluated, scores_size
from .model import Model, Prior
from .objective import Objective
from .random import Random
from .slopes import slopes


class RandomObjective(Mixing):
    """A point is an ordinary one, and then the spreads that are free. A spread's sign does not matter.

    A lognormal weight has its median there, and the spread of its logarithm, which are nearer to independent.
    """

    def __init__(self, model: Model, single: Objective, node: Objective | None = None) -> None:
        super().__init__(model, single)
        assert isinstance(model.population, Random)
        self.population = population = model.population
        self.free = np.array([name not in model.fixed for name in population.ranges])
        self.scale = np.where(population.is_lognormal, 1.0, model.reward.scale[population.slots])
        self._spreads = np.array([model.fixed.get(name, 0.0) for name in population.ranges])
        self.node = node or self._node()
        self.roughest = 0.0 if self.node.is_expanded else 0.1
        count = len(population.nodes[1])
        by_node = 24 * model.reward.world.moves + scores_size(len(self.demos.weights), self.width + len(self.free))
        require_memory(count * by_node, f"Integrating over {count:,} sets of weights", "Make fewer of them `random`.")

    def _node(self) -> Objective:
        """One objective serves all the nodes. The prior is on the means, and a mean that is fixed still varies."""
        single = self.single.model
        fixed = {name: value for name, value in single.fixed.items() if name not in self.population.weights}
        objective = Objective(replace(single, fixed=fixed, prior=Prior()), self.demos)
        return objective.weighted(np.zeros_like(self.demos.weights))

    def with_population(self, population: Random) -> "RandomObjective":
        """With other nodes. The curvature that was learned serves those too."""
        other = type(self)(replace(self.model, population=population), self.single, self.node)
        other._differences = self._differences.carried()
        return other

    def values(self, point: Array) -> Array:
        context, spreads = self.single.values(point[: self.width]), self._spreads.copy()
        spreads[self.free] = point[self.width :] / self.scale[self.free]
        is_lognormal = self.population.is_lognormal
        sigmas, slots = spreads[is_lognormal].clip(-10, 10), self.population.slots[is_lognormal]
        context[slots] *= np.exp(sigmas**2 / 2)
        spreads[is_lognormal] = np.sign(sigmas) * np.abs(context[slots]) * np.sqrt(np.expm1(sigmas**2))
        return np.append(context, spreads)

    @cached_property
    def _to_points(self) -> Array:
        coordinates = self.node.coordinates
        return np.linalg.inv(coordinates.jacobian[coordinates.free]).T

    def layout(self, point: Array) -> tuple[Array, Array]:
        members, log_shares = self.model.members(self.values(point))
        coordinates = self.node.coordinates
        return (members - coordinates.origin)[:, coordinates.free] @ self._to_points, log_shares

    @property
    def curved(self) -> Array:
        is_linear = self.population.limit is None and not self.population.is_lognormal.any()
        return np.arange(0 if is_linear else self.width + np.count_nonzero(self.free))

    def _pulls(self, point: Array, by_member: Array) -> Array:
        gradient = np.tensordot(by_member, slopes(lambda trial: self.layout(trial)[0], point))
        gradient[: self.width] += self.single.prior_gradient(point[: self.width])
        return gradient

    @property
    def prior_information(self) -> Array:
        return block_diag(self.single.prior_information, np.zeros((np.count_nonzero(self.free),) * 2))

    def at(self, point: Array, rough: float = 0.0) -> Mixed | None:
        with np.errstate(all="ignore"):
            points = self.layout(point)[0]
        if not np.isfinite(points).all():
            return None
        objectives = [self.node] * len(points)
        members = evaluated(objectives, points)
        if members is None:
            return None
        return self.mixed(point, objectives, members, -self.single.penalty(point[: self.width]))

    def derivatives(self, position: Mixed, rough: float = 0.0) -> Derivatives:
        if not self.node.is_expanded:
            return self.by_differences(position, rough)
        found = super().derivatives(position)
        return found._replace(information=found.information + self.prior_information)
