"""Random weights, kinds, intentions and posteriors."""

import time
import warnings

import numpy as np
import polars as pl
from arviz_stats.base import array_stats
from common import data, peer, report, run, timed
from scipy.special import logsumexp
from scipy.stats import norm

import ulterior

warnings.simplefilter("ignore", ulterior.FitWarning)


def _by_dense_quadrature(table, train, car, time, cost, spread):
    rows = table.filter(pl.col("available") == 1)
    decisions = np.flatnonzero(np.diff(rows.select(pl.struct("episode", "step").rank("dense")).to_series(), prepend=0))
    people = np.flatnonzero(np.diff(rows["episode"].to_numpy()[decisions], prepend=-1))
    action = rows["action"].to_numpy()
    common = train * (action == "train") + car * (action == "car") + cost * rows["cost"].to_numpy()
    (points, width), terms = np.linspace(-8, 8, 3201, retstep=True), []
    for point in points:
        rewards = common + (time + spread * point) * rows["time"].to_numpy()
        chosen = rewards[rows["chosen"].to_numpy() == 1] - np.logaddexp.reduceat(rewards, decisions)
        terms.append(np.add.reduceat(chosen, people) + norm.logpdf(point) + np.log(width))
    return logsumexp(terms, axis=0).sum()


def swissmetro():
    """The mixed logit by person: seconds, the log-likelihood's distance from a dense quadrature's, and estimates."""
    path, use = data("swissmetro") / "choices.csv", "train=action=='train', car=action=='car', time, cost"
    table = pl.read_csv(path)
    seconds, fit = timed(lambda: ulterior.fit(table, discount=0, use=use, random="time"), 5)
    exact = _by_dense_quadrature(table, *fit.estimate.values)
    report("ours", seconds, f"{exact:.3f}", fit.log_likelihood - exact, fit.estimate.values.round(3))
    theirs = peer("xlogit", path, script="xlogit_mixed")
    report(
        "xlogit", theirs["seconds"], theirs["log_likelihood"] - exact, theirs["estimates"], theirs["seconds"] / seconds
    )


def borlange():
    """A random weight of time, in plain fits."""
    folder, use = data("borlange"), "time,left_turn,link_constant,u_turn"
    network, trips = (
        ulterior.Network.from_tables(folder / "links.csv", folder / "turns.csv"),
        pl.read_csv(folder / "trips.csv"),
    )
    plain, _ = timed(lambda: ulterior.fit(trips, network, use=use))
    for random in ("time", "time:lognormal"):
        seconds, fit = timed(lambda: ulterior.fit(trips, network, use=use, random=random), 1)
        found = fit.weights["time"], fit.parameters["sd(time)"], f"{fit.log_likelihood:.2f}", fit.converged
        report(random, seconds, seconds / plain, *found, fit.estimate.diagnostics.measures)


def mice():
    """Held-out log-likelihood a decision, with history 1; seconds; and those in tabular fits."""
    folder = data("mice")
    world, demos = (
        ulterior.World.from_tables(folder / "transitions.csv", discount=0.95),
        pl.read_csv(folder / "demos_train.csv"),
    )
    plain, _ = timed(lambda: ulterior.fit(demos, world, history=1))
    for options in ({}, {"intentions": 3}, {"intentions": [2, 3, 4, 5], "switching": "state"}):
        seconds, fit = timed(lambda: ulterior.fit(demos, world, history=1, **options), 1)
        score = fit.score(folder / "demos_test.csv")
        report(
            options,
            len(fit.kinds),
            f"{score.log_likelihood / score.decisions:.4f}",
            seconds,
            seconds / plain,
            fit.converged,
        )


def careers():
    """Four kinds, from three seeds: the log-likelihood, the starts, and seconds."""
    use = (
        "in_school=action=='school', in_white=action=='white', in_blue=action=='blue', in_military=action=='military', "
        "(action=='white')*school, (action=='white')*white, (action=='blue')*blue, (action=='military')*military, "
        "action=='school' and school>=12, action=='school' and not enrolled"
    )
    laws = {name: f"{name}+(action=='{name}')" for name in ("school", "white", "blue", "military")}
    laws |= {"age": "age+1", "enrolled": "action=='school'"}
    rules = {"available": "action!='school' or school<20", "terminal": "age==27", "columns": {"state": list(laws)}}
    for seed in range(3):
        options = {"use": use, "next": laws, "discount": 0.95, "kinds": 4, "seed": seed}
        seconds, fit = timed(lambda: ulterior.fit(data("careers") / "panel.csv", **options, **rules), 1)
        report(seed, f"{fit.log_likelihood:.2f}", fit.estimate.diagnostics.measures["starts"], seconds, fit.converged)


def _policy_walk(transitions, counts, start, seconds):
    """One state's reward moves by one step of a grid, and policy iteration goes on from the last values."""
    rng, size = np.random.default_rng(0), len(start)

    def log_posterior(reward, values):
        for _ in range(100):
            q = reward[:, None] + 0.9 * transitions @ values
            backed = logsumexp(q, axis=1)
            if np.abs(backed - values).max() < 1e-6:
                break
            chain = np.einsum("sa,sat->st", np.exp(q - backed[:, None]), transitions)
            values = values + np.linalg.solve(np.eye(size) - 0.9 * chain, backed - values)
        return np.vdot(counts, q - backed[:, None]) - reward @ reward / 18, values

    reward, (level, values) = start, log_posterior(start, np.zeros(size))
    draws, stop = [], time.perf_counter() + seconds
    while time.perf_counter() < stop:
        trial = reward.copy()
        trial[rng.integers(size)] += rng.choice([-1.0, 1.0])
        trial_level, trial_values = log_posterior(trial, values)
        if np.log(rng.random()) < trial_level - level:
            reward, level, values = trial, trial_level, trial_values
        draws.append(reward)
    return np.array(draws[::20])


def posterior():
    """State rewards of a slippery 12 × 12 grid, from 400 decisions: seconds an effective draw, at worst."""
    world = ulterior.worlds.gridworld(12, features=1, discount=0.9)
    demos = ulterior.plan(world, np.random.default_rng(0).normal(size=144)).simulate(40, steps=10, seed=0)
    seconds, fit = timed(lambda: ulterior.fit(demos, world, per="state", use=[], posterior=2000), 1)
    ours = seconds / fit.estimate.diagnostics.measures["effective_draws"]
    report("ours", seconds, fit.estimate.diagnostics.measures, ours)
    transitions = world.dynamics.matrix.toarray().reshape(144, 4, 144)
    counts = fit.record.tally.by_move(world.moves).reshape(144, 4)
    draws = _policy_walk(transitions, counts, fit.estimate.uncertainty.posterior[0, -1], 90)
    effective = array_stats.ess(draws.T[:, None])
    report(
        "PolicyWalk, from one of our draws",
        20 * len(draws),
        effective.min(),
        90 / effective.min(),
        90 / effective.min() / ours,
    )


def calibration():
    """How often a posterior's 50% and 95% intervals hold weights drawn from its prior, in 100 small studies."""
    world, rng, covered = ulterior.worlds.gridworld(4, features=3, discount=0.8), np.random.default_rng(0), []
    scale = world.feature_table()[:, 2:].to_numpy().std(axis=0)
    for seed in range(100):
        truth = rng.normal(size=3) / scale
        demos = ulterior.plan(world, dict(zip(("f0", "f1", "f2"), truth, strict=True))).simulate(3, steps=6, seed=seed)
        fit = ulterior.fit(demos, world, posterior=400, ridge=1, seed=seed)
        bounds = (fit.intervals(level)["low", "high"].to_numpy().T for level in (0.5, 0.95))
        covered.append([(low < truth) & (truth < high) for low, high in bounds])
    report("coverage", *np.mean(covered, axis=(0, 2)))


if __name__ == "__main__":
    run([swissmetro, borlange, mice, careers, posterior, calibration])
