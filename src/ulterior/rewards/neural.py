"""A linear reward plus a small network over the same features. Only training it needs JAX."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from ..data.features import Features
from ..kernels.jit import Array
from ..kernels.perceptron import WIDTH, Layers, Tensor, after_affine, perceptron, plus_linear, unflatten
from ..worlds.base import BaseWorld
from .base import Pullback, Reward

_BLOCK = 2048  # rows whose activations stay in the cache between the forward and the backward pass


@dataclass(frozen=True, eq=False)
class NeuralReward(Reward):
    """The parameters are the weights, then the network's layers. It sees (features − mean) / spread."""

    mean: Array
    spread: Array
    widths: tuple[int, ...]
    first: Array | None = None  # the layers that training starts from

    kind = "neural"
    opaque = True

    @classmethod
    def new(cls, world: BaseWorld, features: Features, seed: int) -> Self:
        """Random hidden layers under an output of 0, so that it starts as the linear reward."""
        from ..kernels.backprop import seeded_layers

        inputs = len(features.values)
        first = np.concatenate([np.ravel(part) for layer in seeded_layers(seed, inputs) for part in layer])
        first[-WIDTH - 1 :] = 0
        widths = (inputs, WIDTH, WIDTH, 1)
        return cls(world, features, features.values.mean(axis=1), features.scale, widths, first.astype(float))

    @property
    def start(self) -> Array:
        size = sum((inputs + 1) * outputs for inputs, outputs in pairwise(self.widths))
        return np.append(np.zeros(len(self.names)), np.zeros(size) if self.first is None else self.first)

    def __getstate__(self) -> dict[str, object]:
        """Without the arrays that live in JAX."""
        return {name: value for name, value in vars(self).items() if name != "_inputs"}

    @cached_property
    def _inputs(self) -> tuple[Tensor, Array]:
        """Blocks of distinct rows, and each move's. All the actions of a state often share one."""
        from ..kernels.backprop import on_device

        values = self.features.values
        digests = np.zeros(values.shape[1])
        for feature, factor in zip(
            values, np.random.default_rng(0).uniform(1, 2, len(values)) / self.spread, strict=True
        ):
            digests += feature * factor
        _, distinct, row_of = np.unique(digests, return_index=True, return_inverse=True)
        blocks = -(-len(distinct) // _BLOCK)
        rows = np.resize(distinct, (blocks, -(-len(distinct) // blocks)))
        return on_device((values.T[rows] - self.mean) / self.spread), row_of

    def __call__(self, values: Array) -> tuple[Array, Pullback]:
        from ..kernels import backprop

        features = self.features.values
        blocks, row_of = self._inputs
        weights = values[:, : len(features)]
        networks = values[:, len(features) :].astype(blocks.dtype)
        outputs = np.array([backprop.outputs(network, self.widths, blocks) for network in networks])

        def by_network(network: Array, slope: Array) -> Array:
            by_row = np.bincount(row_of, slope, outputs.shape[1]).astype(blocks.dtype)
            return backprop.gradient(network, self.widths, blocks, by_row.reshape(blocks.shape[:2]))

        def pullback(slopes: Array) -> Array:
            return np.hstack([slopes @ features.T, np.array(list(map(by_network, networks, slopes)))])

        return weights @ features + outputs[:, row_of], pullback

    def by_move(self, values: Array) -> Array:
        return self.predict(values, self.features.values)

    def predict(self, values: Array, features: Array, moves: Array | None = None) -> Array:
        weights, network = np.split(values, [len(features)])
        layers = unflatten(network, self.widths)
        inputs = (features.T - self.mean) / self.spread
        parts = np.array_split(inputs, 1 + len(inputs) // 8192)  # that stay in the cache
        return weights @ features + np.concatenate([perceptron(layers, part)[:, 0] for part in parts])

    def network(self, values: Array) -> Layers:
        weights, network = np.split(values, [len(self.names)])
        layers = after_affine(unflatten(network, self.widths), np.diag(1 / self.spread), -self.mean / self.spread)
        return plus_linear(layers, weights)
