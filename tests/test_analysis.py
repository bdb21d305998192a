"""Intervals, the discount, comparison and what-if."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import values
from scipy.stats import chi2

import ulterior
from ulterior import InputError, Network, Routes, World, compare, fit, plan, reward_distance, what_if
from ulterior.data.design import Design
from ulterior.estimators.resampling import redrawn


def covered(results, truth):
    tables = [result.intervals() for result in results]
    return np.mean(
        [(table["low"].to_numpy() <= values(truth)) & (values(truth) <= table["high"].to_numpy()) for table in tables]
    )


def test_intervals_cover_the_truth(grid, town):
    world, truth, _ = grid
    expert = plan(world, truth)
    assert (
        0.91 <= covered([fit(expert.simulate(100, steps=10, seed=seed), world) for seed in range(150)], truth) <= 0.98
    )
    network, truth, _ = town
    routes = Routes(network, truth, by="link")
    assert (
        0.91
        <= covered([fit(routes.simulate(300, seed=seed), network, use=list(truth)) for seed in range(80)], truth)
        <= 0.98
    )


def test_intervals_allow_for_estimated_dynamics():
    world, truth = ulterior.worlds.gridworld(16, features=3, discount=0.9), {"f0": 0.8, "f1": -0.5, "f2": 0.3}
    expert, features = plan(world, truth), world.feature_table()
    assert (
        covered(
            [fit(expert.simulate(500, steps=20, seed=seed), features=features, discount=0.9) for seed in range(30)],
            truth,
        )
        >= 0.9
    )


def test_a_ratio_is_fiellers(town):
    network, truth, trips = town
    result = fit(trips, network, use=list(truth))
    ratio, (_, covariance, quantile, *_) = result.ratio("left_turn", "minutes"), result.uncertainty()
    assert ratio.low < ratio.estimate == result.weights["left_turn"] / result.weights["minutes"] < ratio.high
    for bound in ratio[1:]:
        contrast = np.array([-bound, 1, 0, 0])
        assert abs(contrast @ values(result.weights)) == pytest.approx(
            quantile * np.sqrt(contrast @ covariance @ contrast)
        )
    held = fit(trips, network, use=list(truth), fix={"minutes": -2})
    assert held.ratio("left_turn", "minutes").high == pytest.approx(held.intervals()["low"][1] / -2)


@pytest.mark.parametrize("case", ["grid", "town"])
def test_a_bootstrap_draw_is_a_refit(case, request):
    world, truth, demos = request.getfixturevalue(case)
    result = fit(demos, world, use=list(truth), bootstrap=200, seed=4)
    assert_allclose(values(result.errors("bootstrap")), values(result.robust_std_errors), rtol=0.2)
    unit = demos.columns[0]
    weights = redrawn(np.ones(demos[unit].n_unique()), Design(), 4, 7)
    refit = fit(demos.with_columns(weight=weights[demos[unit]]), world, use=list(truth))
    assert (
        np.abs((result.estimate.uncertainty.draws[7] - values(refit.weights)) / values(result.std_errors)).max() < 0.02
    )


def test_margin_methods_get_intervals_from_the_bootstrap(grid):
    world, _, demos = grid
    assert fit(demos, world, method="divergence-margin").intervals()["low"].null_count() == 3
    table = fit(demos, world, method="divergence-margin", bootstrap=30).intervals()
    assert (table["low"] < table["high"]).all() and table["low"][0] > 0 > table["high"][1]


def test_folds_equal_fitting_and_scoring_by_hand(grid):
    from ulterior.estimators.resampling import draw_folds

    world, _, demos = grid
    result = fit(demos, world, folds=4)
    held = pl.Series(draw_folds(result.read(demos), 4, 0)[demos["episode"]] == 2)
    assert result.estimate.diagnostics.folds["log_likelihood"][2] == pytest.approx(
        fit(demos.filter(~held), world).score(demos.filter(held)).log_likelihood, abs=1e-4
    )


def test_the_discount_is_estimated_or_said_to_be_unknown():
    world = ulterior.worlds.gridworld(8, features=3, discount=0.7)
    demos = plan(world, {"f0": 2, "f1": -1}).simulate(3000, steps=6, seed=0)
    result = fit(demos, world, discount="estimate")
    assert result.to_dict()["iterations"] > len(result.rounds) / 2
    estimate, (low, high) = result.parameters["discount"], result.estimate.uncertainty.profiles["discount"]
    assert low < 0.7 < high < low + 0.3 and result.world.discount == estimate
    assert fit(demos, world, discount=low).log_likelihood == pytest.approx(result.log_likelihood - 1.9207, abs=0.01)
    assert "cannot tell" in fit(demos[:30], world, discount="estimate").warnings[0]


def test_comparison_picks_the_valid_test(town):
    network, truth, trips = town
    uses = {
        "full": list(truth),
        "less": ["minutes", "u_turn", "link_constant"],
        "other": ["length", "left_turn", "link_constant"],
        "plain": ["minutes", "link_constant"],
    }
    models = {name: fit(trips, network, use=use) for name, use in uses.items()}
    models |= {
        "free": fit(trips, network, use=list(truth), reward="tabular"),
        "margin": fit(trips, network, use=list(truth), method="max-margin"),
    }
    result = compare(models, held := Routes(network, truth, by="link").simulate(300, seed=9))
    tests, rows = (
        {(row[0], row[1]): row[2:] for row in result.pairs.rows()},
        {row["model"]: row for row in result.models.to_dicts()},
    )
    statistic = 2 * (models["full"].log_likelihood - models["less"].log_likelihood)
    assert tests["full", "less"][:3] == (
        "likelihood ratio, 1 df",
        pytest.approx(statistic),
        pytest.approx(chi2.sf(statistic, 1)),
    )
    assert (
        tests["full", "plain"][0] == "likelihood ratio, 2 df"
        and tests["full", "other"][0] == "Vuong"
        and tests["full", "other"][1] > 2
    )
    assert tests["full", "free"][0] == "Vuong, held out" and tests["full", "margin"][0] == "none is valid"
    assert (
        rows["full"]["bic"] == pytest.approx(4 * np.log(600) - 2 * models["full"].log_likelihood)
        and rows["free"]["aic"] is None
    )
    assert rows["full"]["held_out"] == models["full"].score(held).log_likelihood > rows["behaviour cloning"]["held_out"]
    assert "different data" in compare([models["full"], fit(held, network, use=list(truth))]).warnings[0]


def test_a_larger_model_that_fits_worse_is_not_favoured(grid):
    """It may have stopped at a lower peak."""
    world, _, demos = grid
    small, large = fit(demos, world, use="f0,f1"), fit(demos, world)
    worse = replace(large, record=replace(large.record, by_episode=small.record.by_episode - 0.1))
    for models in ([small, worse], [worse, small]):
        assert compare(models).pairs["statistic", "p_value"].row(0) == (0, 1)
    with pytest.raises(InputError, match="as a list"):
        compare(small)


def test_behaviour_cloning_is_the_smoothed_action_shares(grid):
    world, _, demos = grid
    counts = (
        np.bincount(pairs := fit(demos, world).read(demos).decisions.pair, minlength=world.moves).reshape(-1, 4) + 0.5
    )
    expected = np.log(counts / counts.sum(axis=1, keepdims=True)).ravel()[pairs].sum()
    assert compare([fit(demos, world)], demos).models["held_out"][1] == pytest.approx(expected)


def test_the_distance_ignores_shaping_and_scale(grid, town):
    world, rng = grid[0], np.random.default_rng(0)
    reward, potential = rng.normal(size=world.moves), rng.normal(size=36)
    shaped = 3 * reward + 0.9 * world.dynamics.matrix @ potential - potential[world.state_of] + 7
    assert reward_distance(world, reward, shaped) < 1e-8
    assert reward_distance(world, reward, -shaped) == pytest.approx(1)
    assert reward_distance(world, reward, rng.normal(size=world.moves)) == pytest.approx(0.707, abs=0.1)
    network = town[0].simplest_for([])
    height = rng.normal(size=len(network.nodes))
    assert (
        reward_distance(
            network, -network.lengths, -2 * network.lengths + height[network.ends[1]] - height[network.ends[0]]
        )
        < 1e-8
    )


def test_a_tabular_what_if_equals_planning_from_scratch(grid):
    world, _, demos = grid
    result, windy = (fit(demos, world), ulterior.worlds.gridworld(6, slip=0.6, features=3, discount=0.9, seed=5))
    changed = World.from_tables(
        windy.transition_table().filter((pl.col("action") != "west") | (pl.col("state") > 9)),
        windy.feature_table(),
        discount=0.9,
    )
    answer, before, after = (
        what_if(result, changed, start=3),
        plan(world, result.weights),
        plan(changed, result.weights),
    )
    table = changed.pairs.join(answer.table, on=["state", "action"], maintain_order="left")
    assert_allclose(table["after"], after.visits(3), atol=1e-9)
    assert_allclose(table["probability_after"], after.policy, atol=1e-9)
    assert answer.value_change.estimate == pytest.approx(after.values[3] - before.values[3])
    # The value's slope in the weights is the feature totals.
    totals = after.visits(3) @ changed.feature_table()[:, 2:].to_numpy() - before.visits(3) @ result.features.values.T
    _, covariance, quantile, *_ = result.uncertainty()
    assert answer.value_change.high - answer.value_change.estimate == pytest.approx(
        quantile * np.sqrt(totals @ covariance @ totals), rel=1e-3
    )
    assert answer.actions["after"].sum() == pytest.approx(10)


@pytest.mark.parametrize("reward", ["linear", "tabular"])
def test_a_closed_link_and_a_toll_equal_the_rebuilt_network(town, reward):
    from ulterior.worlds.network.generators import city_tables

    network, truth, trips = town
    result, (links, nodes) = fit(trips, network, use=list(truth), reward=reward), city_tables(7)
    demand, shut = {"origin": [0, 6], "destination": [48, 42], "demand": [10, 5]}, 70
    slower = links.with_columns(minutes=pl.when(link=30).then(9.0).otherwise("minutes"))
    rebuilt = Network.from_tables(slower.filter(pl.col("link") != shut), nodes=nodes)
    short, whole = (
        what_if(result, own, demand=demand, by="node")
        for own in (network.closing([shut]).with_features({"link": [30], "minutes": [9.0]}), rebuilt)
    )
    assert_allclose(short.table["after"], whole.table["after"], atol=1e-10)
    assert short.table["after"][shut] == 0 < short.table["before"][shut] and short.value_change.estimate < 0
    if reward == "linear":
        assert_allclose(
            np.delete(short.table["after"], shut), Routes(rebuilt, result.weights).flows(demand)["flow"], atol=1e-10
        )
        assert short.value_change.low < short.value_change.estimate < short.value_change.high
    assert what_if(
        result, network.closing(network.links.filter(network.ends[0] == 0)), demand=demand, by="node"
    ).stranded


def test_a_what_if_keeps_an_estimated_discount_and_reports_a_changed_one(grid):
    world, _, demos = grid
    assert what_if(fit(demos, world, discount="estimate"), world).value_change.estimate == pytest.approx(0, abs=1e-9)
    assert "discount changes too" in what_if(fit(demos, world, discount=0.5), world).warnings[0]
    with pytest.raises(InputError, match="for linear rewards"):
        fit(demos, world, discount="estimate", reward="tabular")
    with pytest.raises(InputError, match="at least five"):
        fit(demos.filter(pl.col("episode") < 4), world, bootstrap=20)


def test_a_what_if_and_a_score_read_tables_under_the_models_column_names(grid):
    (world, _, demos), names = grid, {"state": "cell", "action": "choice"}
    changed = world.feature_table().with_columns(pl.col("f0") * 2)
    model = fit(demos.drop("next_state").rename(names), world, columns=names)
    answer = what_if(model, features=changed.rename(names))
    assert answer.table.equals(what_if(model, world.with_features(changed)).table) and answer.value_change.low > 0
    with pytest.raises(InputError, match="`features` has no effect"):
        what_if(model, world, features=changed)
    with pytest.raises(InputError, match="no table has the column 'frequency'"):
        model.score(demos, columns={"weight": "frequency"})


def test_bootstrap_intervals_from_few_episodes_cover_the_truth(grid):
    world, truth, _ = grid
    draws = (plan(world, truth).simulate(6, steps=60, seed=seed) for seed in range(60))
    tables = [fit(demos, world, bootstrap=40).intervals(kind="bootstrap") for demos in draws]
    assert (
        np.mean([(own["low"].to_numpy() < values(truth)) & (values(truth) < own["high"].to_numpy()) for own in tables])
        > 0.9
    )


def test_each_kinds_intervals_allow_for_estimated_dynamics():
    world = ulterior.worlds.gridworld(10, features=2, slip=0.3, discount=0.9)
    truths = [{"f0": 1.0, "f1": -0.6}, {"f0": -0.6, "f1": 0.8}]
    hits = []
    for seed in range(4):
        demos = pl.concat(
            plan(world, truth).simulate(count, steps=20, seed=2 * seed + i).with_columns(pl.col("episode") * 2 + i)
            for i, (truth, count) in enumerate(zip(truths, (250, 120), strict=True))
        )
        mixture = fit(demos, features=world.feature_table(), discount=0.9, kinds=2)
        for kind, truth in zip(mixture.kinds, truths, strict=True):
            hits += [low < truth[name] < high for name, _, low, high in kind.intervals().rows()]
        assert any("all errors include" in note for note in mixture.warnings)
    assert np.mean(hits) > 0.85
