"""Random weights on a cluster, where no episode's likelihood need travel."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self, cast

from ..choice.base import Evaluation
from ..kernels.jit import Array
from ..worlds.base import Demonstrations, Summing
from .coordinates import Coordinates
from .crowd import Mixed
from .model import Model, Prior
from .objective import Objective, Position
from .random import Random
from .spreading import RandomObjective


@dataclass(frozen=True, eq=False)
class _Summed(Position):
    """What the parts add up to. The rest of a `Mixed` position is fetched only if it is asked for."""

    gradient: Array
    fetch: Callable[[], Mixed | None]

    @cached_property
    def whole(self) -> Mixed:
        whole = self.fetch()
        assert whole is not None
        return whole

    @property
    def by_episode(self) -> Array:
        return self.whole.by_episode

    distinct_shares = Mixed.distinct_shares


def _for_part(model: Model, coordinates: Coordinates, demos: Demonstrations) -> RandomObjective:
    return RandomObjective(model, Objective(model.single, demos, coordinates))


def _sums(population: Random, point: Array, part: RandomObjective) -> tuple[float, Array] | None:
    surface = part.with_population(population)
    position = surface.at(point)
    return None if position is None else (position.log_likelihood, surface.gradient(position))


class ShardedRandomObjective(RandomObjective):
    """Each part of the demonstrations integrates over its own people, and sends back a total and a gradient."""

    summing: Summing

    @classmethod
    def where_possible(cls, model: Model, single: Objective) -> RandomObjective:
        summing = single.demos.summed(partial(_for_part, replace(model, prior=Prior()), single.coordinates))
        if summing is None:
            return RandomObjective(model, single)
        surface = cls(model, single)
        surface.summing = summing
        return surface

    def with_population(self, population: Random) -> RandomObjective:
        other = cast(Self, super().with_population(population))
        other.summing = self.summing
        return other

    def at(self, point: Array, rough: float = 0.0) -> Any:
        sums = self.summing(partial(_sums, self.population, point))
        if sums is None:
            return None
        (total, gradient), means = sums, point[: self.width]
        gradient[: self.width] += self.single.prior_gradient(means)
        return _Summed(point, total - self.single.penalty(means), total, gradient, partial(super().at, point))

    def gradient(self, position: Any, rough: float = 0.0) -> Array:
        return position.gradient

    def evaluations(self, position: Any) -> list[Evaluation]:
        return super().evaluations(position.whole)
