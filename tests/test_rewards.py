"""Tabular and neural rewards, histories, mixtures, and the user's own models."""

import subprocess
import sys

import jax
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import slope, values

import ulterior
from ulterior import FitWarning, InputError, LogLikelihood, Routes, fit, plan, worlds
from ulterior.data.features import Features
from ulterior.rewards.neural import NeuralReward


@pytest.fixture(params=["grid", "town"])
def case(request):
    world, truth, demos = request.getfixturevalue(request.param)
    return world, list(truth), demos


def test_a_tabular_reward_is_the_penalised_optimum(case):
    world, use, demos = case
    result = fit(demos, world, use=use, reward="tabular", penalty=3)
    gradient = LogLikelihood(demos, world)(result.reward)[1]
    assert_allclose(gradient, 3 * result.estimate.values[len(result.weights) :], atol=0.02)
    assert_allclose(result.features.values @ gradient, 0, atol=0.05)


@pytest.mark.parametrize(
    "options",
    [
        {"reward": "tabular"},
        {"reward": "tabular", "history": 1},
        {"reward": "neural"},
        {"kinds": 2},
        {"reward": "neural", "method": "lagrangian", "max_iterations": 40},
        {"reward": "tabular", "method": "lagrangian", "max_iterations": 40},
    ],
)
@pytest.mark.filterwarnings("ignore::ulterior.FitWarning")
def test_every_reward_saves_scores_and_simulates(case, options, tmp_path):
    world, use, demos = case
    (result := fit(demos, world, use=use, **options)).save(tmp_path / "model")
    loaded = ulterior.load(tmp_path / "model")
    assert loaded.to_dict() == result.to_dict() and repr(loaded) == repr(result)
    assert loaded.score(demos).log_likelihood == pytest.approx(result.log_likelihood)
    assert loaded.simulate(9, seed=1).equals(result.simulate(9, seed=1))
    assert loaded.score(loaded.simulate(9, seed=1)).episodes == 9


@pytest.mark.parametrize("length", [1, 2, 3])
def test_a_history_that_the_reward_ignores_changes_nothing(case, length):
    world, use, demos = case
    base, longer = (
        fit(demos, world, use=use),
        fit(demos, world, use=[*use, "revisit"], fix={"revisit": 0}, history=length),
    )
    assert_allclose(
        [longer.log_likelihood, *values(longer.weights)[:-1]], [base.log_likelihood, *values(base.weights)], rtol=1e-7
    )


def test_histories_are_those_that_can_occur_and_their_effect_is_recovered():
    line = worlds.gridworld(3, 1, slip=0, features=0, discount=0.9)
    table = plan(line, np.zeros(3)).simulate(50, steps=10, seed=0)
    world = fit(table, line, history=1, penalty=1).world
    assert set(world.states) == {"0", "1", "2", "0 > 0", "0 > 1", "1 > 0", "1 > 1", "1 > 2", "2 > 1", "2 > 2"}
    result = fit(plan(world, {"revisit": -1.5}).simulate(500, steps=10, seed=0), line, history=1, use="revisit")
    assert abs(result.weights["revisit"] + 1.5) < 3 * result.std_errors["revisit"]


def test_two_kinds_of_driver_come_back(town):
    network, hurried = worlds.city(14), town[1]
    wary = hurried | {"minutes": -0.8, "left_turn": -2.5, "link_constant": -1.0}
    trips = pl.concat(
        [
            Routes(network, own, by="link").simulate(n, seed=n).with_columns(pl.col("trip") + 10 * n)
            for own, n in ((hurried, 2100), (wary, 900))
        ]
    )
    result = fit(trips, network, use=list(hurried), kinds=[1, 2, 3])
    assert result.converged and result.shares == pytest.approx((0.7, 0.3), abs=0.06)
    for kind, truth in zip(result.kinds, (hurried, wary), strict=True):
        assert np.abs((values(kind.weights) - values(truth)) / values(kind.std_errors)).max() < 3
    assert result.membership[:2100]["kind_1"].mean() > result.membership[2100:]["kind_1"].mean() + 0.15
    assert result.flows()["flow"].sum() == pytest.approx(len(trips), rel=0.01)


def test_the_neural_gradient_equals_finite_differences(case):
    world, use, demos = case
    features, likelihood, rng = (Features.select(world, use), LogLikelihood(demos, world), np.random.default_rng(0))
    with jax.enable_x64():
        family = NeuralReward.new(world, features, 0)
        point, direction = (family.start + rng.normal(0, 0.003, len(family.start)), rng.normal(size=len(family.start)))
        point[: len(use)] += values(fit(demos, world, use=use).weights)
        [reward], pullback = family(point[None])
        numeric = slope(lambda t: likelihood(family((point + t * direction)[None])[0][0])[0], np.zeros(1), 1e-7)
        assert_allclose(pullback(likelihood(reward)[1][None]) @ direction, numeric, rtol=1e-5)
    assert_allclose(family.predict(point, features.values), reward, atol=1e-10)


def test_jax_differentiates_through_the_planner(case):
    world, use, demos = case
    features, likelihood = Features.select(world, use).values, LogLikelihood(demos, world)
    weights, function = 1.2 * values(fit(demos, world, use=use).weights), likelihood.jax()
    gradient = jax.jit(jax.grad(lambda weights: -2 * function(weights @ features)))(weights)
    assert_allclose(gradient, slope(lambda weights: -2 * likelihood(weights @ features)[0], weights), rtol=2e-3)


@pytest.mark.parametrize("make", [worlds.objectworld, worlds.binaryworld])
def test_a_neural_reward_learns_what_a_linear_one_cannot(make):
    world, truth = make(32, seed=0)
    demos = plan(world, truth).simulate(64, steps=64, seed=0)
    linear, neural = fit(demos, world), fit(demos, world, reward="neural")
    for (other, reward), most in (
        ((world, truth), 1 / 5 if make is worlds.binaryworld else 1 / 3),
        (make(32, seed=9), 1 / 3),
    ):
        lost = [worlds.expected_value_difference(other, reward, own.on(other).reward) for own in (linear, neural)]
        assert lost[1] <= most * lost[0]
    if make is worlds.objectworld:
        assert set(neural.importance()["feature"][:2]) == {"outer_0", "outer_1"}
        curve = neural.partial_dependence("outer_1")["reward"]
        assert curve[0] > curve[-1]


@pytest.mark.parametrize("method", ["causal", "maxent"])
def test_a_neural_fit_repeats_and_reports_divergence(method):
    world = worlds.gridworld(6, features=3, horizon=8)
    demos = plan(world, {"f0": 1}).simulate(100, seed=0)
    first, second = (fit(demos, world, reward="neural", method=method, seed=3) for _ in range(2))
    assert np.array_equal(first.reward, second.reward)
    with pytest.warns(FitWarning, match="diverged"):
        assert not fit(demos, world, reward="neural", method=method, learning_rate=1.0).converged


def test_raw_features_give_the_same_reward_in_a_new_process_without_jax(grid, tmp_path):
    world, _, demos = grid
    features = world.feature_table().with_columns(pl.col("f0") * 0.001, pl.col("f1") * 1000)
    (result := fit(demos, world, features=features, reward="neural")).save(tmp_path / "model")
    features.write_parquet(tmp_path / "features.parquet")
    code = """
import sys; sys.modules["jax"] = None
import numpy, polars, ulterior
model, rows = ulterior.load("model"), polars.read_parquet("features.parquet")
numpy.save("out.npy", [*model.predict(rows), *model.predict(rows.row(5, named=True))])
try: ulterior.fit(model.simulate(9, seed=0), model.world, reward="neural")
except ulterior.InputError as error: print(error)
"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert_allclose(np.load(tmp_path / "out.npy"), [*result.reward, result.reward[5]], atol=1e-10)
    assert '".[neural]"' in done.stdout


def test_a_reward_carries_to_a_world_with_more_actions_by_feature_name(grid):
    world, _, demos = grid
    result, rest = (
        fit(demos, world),
        pl.DataFrame({"state": range(36)}).with_columns(action=pl.lit("rest"), next_state="state", probability=1.0),
    )
    moves, features = (
        pl.concat([world.transition_table(), rest]),
        world.feature_table()[::4][["f2", "state", "f0", "f1"]],
    )
    moved = result.on(ulterior.World.from_tables(moves, features))
    assert_allclose(moved.rewards().filter(action="rest")["reward"], result.reward[::4])
    with pytest.raises(InputError, match="no feature column 'f1'"):
        result.on(ulterior.World.from_tables(moves, features.drop("f1")))


def test_one_episode_chooses_its_penalty_from_its_own_pieces():
    world = ulterior.worlds.gridworld(6, features=0, discount=0.9)
    nearly_aimless = ulterior.plan(world, 0.1 * np.random.default_rng(0).normal(size=world.moves))
    one, others = nearly_aimless.simulate(1, steps=500, seed=0), nearly_aimless.simulate(20, steps=500, seed=1)
    chosen, given = ulterior.fit(one, world), ulterior.fit(one, world, penalty=1)
    assert not chosen.warnings
    assert chosen.score(others).log_likelihood > given.score(others).log_likelihood + 100
