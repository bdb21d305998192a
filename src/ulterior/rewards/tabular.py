"""A linear reward plus a free effect for each move, or for each place."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from ..data.labels import find
from ..kernels.jit import Array
from ..worlds.base import BaseWorld
from .base import Pullback, Reward


@dataclass(frozen=True, eq=False)
class TabularReward(Reward):
    """The parameters are the weights, then the effects."""

    per_place: bool = False

    kind = "tabular"

    @property
    def by_place(self) -> bool:
        return self.per_place

    @cached_property
    def start(self) -> Array:
        effects = self.world.neutral_effects() if self.per_place else np.zeros(self.world.moves)
        return np.append(np.zeros(len(self.names)), effects)

    @property
    def centre(self) -> Array:
        return self.start

    def by_effect(self, by_move: Array) -> Array:
        """A vector by move, summed over the moves that share an effect."""
        return np.bincount(self.world.place_of, by_move, len(self.world.place_labels)) if self.per_place else by_move

    def _effects(self, values: Array) -> Array:
        effects = values[..., len(self.names) :]
        return effects[..., self.world.place_of] if self.per_place else effects

    def __call__(self, values: Array) -> tuple[Array, Pullback]:
        features = self.features.values

        def pullback(slopes: Array) -> Array:
            return np.hstack([slopes @ features.T, [self.by_effect(slope) for slope in slopes]])

        return values[:, : len(features)] @ features + self._effects(values), pullback

    def predict(self, values: Array, features: Array, moves: Array | None = None) -> Array:
        if moves is None:
            return super().predict(values, features)
        return values[: len(features)] @ features + self._effects(values)[moves]

    def on(self, world: BaseWorld, values: Array) -> tuple[Self, Array]:
        """Effects carry over by label. Moves and places that the fit never knew get none."""
        known = find(world.place_labels, self.world.place_labels) if self.per_place else self.world.same_moves(world)
        weights, effects = np.split(values, [len(self.names)])
        return super().on(world, np.append(weights, np.append(effects, 0.0)[known]))
