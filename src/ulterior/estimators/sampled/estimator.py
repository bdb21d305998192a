"""Learning a reward in a simulator: clone, train, keep the best agent, and judge it afresh."""

import time
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ...data import archive
from ...data.files import FilePath, check_writable
from ...errors import InputError
from ...kernels.jit import Array
from ...models.model import Model
from ...options import Options, Progress
from ...rewards.steps import StepReward
from ...worlds.base import Demonstrations
from ...worlds.simulator.agent import Agent
from ...worlds.simulator.environments import time_limit
from ...worlds.simulator.judge import Judge
from ...worlds.simulator.reward import LearnedReward
from ...worlds.simulator.settings import ABSORBING, Settings
from ...worlds.simulator.stage import Pilot, Runs
from ...worlds.simulator.verdict import Evidence, Trials, Verdict
from ..estimate import Diagnostics, Estimate, Estimator
from .imitator import Imitator
from .listed import Census, fit_exactly
from .outset import Outset, cloned_agent
from .recipe import take_preset, take_seed, take_steps, with_function

_SAVE_EVERY = 10  # seconds
_TIE = 0.02  # of unlikeness
_ADVICE = "try more `steps`, or `preset='large'`"


class _Run(NamedTuple):
    """What training came to."""

    agent: Agent
    reward: LearnedReward
    rounds: list[tuple[int, float]]
    steps: int
    diverged: bool = False
    resumed_at: int | None = None


@dataclass(frozen=True)
class Sampled(Estimator):
    settings: Settings
    steps: int
    seed: int = 0
    checkpoint: FilePath | None = None

    rule = "sampled"

    @classmethod
    def take(cls, options: Options, reward: StepReward) -> "Sampled":
        options.one_of("method", ("causal", "maxent"), "maxent")
        settings = take_preset(options)
        checkpoint = None
        if not reward.is_exact:
            settings = settings._replace(learning_rate=options.positive("learning_rate", settings.learning_rate))
            checkpoint = options.take("checkpoint")
        if checkpoint is not None:
            check_writable(checkpoint)
        return cls(settings, take_steps(options, settings.steps), take_seed(options), checkpoint)

    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        reward, rng = model.reward, np.random.default_rng(self.seed)
        assert isinstance(demos, Runs) and isinstance(reward, StepReward)
        world, episodes = demos.world, demos.episodes
        # A fifth is held out, unless there are too few to spare any.
        shuffled = [episodes[i] for i in rng.permutation(len(episodes))]
        held, shown = shuffled[: len(episodes) // 5], shuffled[len(episodes) // 5 :]
        inputs = world.inputs(reward.features.selection.names)
        progress("cloning")
        outset = Outset.of(world.env, self.settings, self.steps, inputs.of_steps, rng, shown)
        clone = cloned_agent(outset)

        longest = int(demos.lengths.max())
        if any(episode.ended for episode in episodes):
            longest = min(time_limit(world.env) or 3 * longest, 10 * longest + ABSORBING)
        judge = Judge(outset.view, longest)
        choosing = Trials(world.env, judge, Evidence.of(judge, shown, []), self.seed)
        if reward.is_exact:
            census = Census(world.env)
            census.explore(self.steps, rng, progress)
            function, agent = fit_exactly(
                census, shown, inputs, not reward.tabular, self.settings.discount, self.seed, progress
            )
            run = _Run(agent, function, [], self.steps)
        else:
            aims_to_end = choosing.evidence.shown.aim_to_end
            imitator = Imitator(outset, clone, linear=not reward.neural, is_raw=inputs.is_raw, aims_to_end=aims_to_end)
            run = self._learn(imitator, choosing, reward, progress)

        progress("judging")
        rivals = {"learner": run.agent} | ({} if clone is None else {"cloning": clone})
        scores = {name: choosing(agent, self.seed + 1).unlikeness for name, agent in rivals.items() if len(rivals) > 1}
        is_cloned = bool(scores) and scores["cloning"] < scores["learner"]
        pilot = Pilot(
            rivals["cloning" if is_cloned else "learner"], self.settings, judge, Evidence.of(judge, episodes, held)
        )
        finding = choosing(pilot.agent, self.seed + 2, evidence=pilot.evidence)
        verdict = finding.verdict("the clone" if is_cloned else "the learner", _ADVICE)
        if run.diverged:
            verdict = Verdict(False, f"it diverged at step {run.steps:,}; lower `learning_rate`")
        measures = {f"unlikeness_of_{name}": score for name, score in scores.items()}
        diagnostics = Diagnostics(
            verdict.passes,
            verdict.reason,
            judged=verdict.judged,
            measures={**finding.measures, **measures, "steps": run.steps, "judging_steps": choosing.steps},
            rounds=pl.DataFrame(run.rounds, {"step": pl.Int64, "distance": pl.Float64}, orient="row"),
            notes=_notes(run, bool(held), is_cloned and scores["learner"] > scores["cloning"] + 0.1),
        )
        trained, weights = with_function(model, run.reward)
        return Estimate("causal" if reward.is_exact else self.rule, trained, weights, diagnostics, policy=pilot)

    def _job(self, imitator: Imitator, reward: StepReward) -> str:
        """Whatever shapes the run, so that a checkpoint is never resumed with other data or other features."""
        checksums = [zlib.crc32(array.tobytes()) for array in imitator.expert]
        return repr((self.settings, self.steps, self.seed, reward.neural, reward.world.outline, checksums))

    def _learn(self, imitator: Imitator, trials: Trials, reward: StepReward, progress: Progress) -> _Run:
        job, saved = self._job(imitator, reward), time.monotonic()
        best, rounds, resumed_at = imitator.snapshot(), [], None
        if self.checkpoint is not None and Path(self.checkpoint).exists():
            kept = _resumed(self.checkpoint, job)
            imitator.restore(kept["learner"], kept["memory"])
            best, rounds, resumed_at = kept["best"], list(kept["rounds"]), imitator.size
            trials.steps = kept["judging"]
        for stop in imitator.stops():
            imitator.learn(stop, progress)
            if imitator.diverged:
                break
            unlikeness = trials(imitator.agent(), self.seed, effort=0.3).unlikeness
            rounds.append((stop, unlikeness))
            # A later checkpoint has the better reward, so it wins unless it is clearly worse.
            if unlikeness <= min(known for _, known in rounds) + _TIE:
                best = imitator.snapshot()
            if self.checkpoint is not None and (len(rounds) == 1 or time.monotonic() > saved + _SAVE_EVERY):
                state = {"learner": imitator.snapshot(), "memory": imitator.remembered, "best": best}
                archive.write({"job": job, **state, "rounds": rounds, "judging": trials.steps}, self.checkpoint)
                saved = time.monotonic()
        steps, diverged = imitator.size, imitator.diverged
        imitator.restore(best)
        return _Run(imitator.agent(), imitator.reward(), rounds, steps, diverged, resumed_at)


def _resumed(checkpoint: FilePath, job: str) -> archive.Document:
    with archive.reading(checkpoint) as (_, content, array):
        if content.get("job") != job:
            raise InputError(
                f"{checkpoint} is not a checkpoint of this same fit. Delete it, or name another with `checkpoint`."
            )
        return archive.decode(content, array)


def _notes(run: _Run, has_held_out: bool, is_outdone: bool) -> tuple[str, ...]:
    notes = []
    if run.resumed_at is not None:
        notes.append(f"It resumed from its checkpoint at step {run.resumed_at:,}.")
    if is_outdone:
        notes.append(
            "Cloning came much closer to the demonstrations than the learner, so the agent is the clone, and the "
            "verdict says nothing of the reward. To try that, `train` a fresh agent on it."
        )
    if not has_held_out:
        notes.append("With fewer than five episodes none is held out, so no actions are predicted.")
    return tuple(notes)
