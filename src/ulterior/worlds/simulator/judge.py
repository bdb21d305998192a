"""How unlike two sets of episodes are, with no true reward.

It is the kernel distance (MMD) between where they spend their time. An episode that ends spends the
rest of a common horizon in the absorbing state.
"""

from typing import NamedTuple

import numpy as np

from ...kernels.jit import Array
from . import rollout
from .agent import Agent
from .rollout import Episode
from .spaces import Env, Scaling, Spaces

_WAVES = 256
_GOOD = 0.6  # the share of the way that passes


class Judge(NamedTuple):
    scaling: Scaling
    horizon: int

    def profile(self, episodes: list[Episode]) -> Array:
        """Where the episodes spend their time, as one vector."""
        size = len(self.scaling.centre)
        # Random Fourier features of Gaussian kernels, from as wide as the demonstrations to four times that.
        waves = np.random.default_rng(0).normal(size=(size, _WAVES)) / np.sqrt(size) / np.geomspace(1, 4, _WAVES)
        points = []
        for episode in episodes:
            seen = episode.observations[1 : self.horizon + 1] if len(episode.observations) > 1 else episode.observations
            sample = self.scaling(seen[:: 1 + len(seen) // 500])
            mean = np.exp(1j * sample @ waves).mean(axis=0) / np.sqrt(_WAVES)
            alive = min(episode.decisions / self.horizon, 1.0) if episode.ended else 1.0
            points.append(np.append(alive * mean, 1 - alive))
        return np.average(points, axis=0, weights=[episode.weight for episode in episodes])


def try_out(env: Env, agent: Agent | None, count: int, seed: int, longest: int) -> list[Episode]:
    """Episodes of an agent, or of random behaviour. One seed gives the same starts to all."""
    policy = rollout.random_policy if agent is None else agent.policy
    return rollout.episodes(env, policy(Spaces.of(env), np.random.default_rng(seed)), count, seed, longest)


class Trials:
    """Distances from a `profile`, each over `count` episodes: 0 is alike, and 1 is as far as random behaviour."""

    def __init__(self, env: Env, judge: Judge, profile: Array, count: int = 10, seed: int = 0) -> None:
        self.env, self.judge, self.profile, self.count, self.seed = env, judge, profile, count, seed
        self.steps = 0
        self.unit = 1.0
        self.unit = max(self.of_agent(None), 1e-12)

    def of_episodes(self, episodes: list[Episode]) -> float:
        return float(np.linalg.norm(self.judge.profile(episodes) - self.profile)) / self.unit

    def of_agent(self, agent: Agent | None) -> float:
        episodes = try_out(self.env, agent, self.count, self.seed, self.judge.horizon)
        self.steps += sum(episode.decisions for episode in episodes)
        return self.of_episodes(episodes)


def passes(distance: float, floor: float | None) -> bool:
    """Whether an agent has come far enough from random behaviour, at 1, to the other demonstrations, at `floor`."""
    return distance <= (floor or 0.0) + (1 - _GOOD) * max(1 - (floor or 0.0), 0.5)
