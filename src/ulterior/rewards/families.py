"""Rewards as functions of a parameter vector, for the methods that follow a gradient."""

from collections.abc import Callable, Mapping
from typing import Protocol

import numpy as np

from ..data.features import Features
from ..kernels.jit import Array
from .terms import Effects, Term

Pullback = Callable[[Array], Array]


class Family(Protocol):
    start: Array

    def __call__(self, parameters: Array) -> tuple[Array, Pullback]:
        """The reward of each move, and the map from a gradient by it to one by the parameters."""

    def finish(self, parameters: Array) -> tuple[Array, Term | None]:
        """The weights in the user's units, and the rest of the reward."""


class Linear:
    """The parameters are the free weights of the features divided by their scale."""

    def __init__(self, features: Features, fixed: Mapping[int, float] | None = None, scaled: bool = True) -> None:
        count, fixed = len(features.values), fixed or {}
        self.free = np.array([k for k in range(count) if k not in fixed], np.intp)
        self.fixed = np.array([fixed.get(k, 0.0) for k in range(count)])
        self.values = features.values[self.free] if fixed else features.values
        self.scale = features.scale[self.free] if scaled else np.ones(len(self.free))
        self.offset = self.fixed @ features.values if fixed else 0.0
        self.start = np.zeros(len(self.free))

    def __call__(self, parameters: Array) -> tuple[Array, Pullback]:
        return (parameters / self.scale @ self.values + self.offset, lambda slope: self.values @ slope / self.scale)

    def weights(self, parameters: Array) -> Array:
        weights = self.fixed.copy()
        weights[self.free] = parameters[: len(self.free)] / self.scale
        return weights

    def finish(self, parameters: Array) -> tuple[Array, Term | None]:
        return self.weights(parameters), None


class Free:
    """A linear reward, and then a parameter for each move or for each move's place."""

    def __init__(
        self, linear: Linear, start: Array, places: Array | None, size: int, centre: Array | float = 0.0
    ) -> None:
        self.centre = centre  # of the effects, where their parameters are 0
        self.linear, self.places, self.size, self.penalty = linear, places, size, 1.0
        self.start = np.append(start, np.zeros(size))

    def by_group(self, by_move: Array) -> Array:
        return by_move if self.places is None else np.bincount(self.places, by_move, self.size)

    def __call__(self, parameters: Array) -> tuple[Array, Pullback]:
        (reward, pullback), effects = self.linear(parameters[: -self.size]), parameters[-self.size :] + self.centre
        reward += effects if self.places is None else effects[self.places]
        return reward, lambda slope: np.append(pullback(slope), self.by_group(slope))

    def finish(self, parameters: Array) -> tuple[Array, Term | None]:
        per = "move" if self.places is None else "place"
        return self.linear.weights(parameters), Effects(per, parameters[-self.size :] + self.centre, self.penalty)
