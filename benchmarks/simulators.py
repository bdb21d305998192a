"""Learning in simulators. The environment's own reward is read only to train experts and to grade."""

import subprocess
import sys
import warnings
from collections import Counter

import gymnasium as gym
import numpy as np
import tasks
from common import CACHE, HERE, peer, report, run, timed
from tasks import PUBLISHED, demonstrations

import ulterior
from ulterior.estimators.sampled.learner import Student
from ulterior.estimators.sampled.outset import Outset
from ulterior.worlds.simulator.reward import LearnedReward, Network
from ulterior.worlds.simulator.settings import Settings
from ulterior.worlds.simulator.spaces import Spaces
from ulterior.worlds.simulator.view import View

warnings.simplefilter("ignore", ulterior.FitWarning)
SEEDS = range(5)
TUNED = ("CartPole-v1", "Pendulum-v1", "LunarLander-v3", "Reach-v0", "Catch-v0", "MountainCar-v0")
UNTUNED = ("FrozenLake-v1", "Taxi-v4", "Acrobot-v1", "InvertedPendulum-v5")
NEW = ("LunarLanderContinuous-v3", "MountainCarContinuous-v0", "FrozenLake8x8-v1", "Joystick-v0")
WITH_FRESH = ("CartPole-v1", "Pendulum-v1", "MountainCar-v0", "Taxi-v4")
# Apart from the large preset, so that tuning that does not move the bar.
LARGE_EXPERT = Settings(random_steps=5000, width=128, batch=256, learning_rate=5e-4, discount=0.99, detours=0.0)


def policy_of(name, agent):
    return agent.policy(Spaces.of(gym.make(name)), np.random.default_rng(1))


def share(name, fit, episodes=None):
    return tasks.share(name, policy_of(name, fit.actor.pilot.agent), episodes)


def verdict(fit):
    return "converged" if fit.converged else "undetermined" if "undetermined" in fit.warnings[0] else "failed"


def _graded(label, name, fits, episodes=None):
    """Prints the median, then each score with its verdict's first letter."""
    grades = [(share(name, fit, episodes), verdict(fit)) for fit in fits]
    report(label, float(np.median([score for score, _ in grades])), " ".join(f"{s:.2f}{v[0]}" for s, v in grades))
    return grades


def _tally(grades):
    for label, chosen in (("under 0.7", lambda score: score < 0.7), ("above 0.9", lambda score: score > 0.9)):
        report(f"agents {label}", dict(Counter(verdict for score, verdict in grades if chosen(score))))


def _by_default(names):
    grades = []
    for name in names:
        fits = [ulterior.fit(demonstrations(name, seed), env=name, seed=seed) for seed in SEEDS]
        grades += _graded(name, name, fits)
        if name in WITH_FRESH:
            grades += _graded("a fresh agent", name, [fit.train(seed=seed) for seed, fit in enumerate(fits)])
    _tally(grades)


def tuned():
    """Share of the way from random to the expert, on the tasks that the defaults were chosen on."""
    _by_default(TUNED)


def untuned():
    """On others that were known, and on four that were picked afterwards."""
    _by_default(UNTUNED + NEW)


def short_runs():
    """Verdicts on agents that had too little: 1,000 steps with three episodes, or with no actions; a fresh 2,000."""
    grades = []
    for name in TUNED + UNTUNED + NEW:
        fits = [ulterior.fit(demonstrations(name, seed, 3), env=name, seed=seed, steps=1000) for seed in (0, 1)]
        fits.append(ulterior.fit([(seen, None, end) for seen, _, end in demonstrations(name, 2)], env=name, steps=1000))
        fits.append(ulterior.fit(demonstrations(name, 3), env=name, steps=1000))
        grades += _graded(name, name, [*fits, fits[-1].train(steps=2000)], None if "Lake" in name else 50)
    _tally(grades)


def _own_expert(name):
    """Fifty episodes of the best checkpoint of our own learner, on a tenth of the environment's reward."""
    path = CACHE / f"{name}.npz"
    if not path.exists():
        one, rng = np.ones((1, 1), np.float32), np.random.default_rng(0)
        reward = LearnedReward(Network(View(0 * one[0], 10 * one[0]), ((one, 0 * one[0]),)), 0.99, 0.0)
        student = Student(Outset.of(gym.make(name), LARGE_EXPERT, 300_000, lambda *step: step[2][:, None], rng), reward)
        policies = []
        for stop in range(20_000, 300_001, 20_000):
            student.learn(stop, lambda _: None)
            policies.append(policy_of(name, student.agent()))
        best = max(policies, key=lambda policy: tasks.mean_return(name, policy, 10))
        observations, actions, ended = zip(*tasks.as_lists(name, tasks.episodes_of(name, best, 50, 0)), strict=True)
        arrays = {"obs": np.concatenate(observations), "acts": np.concatenate(actions), "terminal": ended}
        np.savez(path, **arrays, indices=np.cumsum(list(map(len, actions)))[:-1], level=tasks.mean_return(name, best))
    PUBLISHED[name] = path, float(np.load(path)["level"])


def locomotion(name, seeds=range(3)):
    _own_expert(name)
    for seed in seeds:
        seconds, fit = timed(lambda: ulterior.fit(demonstrations(name, seed), env=name, preset="large", seed=seed), 1)
        report(f"{name}, seed {seed}", f"{share(name, fit, 30):.2f}, {verdict(fit)}", f"{seconds:.0f} s")
        fresh = fit.train(seed=seed)
        report(f"a fresh agent, seed {seed}", f"{share(name, fresh, 30):.2f}, {verdict(fresh)}")


def hopper():
    """The large preset, three seeds."""
    locomotion("Hopper-v5")


def cheetah():
    """The large preset, three seeds."""
    locomotion("HalfCheetah-v5")


def _to_expert_level(name, seed):
    """The first budget, by thousands, whose whole fit gives an expert agent, and a new process's time for it."""
    for steps in range(1000, 20_001, 1000):
        if share(name, ulterior.fit(demonstrations(name, seed), env=name, seed=seed, steps=steps)) >= 0.9:
            code = (
                f"import simulators as s, time; d = s.demonstrations({name!r}, {seed}); s.ulterior.fit; t = "
                f"time.perf_counter(); s.ulterior.fit(d, env={name!r}, seed={seed}, steps={steps}); "
                "print(time.perf_counter() - t)"
            )
            return steps, float(
                subprocess.run([sys.executable, "-c", code], cwd=HERE, capture_output=True, check=True).stdout
            )
    return np.inf, np.inf


def against_airl():
    """Steps and seconds to expert level, compilation included, beside imitation's AIRL with PPO."""
    for name in TUNED[:2]:
        random, expert = tasks.levels(name)
        steps, seconds = np.median([_to_expert_level(name, seed) for seed in SEEDS], axis=0)
        observations, actions, _ = zip(*demonstrations(name, 0), strict=True)
        np.savez(CACHE / "demos.npz", *observations, *actions)
        theirs = peer("imitation", "airl", name, CACHE / "demos.npz", expert - 0.1 * (expert - random))
        report(name, steps, seconds, theirs, theirs["steps"] / steps, theirs["seconds"] / seconds)


if __name__ == "__main__":
    run([tuned, untuned, short_runs, against_airl, hopper, cheetah])
