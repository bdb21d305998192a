"""A learned reward as a wrapper that any RL library can train on."""

from typing import Any

import gymnasium as gym

from .reward import Inputs, LearnedReward
from .spaces import Raw, flattened


class RewardWrapper(gym.Wrapper[Raw, Raw, Raw, Raw]):
    """Pays the learned reward. The environment's own is in info["original_reward"]."""

    def __init__(self, env: gym.Env[Raw, Raw], reward: LearnedReward, inputs: Inputs) -> None:
        super().__init__(env)
        self._reward = reward
        self._inputs = inputs

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Raw, dict[str, Any]]:
        observation, info = self.env.reset(seed=seed, options=options)
        self._last = flattened(self.observation_space, [observation]).copy()
        return observation, info

    def step(self, action: Raw) -> tuple[Raw, float, bool, bool, dict[str, Any]]:
        observation, original, ended, cut_off, info = self.env.step(action)
        reward = float(self._reward(self._inputs(self._last, self._inputs.spaces.encode([action])))[0])
        self._last = flattened(self.observation_space, [observation]).copy()
        if ended:
            reward += float(self._reward.ending_at(self._last)[0])
        return observation, reward, ended, cut_off, {**info, "original_reward": original}
