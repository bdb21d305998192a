"""Learning a reward in a simulator: train, judge, keep the best, and resume after an interruption."""

import time
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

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
from .judge import Judge, passes
from .learner import Learner
from .result import SimulatorFit
from .reward import Inputs, LearnedReward
from .rollout import Episode
from .settings import ABSORBING, PRESETS, Settings
from .spaces import Spaces, custom, make, plain_id, time_limit

_TRIALS = 5  # episodes for judging one checkpoint
_SAVE_EVERY = 10  # seconds


def _stops(settings: Settings, steps: int) -> list[int]:
    """The steps at which the learner is judged: up to ten, with a few whole episodes between them."""
    return np.linspace(0, steps, int(np.clip(steps // (4 * settings.random_steps), 1, 10)) + 1).astype(int)[1:].tolist()


def _check(**given: Any) -> None:
    for name, choices in (("preset", PRESETS), ("inputs", ("state", "state-action")), ("reward", ("neural", "linear"))):
        if given.get(name) not in (None, *choices):
            raise InputError(f"In a simulator, --{name} is one of {listing(choices)}, not {given[name]!r}.")
    for name, least in (("steps", 200), ("seed", 0), ("learning_rate", 1e-12)):
        if given.get(name) is not None and not least <= given[name] < 2**31:
            raise InputError(f"--{name.replace('_', '-')} is {given[name]}; it must be at least {least}.")


def _split(episodes: list[Episode], seed: int) -> tuple[list[Episode], list[Episode]]:
    """A fifth is held out, unless there are too few to spare any."""
    order, held = np.random.default_rng(seed).permutation(len(episodes)), len(episodes) // 5
    return [episodes[i] for i in order[held:]], [episodes[i] for i in order[:held]]


def _inputs(spaces: Spaces, first: Episode, with_actions: bool, features: Any) -> Inputs:
    if features is not None and not callable(features):
        raise InputError("In a simulator, `features` is a function of the observation, given in Python.")
    if with_actions and first.actions is None:
        raise InputError("--inputs state-action needs the demonstrations' actions.")
    inputs = Inputs(spaces, with_actions, features)
    if features is not None:
        return inputs._replace(names=tuple(inputs.named(first.observations[0], spaces.encode([spaces.low])[0])))
    sizes = {"obs": spaces.observations, "action": spaces.actions if with_actions else 0}
    return inputs._replace(names=tuple(f"{stem}_{i}" for stem, size in sizes.items() for i in range(size)))


class _Trials:
    """Judges policies against some episodes: 0 is alike, and 1 is as far as random behaviour."""

    def __init__(self, env: Any, judge: Judge, episodes: list[Episode], seed: int) -> None:
        self.env, self.judge, self.profile, self.seed = env, judge, judge.profile(episodes), seed
        self.steps, self.unit = 0, 1.0
        self.unit = max(self(None), 1e-12)

    def __call__(self, agent: Agent | None) -> float:
        """From the same starts each time, so that checkpoints differ by their policies alone."""
        trials = _try(self.env, agent, self.seed, self.judge.horizon)
        self.steps += sum(trial.decisions for trial in trials)
        return self.judge(trials, self.profile) / self.unit


def _try(env: Any, agent: Agent | None, seed: int, horizon: int) -> list[Episode]:
    policy = rollout.random_policy if agent is None else agent.policy
    return rollout.episodes(env, policy(Spaces.of(env), np.random.default_rng(seed)), _TRIALS, seed, horizon)


class _Best(NamedTuple):
    distance: float
    step: int
    agent: Agent
    reward: LearnedReward


def _learn(
    learner: Learner, trials: _Trials, stops: list[int], checkpoint: FilePath | None, job: str, progress: Progress
) -> tuple[_Best, list[tuple[int, float]], tuple[str, ...]]:
    """The best stop, each one's distance, and notes. `job` names the fit that a checkpoint belongs to."""
    rounds, best, saved = [], _Best(np.inf, 0, learner.agent(), learner.reward()), time.monotonic()
    notes: tuple[str, ...] = ()
    if checkpoint is not None and Path(checkpoint).exists():
        if not isinstance(kept := storage.read(checkpoint), dict) or kept.get("job") != job:
            raise InputError(
                f"{checkpoint} is not a checkpoint of this same fit. Delete it, or name another with --checkpoint."
            )
        learner.restore(kept["learner"])
        rounds, best, trials.steps = list(kept["rounds"]), _Best(*kept["best"]), kept["judging"]
        notes = (f"It resumed from its checkpoint at step {learner.size:,}.",)
    for stop in (stop for stop in stops if stop > learner.size):
        learner.learn(stop, progress)
        if learner.diverged:
            break
        rounds.append((stop, distance := trials(learner.agent())))
        # A later checkpoint has the better reward, so it wins unless it is clearly worse.
        if distance <= min(value for _, value in rounds) + 0.03:
            best = _Best(distance, stop, learner.agent(), learner.reward())
        if checkpoint is not None and (len(rounds) == 1 or time.monotonic() > saved + _SAVE_EVERY):
            state = {"job": job, "learner": learner.snapshot(), "rounds": rounds, "best": best, "judging": trials.steps}
            storage.save(state, checkpoint)
            saved = time.monotonic()
    return best, rounds, notes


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
    _check(preset=preset, inputs=inputs, reward=reward, steps=steps, seed=seed, learning_rate=learning_rate)
    if checkpoint is not None:
        check_writable(checkpoint)
    settings, made, seed = PRESETS[preset or "small"], make(env), seed or 0
    settings, steps = settings._replace(learning_rate=learning_rate or settings.learning_rate), steps or settings.steps
    (episodes, notes), spaces = read_episodes(demos, made, reader), Spaces.of(made)
    seen = _inputs(spaces, episodes[0], inputs == "state-action", features)
    linear = (reward or ("linear" if features else "neural")) == "linear"
    shown, held = _split(episodes, seed)
    learner = Learner(made, settings, steps, seed, seen.of_steps, episodes=shown, linear=linear)

    longest = max(episode.decisions for episode in episodes)
    judge = Judge(learner.scaling, longest + ABSORBING * all(episode.ended for episode in episodes))
    trials = _Trials(made, judge, held or shown, seed)
    floor = judge(shown, trials.profile) / trials.unit if held else None
    # Whatever shapes the run, so that a checkpoint is never resumed with other data or another feature function.
    arrays = [*(learner.expert or {}).values(), *(episode.observations for episode in held)]
    job = repr((settings, steps, seed, linear, plain_id(env, made), [zlib.crc32(own.tobytes()) for own in arrays]))
    best, rounds, resumed = _learn(learner, trials, _stops(settings, steps), checkpoint, job, progress or quiet)

    converged = not learner.diverged and passes(best.distance, floor)
    if learner.diverged:
        reason = f"it diverged at step {learner.size:,}; lower --learning-rate"
    elif converged:
        against = "held-out demonstrations" if held else "demonstrations"
        reason = f"the learner behaves like the {against}, most closely at step {best.step:,}"
    else:
        reason = "the learner does not yet behave like the demonstrations; try more --steps, or --preset large"
    if floor is None:
        notes += (
            "With fewer than five episodes none is held out, so the learner is judged against those it learned from.",
        )
    elif floor > 0.7:
        notes += (
            "The demonstrations differ from each other nearly as much as from random behaviour, so "
            "this verdict says little.",
        )
    measures = {"distance": best.distance, "distance_between_demonstrations": floor, "steps": learner.size}
    return SimulatorFit(
        env_id=plain_id(env, made),
        spaces=spaces,
        settings=settings,
        learned=best.reward,
        agent=best.agent,
        with_actions=seen.with_actions,
        names=seen.names or (),
        needs_features=features is not None,
        converged=converged,
        reason=reason,
        measures=measures | {"judging_steps": trials.steps},
        rounds=pl.DataFrame(rounds, {"step": pl.Int64, "distance": pl.Float64}, orient="row"),
        judged=(judge.scaling, judge.horizon),
        notes=notes + resumed,
        given=(custom(env, made), features),
        profile=trials.profile,
    )


def train_fresh(
    env: Any, settings: Settings, inputs: Inputs, reward: LearnedReward, steps: int, seed: int, progress: Progress
) -> tuple[Agent | None, pl.DataFrame]:
    """The agent that earned the most of a frozen reward, and what each checkpoint earned a step."""
    _check(steps=steps, seed=seed)
    learner = Learner(env, settings, steps, seed, inputs.of_steps, reward=reward)
    horizon, rounds, agents = time_limit(env) or 1000, [], []
    for stop in _stops(settings, steps):
        learner.learn(stop, progress)
        if learner.diverged:
            break
        agents.append(learner.agent())
        totals = [
            reward(inputs(own.observations[:-1], own.actions)).sum()
            + own.ended * reward.absorbing * (horizon - own.decisions)
            for own in _try(env, agents[-1], seed, horizon)
        ]
        rounds.append((stop, float(np.mean(totals)) / horizon))
    table = pl.DataFrame(rounds, {"step": pl.Int64, "learned_reward": pl.Float64}, orient="row")
    return agents[table["learned_reward"].arg_max() or 0] if agents else None, table
