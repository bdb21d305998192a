"""Learning a reward in a simulator: train, judge, keep the best, and resume after an interruption."""

import time
import zlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ...data import archive
from ...data.features import Features, Selection
from ...data.files import FilePath, check_writable
from ...errors import FitError, InputError
from ...kernels.jit import Array
from ...models.model import Model
from ...options import Options, Progress
from ...rewards.steps import StepReward
from ...worlds.base import Demonstrations
from ...worlds.simulator.agent import Agent
from ...worlds.simulator.judge import Judge, Trials, passes, try_out
from ...worlds.simulator.reward import LearnedReward
from ...worlds.simulator.rollout import Episode
from ...worlds.simulator.settings import ABSORBING, PRESETS, Settings
from ...worlds.simulator.spaces import Env, Scaling, time_limit
from ...worlds.simulator.stage import RUNNING, Pilot, Runs, Stage
from ..estimate import Diagnostics, Estimate, Estimator
from .learner import Learner

_TRIALS = 5  # episodes for judging one checkpoint
_SAVE_EVERY = 10  # seconds
_FLOOR = "distance_between_demonstrations"


def _stops(settings: Settings, steps: int) -> list[int]:
    """The steps at which the learner is judged: up to ten, with a few whole episodes between them."""
    count = int(np.clip(steps // (4 * settings.random_steps), 1, 10))
    return np.linspace(0, steps, count + 1).astype(int)[1:].tolist()


def _take_seed(options: Options) -> int:
    seed = options.whole("seed", least=0)
    if seed >= 2**31:
        raise InputError(f"`seed` is {seed}; in a simulator it must be below 2³¹.")
    return seed


def step_reward(demos: Runs, options: Options) -> StepReward:
    """An untrained reward, with a name for each number that it sees."""
    world, first = demos.world, demos.episodes[0]
    spaces = world.spaces
    if world.with_actions and first.actions is None:
        raise InputError("`inputs='state-action'` needs the demonstrations' actions.")
    if world.needs_features:
        names = tuple(world.inputs(None).named(first.observations[0], spaces.encode([spaces.low])[0]))
    else:
        sizes = {"obs": spaces.observations, "action": spaces.actions if world.with_actions else 0}
        names = tuple(f"{stem}_{i}" for stem, size in sizes.items() for i in range(size))
    kind = options.one_of("reward", ("neural", "linear"), "linear" if world.needs_features else "neural")
    return StepReward(world, Features(world, Selection(names)), kind == "neural")


class _Best(NamedTuple):
    distance: float
    step: int
    agent: Agent
    reward: LearnedReward


@dataclass
class _Progress:
    """All that a checkpoint holds, beside the learner."""

    best: _Best
    rounds: list[tuple[int, float]]
    resumed_at: int | None = None


@dataclass(frozen=True)
class Sampled(Estimator):
    settings: Settings
    steps: int
    seed: int = 0
    checkpoint: FilePath | None = None

    rule = "sampled"

    @classmethod
    def take(cls, options: Options) -> "Sampled":
        options.one_of("method", ("causal", "maxent"), "maxent")
        settings = PRESETS[options.one_of("preset", PRESETS, "small")]
        settings = settings._replace(learning_rate=options.positive("learning_rate", settings.learning_rate))
        checkpoint = options.take("checkpoint")
        if checkpoint is not None:
            check_writable(checkpoint)
        return cls(settings, options.whole("steps", 200, settings.steps), _take_seed(options), checkpoint)

    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        reward = model.reward
        assert isinstance(demos, Runs) and isinstance(reward, StepReward)
        world, episodes = demos.world, demos.episodes
        # A fifth is held out, unless there are too few to spare any.
        shuffled = [episodes[i] for i in np.random.default_rng(self.seed).permutation(len(episodes))]
        held, shown = shuffled[: len(episodes) // 5], shuffled[len(episodes) // 5 :]
        inputs = world.inputs(reward.features.selection.names).of_steps
        learner = Learner(
            world.env, self.settings, self.steps, self.seed, inputs, episodes=shown, linear=not reward.neural
        )

        all_end = all(episode.ended for episode in episodes)
        judge = Judge(learner.scaling, int(demos.lengths.max()) + (ABSORBING if all_end else 0))
        trials = Trials(world.env, judge, judge.profile(held or shown), _TRIALS, self.seed)
        floor = trials.of_episodes(shown) if held else None
        run = self._learn(learner, trials, self._job(learner, held, reward), progress)

        best = run.best
        converged = not learner.diverged and passes(best.distance, floor)
        if learner.diverged:
            reason = f"it diverged at step {learner.size:,}; lower `learning_rate`"
        elif converged:
            against = "held-out demonstrations" if held else "demonstrations"
            reason = f"the learner behaves like the {against}, most closely at step {best.step:,}"
        else:
            reason = "the learner does not yet behave like the demonstrations; try more `steps`, or `preset='large'`"
        diagnostics = Diagnostics(
            converged,
            reason,
            measures={"distance": best.distance, _FLOOR: floor, "steps": learner.size, "judging_steps": trials.steps},
            rounds=pl.DataFrame(run.rounds, {"step": pl.Int64, "distance": pl.Float64}, orient="row"),
            notes=_notes(floor, run.resumed_at),
        )
        trained = replace(model, reward=replace(reward, function=best.reward))
        pilot = Pilot(best.agent, self.settings, judge, trials.profile)
        return Estimate(self.rule, trained, best.reward.weights, diagnostics, policy=pilot)

    def _job(self, learner: Learner, held: list[Episode], reward: StepReward) -> str:
        """Whatever shapes the run, so that a checkpoint is never resumed with other data or other features."""
        arrays = [*(learner.expert or {}).values(), *(episode.observations for episode in held)]
        checksums = [zlib.crc32(array.tobytes()) for array in arrays]
        return repr((self.settings, self.steps, self.seed, reward.neural, reward.world.outline, checksums))

    def _learn(self, learner: Learner, trials: Trials, job: str, progress: Progress) -> _Progress:
        run = _Progress(_Best(np.inf, 0, learner.agent(), learner.reward()), [])
        if self.checkpoint is not None and Path(self.checkpoint).exists():
            run = _resume(self.checkpoint, job, learner, trials)
        saved = time.monotonic()
        for stop in [stop for stop in _stops(self.settings, self.steps) if stop > learner.size]:
            learner.learn(stop, progress)
            if learner.diverged:
                break
            distance = trials.of_agent(learner.agent())
            run.rounds.append((stop, distance))
            # A later checkpoint has the better reward, so it wins unless it is clearly worse.
            if distance <= min(known for _, known in run.rounds) + 0.03:
                run.best = _Best(distance, stop, learner.agent(), learner.reward())
            if self.checkpoint is not None and (len(run.rounds) == 1 or time.monotonic() > saved + _SAVE_EVERY):
                state = {"learner": learner.snapshot(), "rounds": run.rounds, "best": run.best, "judging": trials.steps}
                archive.write({"job": job, **state}, self.checkpoint)
                saved = time.monotonic()
        return run


def _resume(checkpoint: FilePath, job: str, learner: Learner, trials: Trials) -> _Progress:
    with archive.reading(checkpoint) as (_, content, array):
        if content.get("job") != job:
            raise InputError(
                f"{checkpoint} is not a checkpoint of this same fit. Delete it, or name another with `checkpoint`."
            )
        kept = archive.decode(content, array)
    learner.restore(kept["learner"])
    trials.steps = kept["judging"]
    distance, step, (scaling, layers), (reward_scaling, *reward) = kept["best"]
    best = _Best(distance, step, Agent(Scaling(*scaling), layers), LearnedReward(Scaling(*reward_scaling), *reward))
    return _Progress(best, list(kept["rounds"]), learner.size)


def _notes(floor: float | None, resumed_at: int | None) -> tuple[str, ...]:
    notes = []
    if floor is None:
        notes.append(
            "With fewer than five episodes none is held out, so the learner is judged against those it learned from."
        )
    elif floor > 0.7:
        notes.append(
            "The demonstrations differ from each other nearly as much as from random behaviour, so this verdict "
            "says little."
        )
    if resumed_at is not None:
        notes.append(f"It resumed from its checkpoint at step {resumed_at:,}.")
    return tuple(notes)


def _earned(env: Env, agent: Agent, world: Stage, reward: StepReward, seed: int) -> float:
    """The learned reward a step, with the absorbing state's after an ending."""
    function, inputs = reward.function, world.inputs(reward.features.selection.names)
    assert function is not None
    horizon, totals = time_limit(env) or 1000, []
    for episode in try_out(env, agent, _TRIALS, seed, horizon):
        absorbed = horizon - episode.decisions if episode.ended else 0
        totals.append(
            function(inputs(episode.observations[:-1], episode.actions)).sum() + absorbed * function.absorbing
        )
    return float(np.mean(totals)) / horizon


def retrain(estimate: Estimate, world: Stage, unchanged: bool, options: Options, progress: Progress) -> Estimate:
    """The same reward with the fresh agent that earned the most of it in `world`, judged if that is `unchanged`."""
    reward, pilot, before = estimate.model.reward, estimate.policy, estimate.diagnostics
    assert isinstance(reward, StepReward) and isinstance(pilot, Pilot)
    steps, seed = options.whole("steps", 200, pilot.settings.fresh_steps), _take_seed(options)
    inputs = world.inputs(reward.features.selection.names).of_steps
    with RUNNING:
        env = world.env
        learner = Learner(env, pilot.settings, steps, seed, inputs, reward=reward.function)
        agents, rounds = [], []
        for stop in _stops(pilot.settings, steps):
            learner.learn(stop, progress)
            if learner.diverged:
                break
            agents.append(learner.agent())
            rounds.append((stop, _earned(env, agents[-1], world, reward, seed)))
        if not agents:
            raise FitError("Training diverged on this reward.")
        table = pl.DataFrame(rounds, {"step": pl.Int64, "learned_reward": pl.Float64}, orient="row")
        best = table["learned_reward"].arg_max() or 0
        profile = pilot.profile if unchanged else None
        distance = None if profile is None else Trials(env, pilot.judge, profile).of_agent(agents[best])

    fresh = f"a fresh agent, trained on the frozen reward for {rounds[-1][0]:,} steps,"
    verdict = pilot.verdict or (before.converged, before.reason)
    measures: dict[str, float | None] = {"learned_reward_a_step": rounds[best][1]}
    if distance is None:
        converged = verdict[0]
        reason = f"{fresh} has no demonstrations to be judged by" if converged else verdict[1]
    else:
        measures = {"distance": distance, _FLOOR: before.measures[_FLOOR], **measures}
        converged = passes(distance, before.measures[_FLOOR])
        reason = f"{fresh} behaves like the demonstrations"
        if not converged:
            reason = f"{fresh} does not yet behave like the demonstrations; try more `steps`, or another `seed`"
    return replace(
        estimate.diagnosed(converged=converged, reason=reason, measures=measures, rounds=table),
        model=replace(estimate.model, reward=reward.on(world, estimate.values)[0]),
        policy=pilot._replace(agent=agents[best], profile=profile, verdict=verdict),
    )
