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
from .cloning import mismatch


class State(NamedTuple):
    actor: Layers
    critics: list[Layers]  # a pair
    targets: list[Layers]
    reward: tuple[Layers, ...]  # of a step, and of the absorbing state by where it began; none if it is frozen
    optimisers: tuple[optax.OptState, optax.OptState]  # the learner's, and the reward's


class Batch(NamedTuple):
    observations: Tensor
    actions: Tensor
    following: Tensor
    ending: Tensor  # what the absorbing state pays, or NaN if the episode goes on
    inputs: Tensor  # what the reward sees or, if it is frozen, what it paid
    noise: Tensor  # for drawing a Box's actions, now and after the step; None for Discrete ones


class RewardBatch(NamedTuple):
    expert: Tensor
    model: Tensor
    mix: Tensor  # how far from one to the other the gradient is penalised
    shares: Tensor  # the weights of the expert's samples, of the model's, and of the gradient's penalty


def _adam(settings: Settings) -> optax.GradientTransformation:
    return optax.flatten(optax.adam(settings.learning_rate))


@partial(jax.jit, static_argnums=(1, 2, 3, 4))
def new_actor(seed: int, width: int, observations: int, actions: int, discrete: bool) -> Layers:
    return new_layers(jax.random.key(seed, impl="rbg"), observations, actions if discrete else 2 * actions, width)


@partial(jax.jit, static_argnums=(1, 2, 3, 4, 5, 6))
def initial(
    seed: int, settings: Settings, observations: int, actions: int, discrete: bool, inputs: int, linear: bool
) -> State:
    keys = jax.random.split(jax.random.key(seed, impl="rbg"), 5)
    actor = new_actor(seed, settings.width, observations, actions, discrete)
    critic_shape = (observations, actions) if discrete else (observations + actions, 1)
    critics = [new_layers(key, *critic_shape, settings.width) for key in keys[1:3]]
    reward: tuple[Layers, ...] = ()
    if inputs:
        step = [(jnp.zeros((1, inputs)), jnp.zeros(1))] if linear else new_layers(keys[3], inputs, 1)
        reward = step, new_layers(keys[4], observations, 1)
    adam = _adam(settings)
    return State(actor, critics, critics, reward, (adam.init((actor, critics)), adam.init(reward) if inputs else ()))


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


def _learner_step(settings: Settings, anchor: Tensor, state: State, batch: Batch) -> tuple[State, Tensor]:
    """With an `anchor`, the second half of the batch is the expert's."""
    observations, actions, following, ending, inputs, noise = batch
    now, later = (None, None) if noise is None else noise
    gamma, half = settings.discount, settings.batch // 2
    rewards = perceptron(state.reward[0], inputs)[:, 0] if state.reward else inputs
    onward = _soft_value(settings, state.actor, state.targets, following, later)
    wanted = rewards + gamma * jnp.where(jnp.isnan(ending), onward, ending / (1 - gamma))

    def loss(networks: tuple[Layers, list[Layers]]) -> tuple[Tensor, Tensor]:
        actor, critics = networks
        if noise is None:
            values = [(value * actions).sum(axis=1) for value in _values(settings, critics, observations)]
        else:
            values = [value[:, 0] for value in _values(settings, critics, jnp.hstack([observations, actions]))]
        errors = sum(((value - wanted) ** 2).mean() for value in values)
        outputs = perceptron(actor, observations)[half:]
        if noise is not None:  # A drawn action is what must match, so the spread shrinks to the expert's precision.
            mean, log_spread = jnp.split(outputs, 2, axis=1)
            outputs = mean + jnp.exp(jnp.clip(log_spread, *LOG_SPREAD)) * noise[0][half:]
        strayed = mismatch(outputs, actions[half:], noise is None)
        value = _soft_value(settings, actor, state.critics, observations, now).mean()
        return errors - value + anchor * strayed, jnp.abs(values[0]).mean()

    gradient, size = jax.grad(loss, has_aux=True)((state.actor, state.critics))
    change, optimiser = _adam(settings).update(gradient, state.optimisers[0])
    actor, critics = optax.apply_updates((state.actor, state.critics), change)
    targets = optax.incremental_update(critics, state.targets, settings.tracking)
    claimed = jnp.maximum(size * (1 - gamma), jnp.abs(rewards).mean())
    return State(actor, critics, targets, state.reward, (optimiser, state.optimisers[1])), claimed


def _contrast(layers: Layers, batch: RewardBatch) -> Tensor:
    expert, model, mix, shares = batch
    shown, made = jnp.split(perceptron(layers, jnp.vstack([expert, model]))[:, 0], 2)
    slopes = jax.grad(lambda inputs: perceptron(layers, inputs).sum())(mix * expert + (1 - mix) * model)
    roughness = (slopes**2).sum(axis=1).mean()
    return shares[0] * (shown**2 / 2 - shown).mean() + shares[1] * (made**2 / 2 + made).mean() + shares[2] * roughness


def _reward_step(settings: Settings, state: State, batches: tuple[RewardBatch, RewardBatch]) -> State:
    def loss(reward: tuple[Layers, ...]) -> Tensor:
        return sum(map(_contrast, reward, batches))

    change, optimiser = _adam(settings).update(jax.grad(loss)(state.reward), state.optimisers[1])
    return state._replace(reward=optax.apply_updates(state.reward, change), optimisers=(state.optimisers[0], optimiser))


@partial(jax.jit, static_argnums=0, donate_argnums=1)
def update(
    settings: Settings,
    state: State,
    learner_batches: Batch,
    reward_batches: tuple[RewardBatch, RewardBatch] | None,
    anchor: Tensor,
) -> tuple[State, Tensor]:
    """A chunk of updates. Also the largest mean reward a step that a network claimed: at most 1 when all is well."""

    def round_(state: State, batches: tuple[Batch, tuple[RewardBatch, RewardBatch] | None]) -> tuple[State, Tensor]:
        for_learner, for_reward = batches
        if for_reward is not None:
            state = _reward_step(settings, state, for_reward)
        return jax.lax.scan(partial(_learner_step, settings, anchor), state, for_learner)

    state, sizes = jax.lax.scan(round_, state, (learner_batches, reward_batches))
    return state, sizes.max()
