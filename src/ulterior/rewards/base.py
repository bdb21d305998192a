"""What every reward does, and the linear one."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from ..data.features import Features
from ..errors import InputError
from ..kernels.jit import Array
from ..kernels.perceptron import Layers
from ..worlds.base import BaseWorld

Pullback = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Reward(ABC):
    """A family of rewards on a world's moves. Its parameters are those in `names`, then any number without one."""

    world: BaseWorld
    features: Features

    kind: ClassVar[str]
    linear: ClassVar[bool] = False  # whether its parameters are the features' weights and nothing else
    opaque: ClassVar[bool] = False  # whether its weights say little, so that it is shown by what it does

    @abstractmethod
    def __call__(self, values: Array) -> tuple[Array, Pullback]:
        """For contexts × parameters: contexts × moves, and the map from a gradient by those to one by these."""

    @property
    def names(self) -> tuple[str, ...]:
        return self.features.selection.names

    @property
    def start(self) -> Array:
        """All of the parameters, before any fitting."""
        return np.zeros(len(self.names))

    @property
    def centre(self) -> Array:
        """Where a prior pulls the parameters."""
        return np.zeros_like(self.start)

    @property
    def scale(self) -> Array:
        """How much the reward varies, for a change of 1 in each parameter."""
        scale = np.ones(len(self.start))
        if self.names == self.features.selection.names:
            scale[: len(self.names)] = self.features.scale
        return scale

    @property
    def is_named(self) -> bool:
        """Whether every parameter has a name, and so they are few enough to have errors."""
        return len(self.start) == len(self.names)

    @property
    def by_place(self) -> bool:
        """Whether it is mainly an effect for each place."""
        return False

    def by_move(self, values: Array) -> Array:
        """The reward of each move, for one context."""
        return self(values[None])[0][0]

    def fitted(self, values: Array) -> object:
        """The reward in the form that its world behaves by."""
        reward = self.by_move(values)
        reward.flags.writeable = False
        return reward

    def predict(self, values: Array, features: Array, moves: Array | None = None) -> Array:
        """The reward for features × rows. The rows stand for some of the world's `moves`, or for none."""
        raise InputError(f"A {self.kind} reward belongs to the world's own moves, not to features. See `rewards()`.")

    def network(self, values: Array) -> Layers:
        """`predict` as a plain perceptron."""
        raise InputError(f"A {self.kind} reward is no function of the features. See `rewards()`.")

    def on(self, world: BaseWorld, values: Array) -> tuple[Self, Array]:
        """The same reward in another world, and its parameters there."""
        return replace(self, world=world, features=Features(world, self.features.selection)), values


class LinearReward(Reward):
    """weights · features."""

    kind = "linear"
    linear = True

    def __call__(self, values: Array) -> tuple[Array, Pullback]:
        features = self.features.values
        return values @ features, lambda slopes: slopes @ features.T

    def predict(self, values: Array, features: Array, moves: Array | None = None) -> Array:
        return values @ features

    def network(self, values: Array) -> Layers:
        return [(values[None], np.zeros(1))]


@dataclass(frozen=True, eq=False)
class GivenReward(Reward):
    """A reward with no parameters, for fitting those of a choice rule alone."""

    given: Array

    kind = "given"

    def __call__(self, values: Array) -> tuple[Array, Pullback]:
        return np.tile(self.given, (len(values), 1)), lambda slopes: slopes[:, :0]
