"""Running a policy in an environment, single or vectorised."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from ..errors import FitError
from ..kernels.jit import Array
from .spaces import Spaces, flattened, single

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


def _single(env: Any, policy: Policy, seed: int, longest: float) -> Iterator[Step]:
    spaces, space, raw = Spaces.of(env), env.observation_space, env.reset(seed=seed)[0]
    while True:
        now, age, over = flattened(space, [raw]), 0, False
        while not over:
            action, age = policy(now), age + 1
            chosen = spaces.decode(action)[0]
            raw, paid, ended, cut_off, _ = env.step(int(chosen) if spaces.choices else chosen)
            after, over = flattened(space, [raw]), ended or cut_off or age >= longest
            yield Step(0, now[0], action[0], after[0], bool(ended), over and not ended, float(paid))
            now = after
        raw = env.reset()[0]


def _vector(env: Any, policy: Policy, seed: int, longest: float) -> Iterator[Step]:
    spaces, space, mode = (
        Spaces.of(env),
        single(env, "observation"),
        env.metadata.get("autoreset_mode", gym.vector.AutoresetMode.NEXT_STEP),
    )

    def flat(batch: Any) -> Array:
        return flattened(space, list(gym.vector.utils.iterate(env.observation_space, batch)))

    now, resetting, age = flat(env.reset(seed=seed)[0]), np.zeros(env.num_envs, bool), np.zeros(env.num_envs)
    while True:
        actions = policy(now)
        raw, paid, ended, cut_off, info = env.step(spaces.decode(actions))
        after, over, age = flat(raw), ended | cut_off, age + ~resetting
        # By default the step after an ending ignores its action and only resets.
        for i in np.flatnonzero(~resetting).tolist():
            final = over[i] and mode == gym.vector.AutoresetMode.SAME_STEP
            following = flattened(space, [info["final_obs"][i]])[0] if final else after[i]
            yield Step(
                i,
                now[i],
                actions[i],
                following,
                bool(ended[i]),
                bool((cut_off[i] or age[i] >= longest) and not ended[i]),
                float(paid[i]),
            )
        now, resetting, age = (
            after,
            over & (mode == gym.vector.AutoresetMode.NEXT_STEP),
            age * (~over & (age < longest)),
        )
        if over.any() and mode == gym.vector.AutoresetMode.DISABLED:
            now = flat(env.reset(options={"reset_mask": over})[0])


def steps(env: Any, policy: Policy, seed: int, longest: float = np.inf) -> Iterator[Step]:
    """Steps without end, from a fresh reset. No step leads from one episode into the next."""
    run = _vector if isinstance(env, gym.vector.VectorEnv) else _single
    for step in run(env, policy, seed, longest):
        if not np.isfinite(step.following).all():
            raise FitError("The environment gave an observation that is not finite.")
        yield step


def episodes(env: Any, policy: Policy, count: int, seed: int, longest: float) -> list[Episode]:
    """Whole episodes, each from a reset. A vector environment's copies give one at a time, so none is favoured."""
    copies, done = getattr(env, "num_envs", 1), list[Episode]()
    while len(done) < count:
        running: dict[int, list[Step]] = {copy: [] for copy in range(min(copies, count - len(done)))}
        for step in steps(env, policy, seed + len(done), longest):
            if (own := running.get(step.copy)) is not None:
                own.append(step)
                if step.ended or step.cut_off:
                    _, seen, actions, _, _, _, paid = zip(*running.pop(step.copy), strict=True)
                    done.append(
                        Episode(np.array([*seen, step.following]), np.array(actions), step.ended, 1.0, sum(paid))
                    )
            if not running:
                break
    return done


def random_policy(spaces: Spaces, rng: np.random.Generator) -> Policy:
    if spaces.choices:
        return lambda now: np.eye(spaces.choices, dtype=np.float32)[rng.integers(spaces.choices, size=len(now))]
    return lambda now: rng.uniform(-1, 1, (len(now), spaces.actions)).astype(np.float32)
