import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import chain, episodes, iterate, paths, random_world, slope, total, values

import ulterior
from ulterior import FitWarning, InputError, LogLikelihood, World, fit, plan
from ulterior.assembly import assemble
from ulterior.data.features import Features
from ulterior.data.reader import Reader
from ulterior.options import Options

MODELS = [
    ("causal", {"discount": 0.9}), ("causal", {"horizon": 4}), ("causal", {"horizon": 4, "discount": 0.7}),
    ("causal", {"terminal": True}), ("maxent", {"horizon": 4}), ("maxent", {"terminal": True}),
    ("maxent", {"terminal": True, "horizon": 4}), ("maxent", {}),
]  # fmt: skip


def ragged(P, seed, count=12):
    """Episodes of one to four decisions; every other one lacks its last outcome."""
    table = plan(World.from_arrays(P, horizon=4), np.zeros(P.shape[:2])).simulate(count, seed=seed)
    table = table.filter(pl.col("step") <= pl.col("episode") % 4)
    hidden = (pl.col("episode") // 4 % 2 == 1) & (pl.col("step") == pl.col("step").max().over("episode"))
    return table.drop("terminated").with_columns(
        next_state=pl.when(~hidden).then("next_state"), frequency=1.0 + pl.col("episode") % 3
    )


@given(st.integers(0, 1000), st.sampled_from(MODELS))
def test_likelihoods_equal_their_definitions(seed, model):
    method, timing = model
    P, phi, world = random_world(seed, **timing)
    r, table, expected = phi[..., 0] / 4 - 1.5, ragged(P, seed), 0.0
    for own in episodes(table):
        states, actions, last = own["state"], own["action"], own["next_state"][-1]
        horizon = timing.get("horizon", 300 if timing else len(actions))
        if method == "causal":
            layers = iterate(P, r, timing.get("discount", 1), horizon)
            value = sum(Q[s, a] - V[s] for (Q, V), s, a in zip(layers, states, actions, strict=False))
        else:

            def Z(start, steps):
                if steps > 4:
                    return np.exp(iterate(P, r, 1, steps, "optimistic")[0][1][start])
                return sum(p * np.exp(total(r, s, a)) for s, a, p in paths(P, start, steps))

            outcomes = P[states[-1], actions[-1]] if last is None else np.eye(4)[last]
            rest = sum(p * Z(s, horizon - len(actions)) for s, p in enumerate(outcomes))
            value = total(r, states, actions) + np.log(rest / Z(states[0], horizon))
        expected += own["frequency"][0] * value
    assert_allclose(LogLikelihood(table, world, method=method)(r[P.any(axis=2)])[0], expected, atol=1e-10, rtol=0)


@pytest.mark.parametrize("variant", ["plain", "hidden", "estimated", "history"])
@pytest.mark.parametrize(("method", "timing"), MODELS)
def test_derivatives_equal_finite_differences(method, timing, variant, monkeypatch):
    monkeypatch.setattr("ulterior.worlds.tabular.motion.pools._LONG", 0)  # Every pool is then shared.
    P, _, world = random_world(5, states=5, actions=3, features=9, **timing)
    table, given, more = ragged(P, 0, 12 if variant == "estimated" else 30), {"world": world}, {}
    if variant == "hidden":
        table = table.drop("action").drop_nulls()
    if variant == "estimated":
        table = table.with_columns(terminated=(pl.col("next_state") == 4) & bool(timing.get("terminal")))
        given = {"features": world.feature_table(), "discount": world.discount, "horizon": world.horizon}
    if variant == "history":
        more = {"history": 2, "use": [*world.feature_columns(None, False), "revisit"]}
    model, demos, *_ = assemble(table, Options(**given, **more, method=method), Reader())
    assert demos.world.dynamics.pools > 0 or variant != "estimated"
    likelihood, features = demos.likelihood(model.choice), model.reward.features.values
    expansion, point = likelihood.expansion(features, np.ones(len(features)), -2.5), np.full(len(features), 0.1)

    def at(point):
        return expansion.evaluate(point, demos.weights, 0.0)

    def derivatives(point):
        return expansion.derivatives(point, at(point), 0.0)

    expected = (
        slope(lambda point: at(point).total, point),
        -slope(lambda point: derivatives(point).gradient, point),
        slope(lambda point: at(point).by_episode, point).T,
    )
    for actual, wanted in zip(derivatives(point)[:3], expected, strict=True):
        assert_allclose(actual, wanted, atol=2e-6)
    reward = point @ features - 2.5
    direction = np.random.default_rng(0).normal(size=len(reward))

    def along(length):
        return likelihood.evaluate(reward + length * direction, np.empty(0), demos.weights)

    numeric = slope(lambda length: along(length).total, np.zeros(1))
    assert_allclose(along(0).pullback().by_reward @ direction, numeric, atol=1e-6)


def test_hidden_actions_are_summed_over():
    P, phi, world = random_world(2, discount=0.9)
    table, (Q, V) = ragged(P, 0).drop("action", "frequency").drop_nulls(), iterate(P, phi[..., 0], 0.9, 300)[0]
    expected = np.log(np.einsum("sa,sat->st", np.exp(Q - V[:, None]), P)[table["state"], table["next_state"]]).sum()
    assert_allclose(LogLikelihood(table, world)(world.as_reward(phi[..., 0]))[0], expected, atol=1e-10)


def within_errors(result, truth, most=3.5):
    assert result.converged
    assert np.abs((values(result.weights) - values(truth)) / values(result.std_errors)).max() < most


@pytest.mark.parametrize("timing", [{"discount": 0.95}, {"horizon": 12}])
@pytest.mark.parametrize("hidden", [False, True])
def test_known_weights_come_back(timing, hidden):
    world, truth = ulterior.worlds.gridworld(8, features=3, **timing), {"f0": 0.6, "f1": -0.4, "f2": 0.1}
    table = plan(world, truth).simulate(500, steps=12, seed=1)
    within_errors(fit(table.drop("action") if hidden else table, world), truth)


def test_maxent_recovers_its_own_samples_and_is_causal_without_luck():
    world, truth = ulterior.worlds.gridworld(6, features=2, horizon=8), {"f0": 0.6, "f1": -0.4}
    within_errors(fit(ulterior.infer(world, truth).simulate(1000, seed=0), world, method="maxent"), truth)
    sure = ulterior.worlds.gridworld(6, features=2, horizon=8, slip=0)
    table = plan(sure, truth).simulate(100, steps=5, seed=0)
    causal, maxent = fit(table, sure), fit(table, sure, method="maxent")
    assert_allclose(
        [maxent.log_likelihood, *values(maxent.weights)], [causal.log_likelihood, *values(causal.weights)], atol=1e-7
    )


@pytest.mark.parametrize("method", ["causal", "maxent"])
def test_a_corridor_needs_neither_horizon_nor_discount(method):
    world = chain([(s, name, max(s + step, 0)) for s in range(4) for name, step in (("left", -1), ("right", 1))])
    world = world.with_features({"state": range(5), "step": [1, 1, 1, 1, None], "mud": [0, 0, 1, 0, None]})
    truth = {"step": -1.0, "mud": -0.5}
    table = plan(world, truth).simulate(2000, start=0, seed=0)[["episode", "state", "action"]]
    within_errors(fit(table, world, method=method), truth)


def test_labels_order_scale_and_duplication_change_nothing(grid):
    world, _, table = grid
    base, rng = fit(table, world), np.random.default_rng(0)
    names = dict(enumerate(f"cell {i}" for i in rng.permutation(36)))

    def disguised(frame):
        return frame.with_columns(pl.col("^.*state$").replace_strict(names)).sample(fraction=1, shuffle=True, seed=0)

    features = world.feature_table().with_columns(pl.col("f0") * 1000, pl.col("f1") * 0.001 + 50)
    other = fit(
        disguised(table), transitions=disguised(world.transition_table()), features=disguised(features), discount=0.9
    )
    assert_allclose(values(other.weights) * [1000, 0.001, 1], values(base.weights), rtol=1e-7)
    assert_allclose(values(other.robust_std_errors) * [1000, 0.001, 1], values(base.robust_std_errors), rtol=1e-6)
    assert set(other.policy()["state"]) == set(names.values())
    twice, heavy = (
        fit(pl.concat([table, table.with_columns(pl.col("episode") + 1000)]), world),
        fit(table.with_columns(frequency=2), world),
    )
    assert_allclose(values(twice.weights), values(base.weights), rtol=1e-7)
    for kind in ("hessian", "robust", "outer_product"):
        assert_allclose(values(heavy.errors(kind)), values(twice.errors(kind)), rtol=1e-6)


def test_an_unvisited_state_and_shuffled_features_keep_their_labels():
    P, phi, _ = random_world(0)
    world = World.from_arrays(P, phi[:, 0], discount=0.9)
    table = plan(world, {"f0": 1}).simulate(300, steps=1, seed=0).filter(pl.col("state") != 1).drop("next_state")
    tens = (pl.col("^.*state$") + 1) * 10
    features = pl.DataFrame({"state": range(4), "f0": phi[:, 0, 0], "f1": phi[:, 0, 1]}).with_columns(tens)[
        [2, 0, 3, 1]
    ]
    other = fit(
        table.with_columns(tens),
        transitions=world.transition_table().with_columns(tens),
        features=features,
        discount=0.9,
    )
    assert_allclose(values(other.weights), values(fit(table, world).weights), rtol=1e-8)
    assert other.rewards()["state"].unique(maintain_order=True).to_list() == [10, 20, 30, 40]


@pytest.mark.parametrize("corner", [0, 2, 6, 8])
def test_the_recovered_peak_follows_the_goal(corner):
    world = ulterior.worlds.gridworld(3, features=0, discount=0.9)
    result = fit(plan(world, 2 * np.eye(9)[corner]).simulate(200, steps=10, seed=0), world, per="state")
    assert result.rewards().sort("reward")["state"][-1] == corner


@pytest.mark.parametrize("side", [6, 100])
def test_what_the_data_cannot_determine_is_named(side):
    world = ulterior.worlds.gridworld(side, features=2, discount=0.9)
    table, potential = (
        plan(world, {"f0": 0.5, "f1": -0.3}).simulate(200, steps=10, seed=0),
        np.random.default_rng(0).normal(size=side**2),
    )
    shaping = 0.9 * world.dynamics.matrix @ potential - potential[world.state_of]
    wide = world.feature_table().with_columns(twin=2 * pl.col("f1"), one=1.0, shaping=shaping, nothing=0.0)
    result, base = fit(table, world.with_features(wide)), fit(table, world)
    assert result.converged
    assert [name for name, error in result.std_errors.items() if error is None] == [
        "f1",
        "twin",
        "one",
        "shaping",
        "nothing",
    ]
    assert "'f1', 'twin', 'one', 'shaping', 'nothing'" in result.warnings[0]
    assert_allclose(
        [result.weights["f0"], result.std_errors["f0"]], [base.weights["f0"], base.std_errors["f0"]], rtol=1e-5
    )


def test_a_weight_that_runs_off_is_named_and_a_ridge_holds_it(grid):
    world, _, table = grid
    world = world.with_features(world.feature_table().with_columns(west=pl.col("action") == "west", one=1.0))
    table = plan(world, {"f0": 0.3, "west": -60}).simulate(200, steps=10, seed=2)
    with pytest.warns(FitWarning, match="'west' run off to infinity"):
        result = fit(table, world)
    assert not result.converged and result.std_errors["west"] is None and result.std_errors["f0"] > 0
    assert "cannot determine 'one':" in " ".join(result.warnings)
    assert fit(table, world, ridge=1).converged


def test_fixed_and_penalised_weights_are_the_constrained_optimum(grid):
    world, _, table = grid
    features, likelihood = Features.select(world, ["f0", "f1", "f2"]), LogLikelihood(table, world)
    result = fit(table, world, fix={"f1": -1}, ridge=30)
    gradient = features.values @ likelihood(result.reward)[1] - 30 * features.values.var(axis=1) * values(
        result.weights
    )
    assert result.weights["f1"] == -1 and result.std_errors["f1"] is None
    assert_allclose(gradient[[0, 2]], 0, atol=1e-6)
    assert_allclose(fit(table, world, fix=result.weights).log_likelihood, result.log_likelihood)


def test_one_iteration_is_not_converged(grid):
    with pytest.warns(FitWarning, match="limit of 1 iterations"):
        result = fit(grid[2], grid[0], max_iterations=1)
    assert not result.converged and result.std_errors["f0"] is None


def test_no_feasible_start_suggests_a_constant():
    world = ulterior.worlds.gridworld(4, features=0, slip=0, goal=(0, 0))
    table = plan(world, np.full(16, -2.0)).simulate(50, seed=0)
    with pytest.raises(ulterior.FitError, match="step_constant"):
        fit(table, world.with_features(np.eye(16)[:, 5:6]))
    assert fit(table, world, use="step_constant").weights["step_constant"] == pytest.approx(-2, abs=0.2)


def test_a_discount_is_never_guessed(grid):
    world, _, table = grid
    with pytest.raises(InputError, match="`discount="):
        fit(table, transitions=world.transition_table(), features=world.feature_table())
    with pytest.raises(InputError, match="no discount"):
        fit(table, world, method="maxent")
