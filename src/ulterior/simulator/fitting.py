"""Learning a reward in a simulator: train, judge, keep the best, and resume after an interruption."""

import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ..data.files import FilePath, check_writable
from ..data.tables import Reader
from ..errors import InputError, listing
from ..interfaces import Progress, quiet
from ..results import storage
from . import rollout
from .agent import Agent
from .demonstrations import read_episodes
from .judge import Judge
from .learner import Learner
from .result import SimulatorFit
from .reward import Inputs, LearnedReward
from .rollout import Episode
from .settings import ABSORBING, PRESETS, Settings
from .spaces import Spaces, custom, make, plain_id, time_limit

_TRIALS = 5  # episodes for judging one checkpoint
_SAVE_EVERY = 10  # seconds
# The learner passes when it has come this share of the way from random behaviour to the demonstrations.
_GOOD = 0.6


def _stops(settings: Settings, steps: int) -> list[int]:
    """The steps at which the learner is judged: up to ten, with a few whole episodes between them."""
    return np.linspace(0, steps, int(np.clip(steps // (4 * settings.random_steps), 1, 10)) + 1).astype(int)[1:].tolist()


def _check(settings: dict[str, Any]) -> None:
    for name, choices in (("preset", PRESETS), ("inputs", ("state", "state-action")), ("reward", ("neural", "linear"))):
        if settings[name] not in (None, *choices):
            raise InputError(f"In a simulator, --{name} is one of {listing(choices)}, not {settings[name]!r}.")
    for name, least in (("steps", 200), ("seed", 0), ("learning_rate", 1e-12)):
        if settings[name] is not None and not least <= settings[name] < 2**31:
            raise InputError(f"--{name.replace('_', '-')} is {settings[name]}; it must be at least {least}.")


def _split(episodes: list[Episode], seed: int) -> tuple[list[Episode], list[Episode]]:
    """A fifth is held out, unless there are too few to spare any."""
    order, held = np.random.default_rng(seed).permutation(len(episodes)), len(episodes) // 5
    return [episodes[i] for i in order[held:]], [episodes[i] for i in order[:held]]


def fit_simulator(
    demos: Any,
    env: Any,
    features: Callable[..., Any] | None,
    reader: Reader,
    *,
    reward: str | None,
    seed: int | None,
    learning_rate: float | None,
    progress: Progress | None,
    steps: int | None,
    preset: str | None,
    inputs: str | None,
    checkpoint: FilePath | None,
) -> SimulatorFit:
    _check(locals())
    if features is not None and not callable(features):
        raise InputError("In a simulator, `features` is a function of the observation, given in Python.")
    settings, made, seed, progress = PRESETS[preset or "small"], make(env), seed or 0, progress or quiet
    settings, steps = (
        settings._replace(learning_rate=learning_rate or settings.learning_rate),
        steps or settings.steps,
    )
    (episodes, notes), spaces = read_episodes(demos, made, reader), Spaces.of(made)
    if inputs == "state-action" and episodes[0].actions is None:
        raise InputError("--inputs state-action needs the demonstrations' actions.")
    if checkpoint is not None:
        check_writable(checkpoint)
    seen, linear = (
        Inputs(spaces, inputs == "state-action", features),
        (reward or ("linear" if features else "neural")) == "linear",
    )
    names = [f"obs_{i}" for i in range(spaces.observations)] + [
        f"action_{i}" for i in range(spaces.actions)
    ] * seen.with_actions
    seen = seen._replace(
        names=tuple(seen.named(episodes[0].observations[0], spaces.encode([spaces.low])[0]) if features else names)
    )
    shown, held = _split(episodes, seed)
    if not held:
        notes += (
            "With fewer than five episodes none is held out, so the learner is judged against those it learned from.",
        )
    learner = Learner(
        made,
        settings,
        steps,
        seed,
        lambda observations, actions, _: seen(observations, actions),
        episodes=shown,
        linear=linear,
    )

    longest = max(episode.decisions for episode in episodes)
    judge = Judge(learner.scaling, longest + ABSORBING * all(episode.ended for episode in episodes))
    taken = []

    def distance(policy: rollout.Policy) -> float:
        """From the same starts each time, so that checkpoints differ by their policies alone."""
        trials = rollout.episodes(made, policy, _TRIALS, seed, judge.horizon)
        taken.append(sum(trial.decisions for trial in trials))
        return judge(trials, held or shown)

    random = max(distance(rollout.random_policy(spaces, np.random.default_rng(seed))), 1e-12)
    floor = judge(shown, held) / random if held else 0.0
    # Whatever shapes the run, so that a checkpoint is never resumed with other data or another feature function.
    arrays = [*(learner.expert or {}).values(), *(episode.observations for episode in held)]
    job = repr((settings, steps, seed, linear, plain_id(env, made), [zlib.crc32(own.tobytes()) for own in arrays]))
    rounds, best, saved = [], (np.inf, 0, learner.agent(), learner.reward()), time.monotonic()
    if checkpoint is not None and Path(checkpoint).exists():
        if not isinstance(kept := storage.read(checkpoint), dict) or kept.get("job") != job:
            raise InputError(
                f"{checkpoint} is not a checkpoint of this same fit. Delete it, or name another with --checkpoint."
            )
        learner.restore(kept["learner"])
        rounds, best, taken = list(kept["rounds"]), kept["best"], list(kept["taken"])
        notes += (f"It resumed from its checkpoint at step {learner.size:,}.",)
    for stop in (stop for stop in _stops(settings, steps) if stop > learner.size):
        learner.learn(stop, progress)
        if learner.diverged:
            break
        rounds.append((stop, distance(learner.agent().policy(spaces, np.random.default_rng(seed))) / random))
        # A later checkpoint has the better reward, so it wins unless it is clearly worse.
        if rounds[-1][1] <= min(value for _, value in rounds) + 0.03:
            best = rounds[-1][1], stop, learner.agent(), learner.reward()
        if checkpoint is not None and (len(rounds) == 1 or time.monotonic() > saved + _SAVE_EVERY):
            storage.save(
                {"job": job, "learner": learner.snapshot(), "rounds": rounds, "best": best, "taken": taken}, checkpoint
            )
            saved = time.monotonic()

    converged = not learner.diverged and best[0] <= floor + (1 - _GOOD) * max(1 - floor, 0.5)
    if learner.diverged:
        reason = f"it diverged at step {learner.size:,}; lower --learning-rate"
    elif converged:
        reason = (
            f"the learner behaves like the {'held-out ' * bool(held)}demonstrations, most closely at step {best[1]:,}"
        )
    else:
        reason = "the learner does not yet behave like the demonstrations; try more --steps, or --preset large"
    if floor > 0.7:
        notes += (
            "The demonstrations differ from each other nearly as much as from random behaviour, so "
            "this verdict says little.",
        )
    measures = {
        "distance": best[0],
        "distance_between_demonstrations": floor if held else None,
        "steps": learner.size,
        "judging_steps": sum(taken),
    }
    return SimulatorFit(
        plain_id(env, made),
        spaces,
        settings,
        best[3],
        best[2],
        seen.with_actions,
        seen.names or (),
        features is not None,
        bool(converged),
        reason,
        measures,
        pl.DataFrame(rounds, {"step": pl.Int64, "distance": pl.Float64}, orient="row"),
        (judge.scaling, judge.horizon),
        notes,
        given=(custom(env, made), features),
    )


def train_fresh(
    env: Any, settings: Settings, inputs: Inputs, reward: LearnedReward, steps: int, seed: int, progress: Progress
) -> tuple[Agent | None, pl.DataFrame]:
    """The agent that earned the most of a frozen reward, and what each checkpoint earned a step."""
    _check({"steps": steps, "seed": seed} | dict.fromkeys(("preset", "inputs", "reward", "learning_rate")))
    learner = Learner(
        env, settings, steps, seed, lambda observations, actions, _: inputs(observations, actions), reward=reward
    )
    horizon, rounds, agents = time_limit(env) or 1000, [], []
    for stop in _stops(settings, steps):
        learner.learn(stop, progress)
        if learner.diverged:
            break
        agents.append(learner.agent())
        trials = rollout.episodes(
            env, agents[-1].policy(inputs.spaces, np.random.default_rng(seed)), _TRIALS, seed, horizon
        )
        totals = [
            reward(inputs(own.observations[:-1], own.actions)).sum()
            + own.ended * reward.absorbing * (horizon - own.decisions)
            for own in trials
        ]
        rounds.append((stop, float(np.mean(totals)) / horizon))
    table = pl.DataFrame(rounds, {"step": pl.Int64, "learned_reward": pl.Float64}, orient="row")
    return agents[table["learned_reward"].arg_max() or 0] if agents else None, table
