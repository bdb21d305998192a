"""A learned reward as a function, and as a wrapper that any RL library can train on."""

from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from ..errors import InputError, listing
from ..kernels.jit import Array
from ..rewards.terms import perceptron
from .spaces import Scaling, Spaces, flattened


class Inputs(NamedTuple):
    """What a reward sees of a step: the observation, perhaps the action, or the user's features of those."""

    spaces: Spaces
    with_actions: bool
    features: Callable[..., Any] | None = None
    names: tuple[str, ...] | None = None  # of the features, once they are known

    def named(self, observation: Array, action: Array | None) -> dict[str, float]:
        assert self.features is not None
        given = [self.spaces.decode(action[None])[0]] if self.with_actions and action is not None else []
        try:
            values = self.features(observation, *given)
        except Exception as error:
            error.add_note(
                f"The feature function is given gymnasium.spaces.flatten's {len(observation)} "
                f"numbers{', and the action' * len(given)}."
            )
            raise
        values = (
            dict(values) if hasattr(values, "keys") else {f"f{i}": value for i, value in enumerate(np.ravel(values))}
        )
        if self.names is not None and values.keys() != set(self.names):
            raise InputError(
                f"The feature function gives {listing(values)}, and the reward needs {listing(self.names)}."
            )
        return {name: values[name] for name in self.names or values}

    def __call__(self, observations: Array, actions: Array | None) -> Array:
        if self.features is None:
            return np.hstack([observations, actions]) if self.with_actions and actions is not None else observations
        rows = [
            list(self.named(seen, None if actions is None else actions[i]).values())
            for i, seen in enumerate(observations)
        ]
        if not np.isfinite(values := np.array(rows, np.float32)).all():
            raise InputError("The feature function must give finite values for every step.")
        return values

    def of_steps(self, observations: Array, actions: Array | None, paid: Array | None) -> Array:
        """As a `Learner` calls it. What the environment `paid` goes no further than this."""
        return self(observations, actions)


class LearnedReward(NamedTuple):
    scaling: Scaling
    layers: tuple[tuple[Array, Array], ...]
    absorbing: float  # the reward of each step after an ending
    discount: float

    def __call__(self, inputs: Array) -> Array:
        return perceptron(self.layers, self.scaling(inputs))[:, 0]

    @property
    def ending(self) -> float:
        """What an ending adds to its step's reward: the absorbing state's, for ever after."""
        return self.absorbing * self.discount / (1 - self.discount)


class RewardWrapper(gym.Wrapper):
    """Pays the learned reward. The environment's own is in info["original_reward"]."""

    def __init__(self, env: Any, reward: LearnedReward, inputs: Inputs) -> None:
        super().__init__(env)
        self._reward, self._inputs = reward, inputs

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._last = flattened(self.observation_space, [observation]).copy()
        return observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, original, ended, cut_off, info = self.env.step(action)
        reward = float(self._reward(self._inputs(self._last, self._inputs.spaces.encode([action])))[0])
        self._last = flattened(self.observation_space, [observation]).copy()
        return (
            observation,
            reward + self._reward.ending * bool(ended),
            ended,
            cut_off,
            {**info, "original_reward": original},
        )
