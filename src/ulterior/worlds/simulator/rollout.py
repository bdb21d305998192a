"""Running a policy in an environment, single or vectorised."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from ...errors import FitError
from ...kernels.jit import Array
from .environments import Env, single
from .spaces import Raw, Spaces, flattened

Policy = Callable[[Array], Array]  # from flat observations to coded actions


class Episode(NamedTuple):
    """One more observation than actions, unless the final one was not logged."""

    observations: Array
    actions: Array | None  # coded
    ended: bool  # as opposed to cut off
    weight: float = 1.0
    paid: float = 0.0  # the environment's own total reward, which learning never reads

    @property
    def decisions(self) -> int:
        return len(self.observations) - 1 if self.actions is None else len(self.actions)


class Step(NamedTuple):
    copy: int  # of a vector environment
    observation: Array
    action: Array
    following: Array
    ended: bool
    cut_off: bool
    paid: float


def _single(env: gym.Env[Raw, Raw], policy: Policy, seed: int, longest: float) -> Iterator[Step]:
    spaces, space = Spaces.of(env), env.observation_space
    is_number = isinstance(env.action_space, gym.spaces.Discrete)
    raw, _ = env.reset(seed=seed)
    while True:
        now = flattened(space, [raw])
        for age in itertools.count(1):
            action = policy(now)
            chosen = spaces.decode(action)[0]
            raw, paid, ended, cut_off, _ = env.step(int(chosen) if is_number else chosen)
            after = flattened(space, [raw])
            over = ended or cut_off or age >= longest
            yield Step(0, now[0], action[0], after[0], bool(ended), over and not ended, float(paid))
            now = after
            if over:
                break
        raw, _ = env.reset()


def _vector(env: gym.vector.VectorEnv[Raw, Raw, Raw], policy: Policy, seed: int, longest: float) -> Iterator[Step]:
    spaces, space = Spaces.of(env), single(env, "observation")
    modes = gym.vector.AutoresetMode
    mode = env.metadata.get("autoreset_mode", modes.NEXT_STEP)

    def flat(batch: Raw) -> Array:
        return flattened(space, list(gym.vector.utils.iterate(env.observation_space, batch)))

    now = flat(env.reset(seed=seed)[0])
    resetting = np.zeros(env.num_envs, bool)
    age = np.zeros(env.num_envs)
    while True:
        actions = policy(now)
        raw, paid, ended, cut_off, info = env.step(spaces.decode(actions))
        after = flat(raw)
        over = ended | cut_off
        age += ~resetting
        stopped = (cut_off | (age >= longest)) & ~ended
        # By default the step after an ending ignores its action and only resets.
        for i in np.flatnonzero(~resetting).tolist():
            was_reset = over[i] and mode == modes.SAME_STEP
            following = flattened(space, [info["final_obs"][i]])[0] if was_reset else after[i]
            yield Step(i, now[i], actions[i], following, bool(ended[i]), bool(stopped[i]), float(paid[i]))
        now = after
        resetting = over & (mode == modes.NEXT_STEP)
        age[over | (age >= longest)] = 0
        if over.any() and mode == modes.DISABLED:
            now = flat(env.reset(options={"reset_mask": over})[0])


def steps(env: Env, policy: Policy, seed: int, longest: float = np.inf) -> Iterator[Step]:
    """Steps without end, from a fresh reset. No step leads from one episode into the next."""
    arguments = policy, seed, longest
    for step in _vector(env, *arguments) if isinstance(env, gym.vector.VectorEnv) else _single(env, *arguments):
        if not np.isfinite(step.following).all():
            raise FitError("The environment gave an observation that is not finite.")
        yield step


def episodes(env: Env, policy: Policy, count: int, seed: int, longest: float) -> list[Episode]:
    """Whole episodes, each from a reset. A vector environment's copies give one at a time, so none is favoured."""
    copies = env.num_envs if isinstance(env, gym.vector.VectorEnv) else 1
    done: list[Episode] = []
    while len(done) < count:
        running: dict[int, list[Step]] = {copy: [] for copy in range(min(copies, count - len(done)))}
        for step in steps(env, policy, seed + len(done), longest):
            if step.copy in running:
                running[step.copy].append(step)
                if step.ended or step.cut_off:
                    done.append(_episode(running.pop(step.copy)))
            if not running:
                break
    return done


def _episode(taken: list[Step]) -> Episode:
    observations = np.array([*(step.observation for step in taken), taken[-1].following])
    actions = np.array([step.action for step in taken])
    return Episode(observations, actions, taken[-1].ended, paid=sum(step.paid for step in taken))


def random_policy(spaces: Spaces, rng: np.random.Generator) -> Policy:
    if spaces.choices:
        return lambda now: spaces.one_hot(rng.integers(spaces.choices, size=len(now)))
    return lambda now: rng.uniform(-1, 1, (len(now), spaces.actions)).astype(np.float32)


def with_detours(policy: Policy, spaces: Spaces, rng: np.random.Generator, chance: Callable[[], float]) -> Policy:
    """By `chance`, a random action is kept up for a random while. That gets much further than one draw a step."""
    draw = random_policy(spaces, rng)
    kept, left = np.empty(0), 0

    def act(now: Array) -> Array:
        nonlocal kept, left
        if not left:
            if rng.random() >= chance():
                return policy(now)
            kept, left = draw(now), min(rng.zipf(1.7), 50)
        left -= 1
        return kept

    return act
