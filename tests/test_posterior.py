"""Posteriors, and comparisons as evidence. The data are simulated."""

import json

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import minimize
from scipy.special import expit, softmax
from simulated import MACHINE, fit_machines, machines
from test_crowds import by_decision, within_three_errors
from test_simulator import mean_return, recorded

import ulterior
from ulterior import FitWarning, InputError, fit


@pytest.fixture(scope="module")
def few():
    world = ulterior.worlds.gridworld(4, features=2, discount=0.8)
    demos = ulterior.plan(world, {"f0": 1.5, "f1": -1}).simulate(3, steps=6, seed=0)
    return world, demos, fit(demos, world, posterior=3000, ridge=0.2)


def test_a_posterior_in_two_weights_is_that_on_a_grid(few):
    world, demos, result = few
    points = np.stack(np.meshgrid(np.linspace(-2, 9, 34), np.linspace(-8, 4, 37)), axis=-1).reshape(-1, 2)
    totals = [by_decision(world, {"f0": f0, "f1": f1}, demos).sum() for f0, f1 in points]
    masses = softmax(totals - 0.2 * ((points * result.features.scale) ** 2).sum(axis=1) / 2)
    mean = masses @ points
    spread = np.sqrt(masses @ (points - mean) ** 2)
    assert result.converged and (np.abs(list(result.weights.values()) - mean) < 0.1 * spread).all()
    assert_allclose(list(result.std_errors.values()), spread, rtol=0.08)
    assert_allclose(result.intervals()[0, 2:].to_numpy()[0], np.quantile(result.draws["f0"], [0.025, 0.975]))


def test_a_what_if_uses_the_draws(few):
    world, _, result = few
    answer = ulterior.what_if(result, set={"f0": "2 * f0"}, start=0)
    draws = result.draws["f0", "f1"].to_numpy()[::8]

    def value(f0, f1):
        return ulterior.plan(world, {"f0": f0, "f1": f1}).values[0]

    gains = [value(2 * f0, f1) - value(f0, f1) for f0, f1 in draws]
    assert_allclose(answer.value_change, [np.mean(gains), *np.quantile(gains, [0.025, 0.975])], rtol=1e-6)


def test_estimated_dynamics_shift_a_posterior_as_they_do_a_plain_fit(data):
    options = {"features": data / "bus/features.csv", "discount": 0.95}
    plain, result = (fit(data / "bus/demos.csv", **options, posterior=draws) for draws in (None, 800))
    for name, error in plain.std_errors.items():
        assert result.weights[name] == pytest.approx(plain.weights[name], abs=0.5 * error)


def test_a_perfect_expert_has_a_finite_posterior(grid):
    world, truth, _ = grid
    demos = ulterior.plan(world, truth, soft=False).simulate(10, steps=10, seed=0)
    result = fit(demos, world, posterior=1200)
    weights = np.array(list(result.weights.values()))
    assert result.converged and np.corrcoef(weights, list(truth.values()))[0, 1] > 0.98
    assert "prior is normal" in result.warnings[0]


def test_too_few_draws_do_not_pass(few):
    with pytest.warns(FitWarning, match="effective draws"):
        assert not fit(few[1], few[0], reward="tabular", posterior=100).converged


def test_a_tabular_posterior_is_saved_and_exported(few, run):
    world, demos, _ = few
    fit(demos, world, reward="tabular", per="state", use="f0", posterior=1000).save("model")
    result = ulterior.load("model")
    rewards = result.rewards()
    assert result.converged and ((rewards["low"] < rewards["reward"]) & (rewards["reward"] < rewards["high"])).all()
    assert result.to_arviz()["effects"].shape == (4, 250, 16)
    smaller = result.on(ulterior.worlds.gridworld(3, features=2, discount=0.8))
    assert_allclose(smaller.estimate.uncertainty.posterior.mean(axis=(0, 1)), smaller.estimate.values)
    assert json.loads(run("what-if", "model", "--set", "f0=2*f0", "--json")[1])["value_change"]["low"] is not None
    assert run("report", "model", "--out", "page.html")[0] == run("show", "model", "--table", "draws")[0] == 0


def test_a_posterior_on_a_network_agrees_with_the_likelihood(town):
    network, truth, trips = town
    plain, result = (fit(trips, network, use=list(truth), posterior=draws) for draws in (None, 800))
    for name, error in plain.std_errors.items():
        assert result.weights[name] == pytest.approx(plain.weights[name], abs=0.4 * error)
        assert result.std_errors[name] == pytest.approx(error, rel=0.25)


def compared(totals, count, seed, tie=0.0):
    """Random pairs, judged by Davidson's model."""
    rng = np.random.default_rng(seed)
    first = rng.integers(len(totals), size=count)
    second = (first + rng.integers(1, len(totals), size=count)) % len(totals)
    lead = totals[first] - totals[second]
    odds = np.column_stack([np.exp(lead / 2), np.exp(-lead / 2), np.full(count, 2 * tie / (1 - tie))])
    outcome = (np.cumsum(odds, axis=1) < rng.random((count, 1)) * odds.sum(axis=1, keepdims=True)).sum(axis=1)
    better, worse = np.where(outcome == 1, [second, first], [first, second])
    return pl.DataFrame({"better": better, "worse": worse, "tie": outcome == 2})


def feature_totals(world, demos):
    steps = demos.join(world.feature_table(), ["state", "action"])
    totals = steps.group_by("episode").agg((pl.col("^f\\d$") * world.discount ** pl.col("step")).sum())
    return totals.sort("episode").drop("episode").to_numpy()


@pytest.fixture(scope="module")
def aimless(grid):
    world, truth, _ = grid
    demos = ulterior.plan(world, {"f0": 0}).simulate(60, steps=15, seed=0)
    return world, truth, demos, feature_totals(world, demos)


def test_comparisons_are_a_logit_in_the_totals(aimless):
    world, truth, demos, totals = aimless
    table = compared(totals @ list(truth.values()), 400, 0)
    leads = totals[table["better"]] - totals[table["worse"]]
    expected = minimize(lambda weights: -np.log(expit(leads @ weights)).sum(), np.zeros(3), tol=1e-10)
    result = fit(demos, world, preferences=table)
    assert_allclose(list(result.weights.values()), expected.x, atol=1e-4)
    assert result.log_likelihood == pytest.approx(-expected.fun)
    score = result.score(demos, preferences=table)
    assert score.log_likelihood == pytest.approx(-expected.fun)
    assert score.measures["accuracy"] == pytest.approx(np.mean(leads @ expected.x > 0))


def test_comparisons_with_a_continuous_attribute_are_interpolated_finely(aimless):
    world, truth, demos, totals = aimless
    ages = np.linspace(-1, 1, len(totals))
    demos = demos.with_columns(age=ages[demos["episode"]])
    table = compared(totals @ list(truth.values()) + ages * totals[:, 0], 400, 0)
    options = {"use": "f0, f1, f2, age*f0", "preferences": table}
    both = fit(demos, world, evidence="both", **options)
    parts = both.score(demos).log_likelihood + both.score(demos, preferences=table).log_likelihood
    assert both.log_likelihood == pytest.approx(parts)

    alone, change = fit(demos, world, **options), {"f1": "2 * f1"}
    starts = demos.filter(step=0).select("age", "state").rows()
    each = [ulterior.what_if(alone.given(age=age), set=change, start=state) for age, state in starts]
    expected = np.mean([answer.value_change.estimate for answer in each])
    assert ulterior.what_if(alone, set=change).value_change.estimate == pytest.approx(expected, rel=1e-5)


def test_ties_and_the_episodes_own_choices(grid):
    world, truth, demos = grid
    table = compared(feature_totals(world, demos) @ list(truth.values()), 1500, 1, tie=0.3)
    alone, both = (fit(demos, world, preferences=table, evidence=evidence) for evidence in (None, "both"))
    within_three_errors(alone, truth | {"tie_probability": 0.3})
    within_three_errors(both, truth | {"tie_probability": 0.3})
    parts = both.score(demos).log_likelihood + both.score(demos, preferences=table).log_likelihood
    assert both.log_likelihood == pytest.approx(parts) and both.std_errors["f0"] < alone.std_errors["f0"]


@pytest.mark.parametrize("reward", ["linear", "neural"])
def test_a_ranking_of_poor_episodes_teaches_a_better_policy(aimless, reward):
    world, truth, demos, totals = aimless
    earned = totals @ list(truth.values())
    result = fit(demos, world, preferences=compared(10 * earned, 300, 2), reward=reward)
    planned = ulterior.plan(world, result.reward, soft=False).simulate(200, steps=15, seed=0)
    assert result.converged and (feature_totals(world, planned) @ list(truth.values())).mean() > earned.max()


def test_a_faultless_ranking_gives_a_direction(aimless):
    world, truth, demos, totals = aimless
    order = np.argsort(totals @ list(truth.values()))
    result = fit(demos, world, preferences={"better": order[1:], "worse": order[:-1]})
    assert np.corrcoef(list(result.weights.values()), list(truth.values()))[0, 1] > 0.99
    assert result.converged and "without fault" in result.warnings[0] and result.std_errors["f0"] is None


def test_a_faultless_ranking_gets_no_intervals_from_the_bootstrap(aimless):
    world, truth, demos, totals = aimless
    order = np.argsort(totals @ list(truth.values()))
    result = fit(demos, world, preferences={"better": order[30:], "worse": order[:30]}, bootstrap=20)
    assert "no bootstrap intervals" in result.warnings[1] and result.intervals()["low"].is_null().all()


def test_suggested_pairs_teach_more_than_random_ones(aimless):
    world, truth, demos, totals = aimless
    table = compared(totals @ list(truth.values()), 40, 3)
    result = fit(demos, world, preferences=table)
    pairs = result.next_pairs(demos, 20, preferences=table)

    def volume(first, second):
        leads = totals[first] - totals[second]
        chances = expit(leads @ list(result.weights.values()))
        return np.linalg.det(leads.T * chances * (1 - chances) @ leads)

    randomly = (compared(np.zeros(60), 20, seed)[:, :2].to_numpy().T for seed in range(20))
    assert volume(pairs["first"], pairs["second"]) > 3 * max(volume(*pair) for pair in randomly)


def test_trips_are_compared(town):
    network, truth, trips = town
    plain = fit(trips, network, use=list(truth))
    totals = plain.read(trips).totals() @ plain.features.values.T
    assert_allclose(totals.mean(axis=0), plain.feature_counts["expert"])
    table = compared(0.3 * totals @ list(truth.values()), 3000, 0)
    result = fit(trips, network, use=list(truth), preferences=table)
    within_three_errors(result, {name: 0.3 * weight for name, weight in truth.items()})


def test_continuous_episodes_are_compared():
    demos = machines(0, episodes=200, steps=10)
    replaces = pl.col("action") == "replace"
    reward = pl.when(replaces).then(-3 - 0.8 * pl.col("price")).otherwise(-0.25 * pl.col("wear"))
    totals = demos.group_by("episode").agg(total=(reward * 0.95 ** pl.col("step")).sum()).sort("episode")["total"]
    within_three_errors(fit_machines(demos, preferences=compared(totals.to_numpy(), 1000, 0)), MACHINE)


def test_ranked_poor_swings_teach_a_pendulum_to_stand():
    env, rng = gym.make("Pendulum-v1"), np.random.default_rng(0)
    episodes = recorded(env, lambda seen: rng.uniform(-2, 2, 1), 40)
    angles, speeds = zip(*((np.arctan2(seen[:, 1], seen[:, 0]), seen[:, 2]) for seen, _, _ in episodes), strict=True)
    earned = -(np.square(angles) + 0.1 * np.square(speeds))[:, :-1].sum(axis=1)
    result = fit(episodes, env="Pendulum-v1", preferences=compared(earned / 10, 400, 0), steps=12_000)
    assert result.converged and mean_return(result) > earned.max() + 200


def test_the_command_line(run, aimless):
    world, truth, demos, totals = aimless
    demos.write_csv("demos.csv")
    compared(totals @ list(truth.values()), 200, 0, tie=0.2).write_csv("ranks.csv")
    world.feature_table().write_csv("features.csv")
    options = "--features", "features.csv", "--discount", 0.9, "--preferences", "ranks.csv"
    for more in ([], ["--posterior", 400], ["--bootstrap", 20, "--folds", 2]):
        assert run("fit", "demos.csv", *options, *more, "--out", "model")[0] == 0
        commands = [
            ("ask", "model", "demos.csv", "--preferences", "ranks.csv"),
            ("score", "model", "demos.csv", "--preferences", "ranks.csv"),
            ("simulate", "model", "--episodes", 3, "--out", "more.csv"),
            ("what-if", "model", "--set", "f0=2*f0", "--steps", 2),
            ("report", "model", "--out", "page.html"),
        ]
        for command in commands:
            status, _, error = run(*command)
            assert status == 0, (command, error)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"preferences": {"better": [1], "worse": [777]}}, "row 1: 'worse' is '777', which is no episode"),
        ({"preferences": {"better": [1], "worse": [1]}}, "compared with itself"),
        ({"preferences": {"better": [1], "worse": [2]}, "method": "max-margin"}, "not by a margin method"),
        ({"preferences": {"better": [1], "worse": [2]}, "kinds": 2}, "somebody else's"),
        ({"evidence": "both"}, "`evidence` has no effect"),
        ({"posterior": 400, "reward": "neural"}, "does not take a neural"),
        ({"posterior": 400, "bootstrap": 20}, "`bootstrap` has no effect"),
    ],
)
def test_what_cannot_be_done_is_refused(grid, options, message):
    with pytest.raises(InputError, match=message):
        fit(grid[2], grid[0], **options)
