"""The model, and the layout of its parameters.

The vector holds each *context*'s parameters in turn, first its reward's and then its choice rule's, and at the end
the population's. All are in the user's own units.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ..choice.base import DISCOUNT, Choice, Evaluation
from ..data.features import finite_weight, position
from ..data.sources import NEXT
from ..data.tables import key
from ..errors import InputError
from ..kernels.jit import Array
from ..rewards.base import LinearReward, Reward
from ..worlds.base import BaseWorld, Demonstrations
from .population import Inferred, Population


class Prior(NamedTuple):
    """Gaussian, about the reward's `centre`."""

    ridge: float = 0.0  # the precision of each weight times its feature's standard deviation
    penalty: float = 0.0  # the precision of each of the reward's parameters that has no name

    def precision(self, reward: Reward) -> Array:
        named = len(reward.names)
        precision = np.full(len(reward.start), self.penalty)
        precision[:named] = self.ridge * reward.scale[:named] ** 2
        return precision


class Named(NamedTuple):
    """The parameters that have names. Errors and intervals are arrays over these."""

    names: tuple[str, ...]
    positions: Array  # in the whole vector
    is_weight: Array
    is_fixed: Array
    is_share: Array  # whether it lies between 0 and 1
    is_spread: Array  # or is only never negative


@dataclass(frozen=True, eq=False)
class Model:
    reward: Reward
    choice: Choice
    population: Population = field(default_factory=Population)
    prior: Prior = field(default_factory=Prior)
    fixed: Mapping[str, float] = field(default_factory=dict)  # by name, in every context

    def fixing(self, values: Mapping[str, float]) -> Self:
        """With these parameters held, too. The names are the user's, in any case."""
        names = (*self.reward.names, *self.choice.names)
        fixed = {names[position(name, names)]: finite_weight(name, value) for name, value in values.items()}
        for name in fixed.keys() & self._shares:
            if not 0 < fixed[name] < 1:
                raise InputError(f"`fix`: {name} is {fixed[name]}; it must lie between 0 and 1.")
        return replace(self, fixed={**self.fixed, **fixed})

    @property
    def _shares(self) -> set[str]:
        return {parameter.name for parameter in self.choice.parameters if parameter.is_share}

    def on(self, world: BaseWorld) -> Self:
        """With the features of another version of its world, in which its parameters stay as they are."""
        return replace(self, reward=self.reward.on(world, self.reward.start)[0])

    def moved(self, world: BaseWorld) -> tuple[Self, Callable[[Array], Array]]:
        """In another world, and what becomes of its values there. Effects carry over by label, and new ones are 0."""
        numbers = 1.0 + np.arange(self.population.contexts * self.width + self.population.size)
        places = []
        for context in self.by_context(numbers):
            reward, moved = self.reward.on(world, context[: self.reward_size])
            places += [moved, context[self.reward_size :]]
        source = np.concatenate([*places, self.population_values(numbers)]).astype(int) - 1
        return replace(self, reward=reward), lambda values: values[..., source] * (source >= 0)

    def following(self, demos: Demonstrations) -> Self:
        """In the world of some demonstrations, which may call for fewer of its rule's parameters than before."""
        if DISCOUNT.name in self.choice.names:
            return self.on(demos.world)
        choice = demos.choice(self.choice.rule)
        fixed = {name: value for name, value in self.fixed.items() if name in (*self.reward.names, *choice.names)}
        return replace(self.on(demos.world), choice=choice, fixed=fixed)

    def arriving_in(self, world: BaseWorld) -> Self:
        """For other dynamics, which change only the features that are paid on arrival, and the histories."""
        arrives = any(key(name).startswith(NEXT) for name in self.reward.features.selection.mentions)
        return self.on(world) if arrives or world.has_history else self

    @cached_property
    def reward_size(self) -> int:
        return len(self.reward.start)

    @property
    def width(self) -> int:
        """The number of parameters in a context."""
        return self.reward_size + len(self.choice.parameters)

    @cached_property
    def slots(self) -> dict[str, int]:
        """Where each named parameter stands within a context."""
        weights = {name: slot for slot, name in enumerate(self.reward.names)}
        return weights | {name: self.reward_size + slot for slot, name in enumerate(self.choice.names)}

    @cached_property
    def named(self) -> Named:
        population = self.population
        rows = [
            (
                population.name_in(context, name),
                context * self.width + slot,
                slot < self.reward_size,
                name in self.fixed,
                name in self._shares,
                False,
            )
            for context in range(population.contexts)
            for name, slot in self.slots.items()
        ]
        first = population.contexts * self.width
        rows += [
            (name, first + i, False, name in self.fixed, within == "share", within == "spread")
            for i, (name, within) in enumerate(population.ranges.items())
        ]
        names, positions, *flags = zip(*rows, strict=True) if rows else ((),) * 6
        return Named(names, np.array(positions, int), *(np.array(flag, bool) for flag in flags))

    @property
    def start(self) -> Array:
        """One context's parameters before any fitting, with the fixed ones in place."""
        start = np.append(self.reward.start, [parameter.start for parameter in self.choice.parameters])
        start[[self.slots[name] for name in self.fixed]] = list(self.fixed.values())
        return start

    @property
    def single(self) -> Self:
        """The model of one context."""
        fixed = {name: value for name, value in self.fixed.items() if name in self.slots}
        return replace(self, population=Population(), fixed=fixed)

    @property
    def has_independent_decisions(self) -> bool:
        """Given their states. Pieces of an episode may then stand as episodes."""
        return self.population.is_plain and self.choice.rule == "causal"

    @property
    def linear_part(self) -> Self:
        """With only the weights of its reward's features, and no prior."""
        return replace(self, reward=LinearReward(self.reward.world, self.reward.features), prior=Prior())

    def by_context(self, values: Array) -> Array:
        """Contexts × parameters."""
        contexts = self.population.contexts
        return values[: contexts * self.width].reshape(contexts, self.width)

    def reward_values(self, values: Array) -> Array:
        return self.by_context(values)[:, : self.reward_size]

    def choice_values(self, values: Array) -> list[dict[str, float]]:
        rows = self.by_context(values)[:, self.reward_size :].tolist()
        return [dict(zip(self.choice.names, row, strict=True)) for row in rows]

    def population_values(self, values: Array) -> Array:
        return values[self.population.contexts * self.width :]

    def members(self, values: Array) -> tuple[Array, Array]:
        return self.population.members(self.by_context(values), self.population_values(values))

    def shares(self, values: Array, weights: Array) -> Array:
        """Of each member, among episodes with these weights."""
        shares = np.exp(self.members(values)[1])
        return shares[:, 0] if shares.shape[1] == 1 else shares @ weights / weights.sum()

    def infer(self, values: Array, evaluations: Sequence[Evaluation], demos: Demonstrations) -> Inferred:
        return self.population.infer(self.by_context(values), self.population_values(values), evaluations, demos)

    def acting(self, member: Array) -> tuple[Array, dict[str, float]]:
        """One member's reward by move, and its rule's parameters."""
        rule = dict(zip(self.choice.names, member[self.reward_size :].tolist(), strict=True))
        return self.reward.by_move(member[: self.reward_size]), rule
