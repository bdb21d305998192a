"""Continuous logs, with no simulator. The machines and the control tasks' episodes are simulated."""

import sys
import warnings

import gymnasium as gym
import numpy as np
import polars as pl
import tasks
from common import CACHE, HERE, command, data, peer, report, run, timed
from scipy.spatial import KDTree

import ulterior
from ulterior.estimators.sampled.outset import Outset, cloned_agent
from ulterior.worlds.simulator.rollout import Episode
from ulterior.worlds.simulator.settings import Settings
from ulterior.worlds.simulator.spaces import Spaces

sys.path.append(str(HERE.parent / "tests"))
from simulated import MACHINE, MACHINE_TERMS, fit_machines, machines

warnings.simplefilter("ignore", ulterior.FitWarning)
TRUTH = np.array(list(MACHINE.values()))


def coverage():
    """The machine problem, 300 data sets: mean weights over the truth, and how often 95% intervals cover."""
    for idle in (0, 8):
        tables = np.array([fit_machines(machines(1000 + seed, idle)).intervals()[:, 1:] for seed in range(300)])
        weight, low, high = tables.transpose(2, 0, 1)
        covers = (low < TRUTH) & (high > TRUTH)
        report(
            f"{2 + idle} columns", (weight.mean(axis=0) / TRUTH).round(3), covers.mean(axis=0).round(3), covers.mean()
        )


def against_econirl():
    """Seconds, and the root mean square of the weights' relative errors over three data sets."""
    methods = [
        ("td-ccp", 3),
        ("td-ccp, no errors", 2),
        ("td-ccp, no errors", 3),
        ("td-ccp, no errors", 4),
        ("gladius", 0),
    ]
    for idle in (0, 8):
        found = {}
        for seed in range(3):
            demos = machines(seed, idle)
            seconds, fit = timed(lambda: fit_machines(demos))
            found.setdefault("ours", []).append((seconds, list(fit.weights.values())))
            arrays = {"states": fit.world.table.frame.to_numpy(), "features": fit.features.values.T.reshape(-1, 2, 3)}
            np.savez(
                CACHE / "log.npz",
                **arrays,
                episode=demos["episode"],
                action=1 * (demos["action"] == "replace").to_numpy(),
            )
            for method in methods if seed == 0 else methods[:-1]:
                theirs = peer("econirl", CACHE / "log.npz", *method, script="econirl_logs")
                found.setdefault(method, []).append((theirs["seconds"], theirs["weights"]))
        for method, runs in found.items():
            seconds, weights = zip(*runs, strict=True)
            report(f"{2 + idle} columns", method, np.median(seconds), np.sqrt(np.mean((weights / TRUTH - 1) ** 2)))


def a_million():
    """A whole process on a million decisions of ten columns: seconds and gigabytes."""
    demos = machines(0, 8, episodes=20_000)
    demos.write_parquet(CACHE / "machines.parquet")
    options = "--continuous", ",".join(demos.columns[2:-1]), "--use", MACHINE_TERMS, "--discount", 0.95
    report("a million", *command("fit", CACHE / "machines.parquet", *options, "--out", CACHE / "machines.ulterior"))
    report(
        "over the truth", (np.array(list(ulterior.load(CACHE / "machines.ulterior").weights.values())) / TRUTH).round(3)
    )


def following():
    """Held-out log-likelihood a decision, with the action recoded as −1, 0 or 1."""
    recoded = pl.col("action").round().clip(-1, 1).cast(int)
    shown, held = (
        pl.read_csv(data("following") / f"demos_{part}.csv").with_columns(recoded) for part in ("train", "test")
    )
    for use in (None, "action, action*closing, gap, gap**2, closing, closing**2, gap*closing, speed"):
        fits = [ulterior.fit(shown, continuous="gap,closing,speed", use=use, discount=g) for g in (0, 0.5, 0.9, 0.99)]
        report(use or "the default terms", *(f"{fit.score(held).log_likelihood / len(held):.3f}" for fit in fits))


def _share(name, act, copies=50):
    """Of a function from a batch of observations to actions."""
    env, spaces = gym.make_vec(name, copies, "sync"), Spaces.of(gym.make(name))
    runs = tasks.rollout.episodes(env, lambda seen: spaces.encode(act(seen)), copies, 10_000, np.inf)
    random, expert = tasks.levels(name)
    return (np.mean([run.paid for run in runs]) - random) / (expert - random)


def _clonings(name, demos, seed):
    env = gym.make(name)
    spaces, rng = Spaces.of(env), np.random.default_rng(seed)
    seen = np.concatenate([observations[:-1] for observations, _, _ in demos])
    actions, scale = np.concatenate([taken for _, taken, _ in demos]), seen.std(axis=0) + 1e-6
    tree = KDTree(seen / scale)
    episodes = [Episode(observations, spaces.encode(taken), ended) for observations, taken, ended in demos]
    network = cloned_agent(Outset.of(env, Settings(), 1000, lambda *step: step[0], rng, episodes)).policy(spaces, None)
    return (lambda now: actions[tree.query(now / scale)[1]]), (lambda now: spaces.decode(network(now)))


def control(names=("CartPole-v1", "Acrobot-v1", "LunarLander-v3"), seeds=range(5)):
    """Share of the way to the expert, the median of five seeds: ours, nearest neighbour, a network; our seconds."""
    for name in names:
        for count in (1, 3, 10):
            rows = []
            for seed in seeds:
                demos = tasks.demonstrations(name, seed, count)
                seconds, fit = timed(lambda: ulterior.fit(demos, seed=seed), 1)
                agents = (lambda seen: fit.act(seen, best=True)), *_clonings(name, demos, seed)
                rows.append([*(_share(name, act) for act in agents), seconds])
            report(name, count, *np.median(rows, axis=0).round(2), np.round(rows, 2)[:, 0])


if __name__ == "__main__":
    run([coverage, against_econirl, a_million, following, control])
