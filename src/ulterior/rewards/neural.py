"""A linear reward plus a small network over the same features, in JAX."""

from typing import Any

import numpy as np

from ..data.features import Features
from ..errors import needs_extra
from ..kernels.jit import Array
from .families import Linear, Pullback
from .terms import Neural, Term, perceptron

with needs_extra("neural", "A neural reward"):
    import equinox as eqx
    import jax
    import jax.numpy as jnp
    import optax  # noqa: F401 (training needs it, and its absence should show now)
    from jax.flatten_util import ravel_pytree

WIDTH = 64
_BLOCK = 2048  # rows whose activations stay in the cache between the forward and the backward pass


def new_layers(key: Any, inputs: int, outputs: int, width: int = WIDTH) -> list[tuple[Any, Any]]:
    """Two hidden layers, in the form that `perceptron` takes."""
    return [(layer.weight, layer.bias) for layer in eqx.nn.MLP(inputs, outputs, width, 2, key=key).layers]


@jax.jit
def _outputs(layers: Any, blocks: Any) -> Any:
    return jax.lax.map(lambda block: perceptron(layers, block)[:, 0], blocks).ravel()


@jax.jit
def _gradient(layers: Any, blocks: Any, slopes: Any) -> Any:
    def add(total: Any, part: Any) -> Any:
        gradient = jax.grad(lambda layers: perceptron(layers, part[0])[:, 0] @ part[1])(layers)
        return total + ravel_pytree(gradient)[0], None

    return jax.lax.scan(add, jnp.zeros_like(ravel_pytree(layers)[0]), (blocks, slopes))[0]


class NeuralFamily:
    """The parameters are the linear ones, then the network's less their first values. It starts at 0."""

    def __init__(self, features: Features, linear: Linear, start: Array, seed: int) -> None:
        self.linear, self.centre, self.scale = linear, features.values.mean(axis=1), features.scale
        # Moves with the same features, such as all the actions of a state, pass through the network once.
        digests = np.zeros(features.values.shape[1])
        for values, factor in zip(
            features.values, np.random.default_rng(0).uniform(1, 2, len(self.scale)) / self.scale, strict=True
        ):
            digests += values * factor
        _, distinct, self.row_of = np.unique(digests, return_index=True, return_inverse=True)
        blocks = -(-len(distinct) // _BLOCK)
        rows = np.resize(distinct, (blocks, -(-len(distinct) // blocks)))
        self.inputs = jnp.asarray((features.values.T[rows] - self.centre) / self.scale)
        *hidden, (matrix, bias) = new_layers(jax.random.key(seed), len(self.scale), 1)
        first, unravel = ravel_pytree([*hidden, (0 * matrix, 0 * bias)])
        self._first, self._unravel = np.asarray(first), jax.jit(unravel)
        self.start = np.append(start, np.zeros(len(first)))

    def size(self, parameters: Array) -> Array:
        """The network's own weights, in the parameters' places: the gradient of half their squared norm."""
        return np.append(0 * parameters[: -len(self._first)], self._first + parameters[-len(self._first) :])

    def _layers(self, parameters: Array) -> Any:
        return self._unravel((self._first + parameters[-len(self._first) :]).astype(self._first.dtype))

    def __call__(self, parameters: Array) -> tuple[Array, Pullback]:
        (reward, linear), layers = self.linear(parameters[: -len(self._first)]), self._layers(parameters)
        outputs = np.asarray(_outputs(layers, self.inputs))

        def pullback(slope: Array) -> Array:
            slopes = np.bincount(self.row_of, slope, len(outputs)).astype(outputs.dtype).reshape(self.inputs.shape[:2])
            return np.append(linear(slope), _gradient(layers, self.inputs, slopes))

        return reward + outputs[self.row_of], pullback

    def finish(self, parameters: Array) -> tuple[Array, Term | None]:
        layers = tuple((np.asarray(matrix), np.asarray(bias)) for matrix, bias in self._layers(parameters))
        return self.linear.weights(parameters), Neural(self.centre, self.scale, layers)
