"""Problems on which a solver could stop early, stall, or misjudge what the data determine."""

import numpy as np
import polars as pl
import pytest
from differential.dense import Dense
from numpy.testing import assert_allclose
from reference import chain, random_world, slope, values

import ulterior
from ulterior import FitWarning, InputError, LogLikelihood, Network, World, fit, plan, what_if
from ulterior.worlds import gridworld
from ulterior.worlds.network.generators import city_tables


@pytest.mark.parametrize("seed", [9, *range(20, 32)])
def test_a_patient_agents_fit_is_the_highest_maximum(seed):
    world = gridworld(20, slip=0, features=1, discount=0.999, seed=seed)
    demos = plan(world, {"f0": -0.8}).simulate(200, steps=30, seed=seed)
    result, likelihood = fit(demos, world), LogLikelihood(demos, world)
    others = [likelihood(world.as_reward({"f0": weight}))[0] for weight in (-2, -0.8, -0.3, -0.01, 0.3)]
    assert result.converged and result.log_likelihood >= max(others) - 1e-6


def career_tables(panel):
    """Every state that can be reached from those at 16, with its moves and their features."""
    columns, actions = panel.columns[1:-1], ["school", "white", "blue", "military", "home"]
    layer, layers = panel.filter(age=16).select(columns).unique(), []
    for _ in range(16, 27):
        moves = layer.join(pl.DataFrame({"action": actions}), how="cross")
        moves = moves.filter((pl.col("action") != "school") | (pl.col("school") < 20)).with_columns(
            *((pl.col(name) + (pl.col("action") == name)).alias(f"next_{name}") for name in actions[:4]),
            next_age=pl.col("age") + 1,
            next_enrolled=(pl.col("action") == "school").cast(pl.Int64),
        )
        layers.append(moves)
        layer = moves.select(pl.col(f"next_{name}").alias(name) for name in columns).unique()
    moves, does = pl.concat(layers), {name: (pl.col("action") == name).cast(pl.Float64) for name in actions}
    terms = [does[name] for name in actions[:4]] + [does["white"] * pl.col("school")]
    terms += [does[name] * pl.col(name) for name in actions[1:4]]
    terms += [does["school"] * (pl.col("school") >= 12), does["school"] * (1 - pl.col("enrolled"))]
    state, following = (pl.concat_str([prefix + name for name in columns], separator="/") for prefix in ("", "next_"))
    return (
        panel.select("episode", "action", state=state),
        moves.select("action", state=state, next_state=following, probability=1.0),
        moves.select("action", *(term.alias(f"term{i}") for i, term in enumerate(terms)), state=state),
    )


def test_careers_are_solved_without_iterating(data):
    demos, transitions, features = career_tables(pl.read_csv(data / "careers/panel.csv"))
    result = fit(demos, transitions=transitions, features=features, discount=0.95)
    expected = [1.46068, -5.42198, -0.50246, -2.07334, 0.33255, 0.51485, 0.28498, 0.62180, -1.04101, -3.30342]
    assert_allclose(values(result.weights), expected, atol=2e-5)
    assert result.log_likelihood == pytest.approx(-12623.2227, abs=1e-3)


@pytest.mark.parametrize("seed", range(8))
def test_maxent_with_a_history_and_a_ridge_finishes(seed):
    _, _, world = random_world(seed, states=7, actions=3, terminal=True)
    demos = plan(world, np.full(world.moves, -2.0)).simulate(60, seed=seed)
    use = ["f0", "f1", "step_constant", "revisit"]
    assert fit(demos, world, method="maxent", history=2, ridge=1, use=use).converged


def test_a_long_chain_near_discount_one_has_finite_values():
    last = 1999
    moves = [(s, name, min(max(s + way, 0), last)) for s in range(last + 1) for name, way in (("a", -1), ("b", 1))]
    reward = np.random.default_rng(0).normal(size=(last + 1, 2))
    V = plan(chain(moves, discount=0.9999), reward).values
    ahead = V[np.array([move[2] for move in moves])].reshape(-1, 2)
    assert_allclose(np.logaddexp.reduce(reward + 0.9999 * ahead, axis=1), V, atol=1e-6, rtol=0)


@pytest.mark.parametrize("minutes", [99_999, 1e7, 1e12])
def test_a_link_that_nobody_would_take_changes_nothing(town, minutes):
    network, truth, trips = town
    links, nodes = city_tables(7)
    ferry = links[:1].with_columns(pl.col("link") + len(links), pl.col("to_node") + 30, minutes=float(minutes))
    wider = Network.from_tables(pl.concat([links, ferry]), nodes=nodes, coordinates="projected")
    plain, result = (fit(trips, own, use=list(truth)) for own in (network, wider))
    assert_allclose(values(result.weights), values(plain.weights), rtol=1e-5)
    assert_allclose(values(result.std_errors), values(plain.std_errors), rtol=1e-4)
    assert result.converged and result.warnings == plain.warnings


@pytest.mark.parametrize("gap", [1e-2, 1e-4, 1e-6])
def test_nearly_collinear_features_leave_the_third_its_true_error(grid, gap):
    world, _, demos = grid
    # The same model in other coordinates: f2's weight is unchanged, and so must its error be.
    table = world.feature_table().with_columns(f1=pl.col("f0") + gap * (pl.col("f1") + 3 * pl.col("f2")))
    sheared = world.feature_table().with_columns(f1=pl.col("f1") + 3 * pl.col("f2"))
    near, far = (fit(demos, world, features=own) for own in (table, sheared))
    assert near.weights["f2"] == pytest.approx(far.weights["f2"], rel=1e-4)
    assert near.std_errors["f2"] == pytest.approx(far.std_errors["f2"], rel=1e-3)


def test_an_estimated_discount_widens_errors_and_what_ifs():
    P, phi, _ = random_world(3, states=8, actions=3)
    P = P**4 / np.maximum((P**4).sum(axis=2, keepdims=True), 1e-300)
    phi, truth = np.repeat(phi[:, :1], 3, axis=1), np.array([2.0, -1.0])
    demos = Dense(P, phi, 0.6, None, "causal").simulate(truth, 1500, np.random.default_rng(0))
    table = (*demos[:, 1:].to_numpy().T, np.ones(len(demos)))
    result = fit(demos, World.from_arrays(P, phi, discount=0.9), discount="estimate")
    point = np.append(values(result.weights), result.parameters["discount"])

    def dense(point, phi=phi):
        return Dense(P, phi, point[-1], None, "causal")

    def gradient(point):
        return slope(lambda own: dense(own).log_likelihood(own[:-1], table), point)

    def change(point):
        return dense(point, 2 * phi).layers(point[:-1])[0][1][0] - dense(point).layers(point[:-1])[0][1][0]

    covariance = np.linalg.inv(-slope(gradient, point, 1e-3))
    assert_allclose(values(result.std_errors), np.sqrt(np.diag(covariance))[:-1], rtol=0.01)
    answer = what_if(result, World.from_arrays(P, 2 * phi, discount=0.9), start=0).value_change
    _, joint, quantile, *_ = result.uncertainty()
    assert_allclose(joint, covariance, rtol=0.25)
    error = np.sqrt(slope(change, point) @ joint @ slope(change, point))
    assert (answer.estimate, answer.high - answer.estimate) == pytest.approx(
        (change(point), quantile * error), rel=0.005
    )


def test_a_what_if_takes_each_maxent_episode_at_its_own_length():
    world = gridworld(5, features=2, slip=0, horizon=100)
    demos = plan(world, {"f0": 0.2}).simulate(201, seed=0).filter((pl.col("step") < 5) | (pl.col("episode") == 0))
    result = fit(demos.drop("terminated"), gridworld(5, features=2, slip=0, discount=1), method="maxent")
    answer = what_if(result, features=world.feature_table().with_columns(pl.col("f0") + 1))
    assert answer.actions["before"].sum() == pytest.approx(len(demos) / 201)
    assert answer.value_change.estimate == pytest.approx(result.weights["f0"] * len(demos) / 201)


def test_late_entry_is_never_guessed(run):
    world, truth = gridworld(6, features=2, horizon=20), {"f0": 0.5, "f1": -0.3}
    whole, entry = plan(world, truth).simulate(1500, seed=0), pl.col("episode") % 15
    late, shifted = whole.filter(pl.col("step") >= entry), whole.with_columns(pl.col("step") + entry)
    for demos, clock in ((late, "shared"), (shifted, "own")):
        with pytest.raises(InputError, match="`clock"):
            fit(demos, world)
        result = fit(demos, world, clock=clock)
        assert np.abs((values(result.weights) - values(truth)) / values(result.std_errors)).max() < 3
        result.save("model")
        assert ulterior.load("model").score(demos).log_likelihood == pytest.approx(result.log_likelihood)
    late.write_csv("late.csv")
    status, _, error = run("fit", "late.csv", "--horizon", 20)
    assert status == 2 and "--clock shared" in error


def test_a_separated_choice_is_not_called_converged(grid):
    world, _, demos = grid
    eastward = world.feature_table().with_columns(east=(pl.col("action") == "east").cast(pl.Float64))
    with pytest.warns(FitWarning, match="'east' run off"):
        assert not fit(demos.filter(action="east", step=0), world, features=eastward, use="east").converged


def test_vuongs_test_keeps_its_size_between_equally_true_models():
    world = gridworld(6, features=13, discount=0.8)
    policy, rejections = plan(world, {"f0": 0.8}), 0
    for seed in range(60):
        demos = policy.simulate(100, steps=10, seed=seed)
        fits = [fit(demos, world, use=[f"f{i}" for i in use]) for use in ([0, 1], [0, *range(2, 13)])]
        rejections += (ulterior.compare(fits).pairs["p_value"].item() or 1) < 0.05
    assert rejections <= 3
    different = [fit(demos, world, use=use) for use in ("f0,f1", "f2,f3")]
    assert ulterior.compare(different).pairs["p_value"].item() < 1e-3


@pytest.mark.parametrize("estimated", [False, True])
def test_a_second_fit_in_a_models_world_repeats_the_first(grid, estimated, tmp_path):
    world, truth, demos = grid
    options = {"features": world.feature_table(), "discount": 0.9} if estimated else {"world": world, "history": 1}
    use = list(truth) if estimated else [*truth, "revisit"]
    first = fit(demos, use=use, **options)
    first.save(tmp_path / "model")
    for model in (first, ulterior.load(tmp_path / "model")):
        second = fit(demos, model.world, use=use)
        assert_allclose(values(second.weights), values(first.weights), atol=1e-6)
        assert_allclose(second.intervals()[:, 2:].to_numpy(), first.intervals()[:, 2:].to_numpy(), atol=0.02)
