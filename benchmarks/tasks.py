"""Tasks for a simulator's fit, with experts that are written out or planned exactly. Their episodes are simulated."""

from functools import cache

import gymnasium as gym
import numpy as np
from common import data

import ulterior
from ulterior.data.reader import Reader
from ulterior.worlds.simulator import rollout
from ulterior.worlds.simulator.demonstrations import read_episodes
from ulterior.worlds.simulator.spaces import Spaces


class Reach(gym.Env):
    """A point in a square of side 2 moves up to 0.1 on each axis, and is paid for being within 0.1 of a goal."""

    observation_space = gym.spaces.Dict({name: gym.spaces.Box(-1, 1, (2,)) for name in ("goal", "position")})
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.goal, self.position = self.np_random.uniform(-1, 1, (2, 2)).astype(np.float32)
        return {"goal": self.goal, "position": self.position}, {}

    def step(self, action):
        self.position = np.clip(self.position + 0.1 * np.float32(action), -1, 1)
        is_near = np.linalg.norm(self.goal - self.position) < 0.1
        return {"goal": self.goal, "position": self.position}, float(is_near), False, False, {}


class Joystick(Reach):
    """The same, with three settings for each axis."""

    action_space = gym.spaces.MultiDiscrete([3, 3])

    def step(self, action):
        return super().step(action - 1)


class Catch(gym.Env):
    """A paddle moves left or right to catch a pixel that falls straight down a 10 × 10 screen."""

    observation_space, action_space = gym.spaces.Box(0, 255, (10, 10, 1), np.uint8), gym.spaces.Discrete(3)

    def _screen(self):
        screen = np.zeros((10, 10, 1), np.uint8)
        screen[self.row, self.ball] = screen[9, self.paddle] = 255
        return screen

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row, (self.ball, self.paddle) = 0, self.np_random.integers(10, size=2)
        return self._screen(), {}

    def step(self, action):
        self.row, self.paddle = self.row + 1, min(max(self.paddle + action - 1, 0), 9)
        return self._screen(), float(self.row == 9 and self.ball == self.paddle), self.row == 9, False, {}


gym.register("Reach-v0", Reach, max_episode_steps=50, disable_env_checker=True)
gym.register("Joystick-v0", Joystick, max_episode_steps=50, disable_env_checker=True)
gym.register("Catch-v0", Catch, disable_env_checker=True)


def _planned(env):
    world = ulterior.World.from_gymnasium(env, discount=0.99)
    table = ulterior.plan(world, {"env_reward": 1}, soft=False).table().filter(probability=1)
    best = {int(state): action for state, action, _ in table.rows()}
    return lambda seen: best[seen.argmax()]


def _lander(env):
    from gymnasium.envs.box2d.lunar_lander import heuristic

    return lambda seen: heuristic(env, seen)


def _catcher(seen):
    screen = seen.reshape(10, 10)
    return 1 + np.sign(screen[:9].sum(axis=0).argmax() - screen[9].argmax())


EXPERTS = {
    "LunarLander-v3": _lander,
    "LunarLanderContinuous-v3": _lander,
    "FrozenLake-v1": _planned,
    "FrozenLake8x8-v1": _planned,
    "Taxi-v4": _planned,
    "Reach-v0": lambda _: lambda seen: np.clip(10 * (seen[:2] - seen[2:]), -1, 1),
    "Joystick-v0": lambda _: lambda seen: 1 + np.clip(np.round(10 * (seen[:2] - seen[2:])), -1, 1),
    "Catch-v0": lambda _: _catcher,
    "MountainCar-v0": lambda _: lambda seen: 2 * (seen[1] > 0),
    "MountainCarContinuous-v0": lambda _: lambda seen: [np.sign(seen[1]) or -1.0],
    "Acrobot-v1": lambda _: lambda seen: 2 * (seen[5] > 2 * seen[4]),
    "InvertedPendulum-v5": lambda _: lambda seen: [seen @ [0.3, 6, 0.6, 0.9]],
}
PUBLISHED = {"Pendulum-v1": ("pendulum.npz", -189.0), "CartPole-v1": ("cartpole.npz", 473.0)}


def episodes_of(name, policy, count, seed):
    return rollout.episodes(gym.make(name), policy, count, seed, np.inf)


def expert_episodes(name, count, seed):
    env = gym.make(name)
    spaces, expert = Spaces.of(env), EXPERTS[name](env)
    return episodes_of(name, lambda seen: spaces.encode([expert(seen[0])]), count, seed)


def as_lists(name, episodes):
    spaces = Spaces.of(gym.make(name))
    return [(episode.observations, spaces.decode(episode.actions), episode.ended) for episode in episodes]


def demonstrations(name, seed, count=None):
    """Ten episodes, or fifty of catching; other ones for each seed."""
    count = count or (50 if name == "Catch-v0" else 10)
    if name not in PUBLISHED:
        return as_lists(name, expert_episodes(name, count, 500 + seed))
    episodes = read_episodes(data("control") / PUBLISHED[name][0], gym.make(name), Reader())[0]
    return as_lists(name, [episodes[i] for i in np.random.default_rng(seed).choice(len(episodes), count, False)])


def mean_return(name, policy, episodes=None):
    """Over 100 episodes, or 1,000 of those that are a matter of luck."""
    episodes = episodes or (1000 if "Lake" in name else 100)
    return float(np.mean([episode.paid for episode in episodes_of(name, policy, episodes, 10_000)]))


@cache
def levels(name):
    """The mean returns of random behaviour and of the expert."""
    random = mean_return(name, rollout.random_policy(Spaces.of(gym.make(name)), np.random.default_rng(1)))
    if name in PUBLISHED:
        return random, PUBLISHED[name][1]
    return random, float(np.mean([run.paid for run in expert_episodes(name, 1000 if "Lake" in name else 100, 10_000)]))


def share(name, policy, episodes=None):
    """How far a policy has come from random to the expert."""
    random, expert = levels(name)
    return (mean_return(name, policy, episodes) - random) / (expert - random)
