"""Behaviour cloning: a network that predicts the demonstrations' actions. The learner starts from it."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ...kernels.backprop import new_layers
from ...kernels.jit import Array
from ...kernels.perceptron import Layers, Tensor, perceptron
from ...worlds.simulator.spaces import Spaces
from ...worlds.simulator.view import FILTERS, Lens, Picture

_BATCH = 128
_STEPS, _LENS_STEPS = 3000, 400
_DECAY = 0.1


def mismatch(outputs: Tensor, actions: Tensor, discrete: bool) -> Tensor:
    """Between an actor's outputs and coded actions: the cross-entropy, or the squared error of the mean."""
    if discrete:
        return -(jax.nn.log_softmax(outputs) * actions).sum(axis=1).mean()
    return ((jnp.tanh(outputs[:, : actions.shape[1]]) - actions) ** 2).sum(axis=1).mean()


@partial(jax.jit, static_argnums=(0, 1))
def _descend(
    predict: object, discrete: bool, parameters: Tensor, seen: Tensor, actions: Tensor, rows: Tensor
) -> Tensor:
    adam = optax.flatten(optax.adamw(optax.cosine_decay_schedule(1e-2, len(rows)), weight_decay=_DECAY))

    def step(state: tuple[Tensor, optax.OptState], batch: Tensor) -> tuple[tuple[Tensor, optax.OptState], None]:
        parameters, optimiser = state
        gradient = jax.grad(lambda trial: mismatch(predict(trial, seen[batch]), actions[batch], discrete))(parameters)  # type: ignore[operator]
        change, optimiser = adam.update(gradient, optimiser, parameters)
        return (optax.apply_updates(parameters, change), optimiser), None

    return jax.lax.scan(step, (parameters, adam.init(parameters)), rows)[0][0]


def _batches(weights: Array, steps: int, rng: np.random.Generator) -> Array:
    return rng.choice(len(weights), (steps, _BATCH), p=weights / weights.sum()).astype(np.int32)


def _by_parts(parameters: Tensor, seen: Tensor) -> Tensor:
    layers, parts = parameters
    return perceptron(layers, seen) @ (parts > 0).T


def cloned(
    actor: Layers, seen: Array, actions: Array, weights: Array, spaces: Spaces, rng: np.random.Generator
) -> Layers:
    """The actor, trained on what a view gives. A Box's spread is what the mean leaves unexplained."""
    rows, parts = _batches(weights, _STEPS, rng), spaces.parts
    if parts is not None:  # A choice's logit is the sum of its parts', so that what is learned of one holds for all.
        *hidden, (matrix, bias) = actor
        first = [*hidden, (parts.T @ matrix, parts.T @ bias)], parts
        (*hidden, (matrix, bias)), _ = _descend(_by_parts, True, first, seen, actions, rows)
        return [*hidden, (parts @ matrix, parts @ bias)]
    *hidden, (matrix, bias) = _descend(perceptron, spaces.choices > 0, actor, seen, actions, rows)
    if spaces.choices:
        return [*hidden, (matrix, bias)]
    size = actions.shape[1]
    errors = np.tanh(perceptron([*hidden, (matrix, bias)], seen)[:, :size]) - actions
    log_spread = np.log(np.average(errors**2, axis=0, weights=weights) + 1e-8) / 2
    return [*hidden, (matrix.at[size:].set(0), bias.at[size:].set(log_spread))]


class _Looking(Picture):
    """A lens under a perceptron, as a function of the parameters of both."""

    def __call__(self, parameters: Tensor, images: Tensor) -> Tensor:
        (filters, bias), layers = parameters
        return perceptron(layers, jax.nn.standardize(Lens(Picture(*self), filters, bias)(images), epsilon=1e-2))


def ground_lens(
    picture: Picture, images: Array, actions: Array | None, weights: Array, discrete: bool, rng: np.random.Generator
) -> Lens:
    """Filters that are learned by cloning or, with no actions to clone, left as they were drawn."""
    size, brightest = int(np.prod(picture.patch)), max(float(np.abs(images).max()), 1e-8)
    first = (rng.standard_normal((FILTERS, size), np.float32) / size**0.5, np.zeros(FILTERS, np.float32))
    filters, bias = first
    if actions is not None:
        head = new_layers(jax.random.key(int(rng.integers(2**31))), 9 * FILTERS, actions.shape[1])
        rows = _batches(weights, _LENS_STEPS, rng)[:, : _BATCH // 2]
        (filters, bias), _ = _descend(_Looking(*picture), discrete, (first, head), images / brightest, actions, rows)
    return Lens(picture, np.array(filters) / brightest, np.array(bias))
