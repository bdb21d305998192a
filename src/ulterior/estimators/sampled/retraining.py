"""A fresh agent for a frozen reward."""

from dataclasses import replace

import numpy as np
import polars as pl

from ...errors import FitError
from ...options import Options, Progress
from ...rewards.steps import StepReward
from ...worlds.simulator.agent import Agent
from ...worlds.simulator.environments import Env, time_limit
from ...worlds.simulator.reward import Inputs, LearnedReward
from ...worlds.simulator.stage import RUNNING, Pilot, Stage
from ...worlds.simulator.verdict import Trials, Verdict, try_out
from ..estimate import Estimate
from .learner import Student
from .listed import Census, plan_exactly
from .outset import Outset
from .recipe import take_seed, take_steps

_EQUAL = 0.01  # the learned reward a step within which checkpoints tie, and the most like the demonstrations is kept


def _earned(env: Env, agent: Agent, inputs: Inputs, reward: LearnedReward, seed: int) -> float:
    """The learned reward a step, with the absorbing state's after an ending."""
    horizon, totals = time_limit(env) or 1000, []
    for episode in try_out(env, agent, 5, seed, horizon):
        absorbed = (horizon - episode.decisions) * episode.ended * reward.absorbing_at(episode.observations[-1:])[0]
        totals.append(reward(inputs(episode.observations[:-1], episode.actions)).sum() + absorbed)
    return float(np.mean(totals)) / horizon


def _agents(
    env: Env, reward: StepReward, pilot: Pilot, inputs: Inputs, steps: int, seed: int, progress: Progress
) -> dict[int, Agent]:
    """By the step that each was taken at."""
    rng, agents = np.random.default_rng(seed), {}
    assert reward.function is not None
    if reward.is_exact:
        census = Census(env)
        census.explore(steps, rng, progress)
        return {steps: plan_exactly(census, inputs, reward.function)}
    student = Student(
        Outset.of(env, pilot.settings, steps, inputs.of_steps, rng, view=pilot.judge.view), reward.function
    )
    for stop in student.stops():
        student.learn(stop, progress)
        if student.diverged:
            break
        agents[stop] = student.agent()
    return agents


def retrain(estimate: Estimate, world: Stage, unchanged: bool, options: Options, progress: Progress) -> Estimate:
    """The same reward with the fresh agent that earned the most of it in `world`, judged if that is `unchanged`."""
    reward, pilot, before = estimate.model.reward, estimate.policy, estimate.diagnostics
    assert isinstance(reward, StepReward) and reward.function is not None and isinstance(pilot, Pilot)
    steps, seed = take_steps(options, pilot.settings.fresh_steps), take_seed(options)
    inputs, evidence = world.inputs(reward.features.selection.names), pilot.evidence if unchanged else None
    with RUNNING:
        env = world.env
        agents = _agents(env, reward, pilot, inputs, steps, seed, progress)
        if not agents:
            raise FitError("Training diverged on this reward.")
        earned = {stop: _earned(env, agent, inputs, reward.function, seed) for stop, agent in agents.items()}
        best = max(earned, key=earned.__getitem__)
        finding = None
        if evidence is not None:
            trials = Trials(env, pilot.judge, evidence, seed)
            equals = [stop for stop in agents if earned[stop] >= earned[best] - _EQUAL * reward.function.unit]
            if len(equals) > 1:
                best = min(equals, key=lambda stop: trials(agents[stop], seed, effort=0.2).unlikeness)
            finding = trials(agents[best], seed + 1)

    fresh = f"a fresh agent, trained on the frozen reward for {max(agents):,} steps,"
    had_converged, why = pilot.verdict or (before.converged, before.why)
    measures: dict[str, float | None] = {"learned_reward_a_step": earned[best]}
    if finding is not None:
        measures = {**finding.measures, **measures}
        verdict = finding.verdict(fresh, "try more `steps`, or another `seed`", by_actions=False)
    elif had_converged:
        verdict = Verdict(
            True, f"{fresh} has no demonstrations to be judged by; its reward had converged", judged=False
        )
    else:
        verdict = Verdict(False, f"{fresh} was not judged, and its reward had not converged: {why}")
    table = pl.DataFrame(list(earned.items()), {"step": pl.Int64, "learned_reward": pl.Float64}, orient="row")
    return replace(
        estimate.diagnosed(
            converged=verdict.passes,
            reason=verdict.reason,
            judged=verdict.judged,
            measures=measures,
            rounds=table,
            notes=(),
        ),
        model=replace(estimate.model, reward=reward.on(world, estimate.values)[0]),
        policy=pilot._replace(agent=agents[best], evidence=evidence, verdict=(had_converged, why)),
    )
