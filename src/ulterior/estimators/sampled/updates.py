"""The compiled updates: soft actor-critic as the sampled planner, and the reward's step against it.

The entropy bonus is −α KL(π ‖ uniform). The ordinary bonus would pay for staying alive, and so leak the
task. The reward minimises E_model r − E_expert r + ½ (E_model r² + E_expert r²) + c ‖∇ₓ r‖².
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from ...kernels.backprop import new_layers
from ...kernels.perceptron import Layers, Tensor, perceptron
from ...worlds.simulator.agent import LOG_SPREAD
from ...worlds.simulator.settings import Settings


class State(NamedTuple):
    actor: Layers
    critics: list[Layers]  # a pair
    targets: list[Layers]
    reward: Layers
    optimisers: tuple[optax.OptState, optax.OptState]  # the learner's, and the reward's


class Batch(NamedTuple):
    observations: Tensor
    actions: Tensor
    following: Tensor
    ended: Tensor
    inputs: Tensor  # what the reward sees
    noise: Tensor  # for drawing a Box's actions, now and after the step; None for Discrete ones


class RewardBatch(NamedTuple):
    expert: Tensor
    model: Tensor
    mix: Tensor  # how far from one to the other the gradient is penalised


def _adam(settings: Settings) -> optax.GradientTransformation:
    return optax.flatten(optax.adam(settings.learning_rate))


@partial(jax.jit, static_argnums=(1, 2, 3, 4, 5, 6))
def initial(
    seed: int, settings: Settings, observations: int, actions: int, discrete: bool, inputs: int, linear: bool
) -> State:
    keys = jax.random.split(jax.random.key(seed, impl="rbg"), 4)
    actor = new_layers(keys[0], observations, actions if discrete else 2 * actions, settings.width)
    critic_shape = (observations, actions) if discrete else (observations + actions, 1)
    critics = [new_layers(key, *critic_shape, settings.width) for key in keys[1:3]]
    reward = [(jnp.zeros((1, inputs)), jnp.zeros(1))] if linear else new_layers(keys[3], inputs, 1)
    adam = _adam(settings)
    return State(actor, critics, critics, reward, (adam.init((actor, critics)), adam.init(reward)))


def _values(settings: Settings, critics: list[Layers], inputs: Tensor) -> list[Tensor]:
    return [perceptron(critic, inputs, jax.nn.standardize if settings.normalised else None) for critic in critics]


def _soft_value(
    settings: Settings, actor: Layers, critics: list[Layers], observations: Tensor, noise: Tensor
) -> Tensor:
    """E_π [min Q − α log(π / uniform)]: exact for Discrete actions, from one draw for a Box."""
    outputs, temperature = perceptron(actor, observations), settings.temperature
    if noise is None:
        log_policy = jax.nn.log_softmax(outputs)
        q = jnp.minimum(*_values(settings, critics, observations))
        return (jnp.exp(log_policy) * (q - temperature * (log_policy + np.log(q.shape[1])))).sum(axis=1)
    mean, log_spread = jnp.split(outputs, 2, axis=1)
    log_spread = jnp.clip(log_spread, *LOG_SPREAD)
    raw = mean + jnp.exp(log_spread) * noise
    squash = 2 * (np.log(2) - raw - jax.nn.softplus(-2 * raw))
    divergence = (-(noise**2) / 2 - log_spread - np.log(np.pi / 2) / 2 - squash).sum(axis=1)
    both = jnp.hstack([observations, jnp.tanh(raw)])
    return jnp.minimum(*_values(settings, critics, both))[:, 0] - temperature * divergence


def _learner_step(settings: Settings, absorbing: Tensor, state: State, batch: Batch) -> tuple[State, Tensor]:
    observations, actions, following, ended, inputs, noise = batch
    now, later = (None, None) if noise is None else noise
    gamma = settings.discount
    rewards = perceptron(state.reward, inputs)[:, 0]
    onward = _soft_value(settings, state.actor, state.targets, following, later)
    wanted = rewards + gamma * jnp.where(ended, absorbing / (1 - gamma), onward)

    def loss(networks: tuple[Layers, list[Layers]]) -> tuple[Tensor, Tensor]:
        actor, critics = networks
        if noise is None:
            values = [(value * actions).sum(axis=1) for value in _values(settings, critics, observations)]
        else:
            values = [value[:, 0] for value in _values(settings, critics, jnp.hstack([observations, actions]))]
        errors = sum(((value - wanted) ** 2).mean() for value in values)
        return errors - _soft_value(settings, actor, state.critics, observations, now).mean(), jnp.abs(values[0]).mean()

    gradient, size = jax.grad(loss, has_aux=True)((state.actor, state.critics))
    change, optimiser = _adam(settings).update(gradient, state.optimisers[0])
    actor, critics = optax.apply_updates((state.actor, state.critics), change)
    targets = optax.incremental_update(critics, state.targets, settings.tracking)
    claimed = jnp.maximum(size * (1 - gamma), jnp.abs(rewards).mean())
    return State(actor, critics, targets, state.reward, (optimiser, state.optimisers[1])), claimed


def _reward_step(settings: Settings, alive: Tensor, state: State, batch: RewardBatch) -> State:
    """`alive` is the share of the expert's and of the model's samples that are not the absorbing state."""
    expert, model, mix = batch

    def loss(layers: Layers) -> Tensor:
        shown, made = jnp.split(perceptron(layers, jnp.vstack([expert, model]))[:, 0], 2)
        slopes = jax.grad(lambda inputs: perceptron(layers, inputs).sum())(mix * expert + (1 - mix) * model)
        roughness = (slopes**2).sum(axis=1).mean()
        return (
            alive[0] * (shown**2 / 2 - shown).mean()
            + alive[1] * (made**2 / 2 + made).mean()
            + settings.smoothness * roughness
        )

    change, optimiser = _adam(settings).update(jax.grad(loss)(state.reward), state.optimisers[1])
    return state._replace(reward=optax.apply_updates(state.reward, change), optimisers=(state.optimisers[0], optimiser))


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def update(
    settings: Settings,
    state: State,
    learner_batches: Batch,
    reward_batches: RewardBatch | None,
    absorbing: Tensor,
    alive: Tensor,
) -> tuple[State, Tensor]:
    """A chunk of updates. Also the largest mean reward a step that a network claimed: at most 1 when all is well."""

    def round_(state: State, batches: tuple[Batch, RewardBatch | None]) -> tuple[State, Tensor]:
        for_learner, for_reward = batches
        if for_reward is not None:
            state = _reward_step(settings, alive, state, for_reward)
        return jax.lax.scan(partial(_learner_step, settings, absorbing), state, for_learner)

    state, sizes = jax.lax.scan(round_, state, (learner_batches, reward_batches))
    return state, sizes.max()
