"""Attributes, people and survey weights."""

import warnings

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import slope, values
from scipy.special import logsumexp

import ulterior
from ulterior import InputError, LogLikelihood, Routes, World, fit, plan, what_if


def with_attribute(world, weights_for, attributes, count):
    """Simulated episodes or trips, `count` for each value of the attribute `z`."""
    tables = []
    for i, z in enumerate(attributes):
        if isinstance(world, World):
            table = plan(world, weights_for(z)).simulate(count, steps=12, seed=i)
        else:
            table = Routes(world, weights_for(z), by="link").simulate(count, seed=i)
        tables.append(table.with_columns(pl.first() + i * count, z=pl.lit(z)))
    return pl.concat(tables)


@pytest.fixture(scope="module", params=["grid", "town"])
def study(request):
    """A world, weights as a function of an attribute, the items for that, and the one that it multiplies."""
    world, truth, _ = request.getfixturevalue(request.param)
    name = next(iter(truth))
    return world, lambda z: truth | {name: truth[name] - 0.6 * z}, [*truth, f"z*{name}"], name


def test_an_attribute_gives_the_fit_of_a_world_copied_for_each_value(grid):
    world, truth, _ = grid
    demos = with_attribute(world, lambda z: truth | {"f0": z}, [0, 1, 2], 80)

    def copied(table):
        labels = (pl.col(name) + 100 * pl.col("z") for name in ("state", "next_state") if name in table.columns)
        return table.with_columns(labels)

    copies = pl.DataFrame({"z": [0, 1, 2]})
    transitions, features = (
        copied(t.join(copies, how="cross")) for t in (world.transition_table(), world.feature_table())
    )
    features = features.with_columns(both=pl.col("z") * pl.col("f0"))
    expected = fit(copied(demos), transitions=transitions, features=features, discount=0.9, use="f0,f1,both")
    people = demos.unique("episode")["episode", "z"]
    for result in (
        fit(demos, world, use="f0,f1,z*f0"),
        fit(demos.drop("z"), world, use="f0,f1,z*f0", attributes=people),
    ):
        for name in ("weights", "std_errors", "robust_std_errors"):
            assert_allclose(values(getattr(result, name)), values(getattr(expected, name)), atol=1e-8)
    assert list(fit(demos, world, use="z*f0", categories="z").weights) == ["z*f0[0]", "z*f0[1]", "z*f0[2]"]
    ours, theirs = (what_if(own, set={"f1": "f1 / 2"}) for own in (result, expected))
    assert_allclose(ours.value_change, theirs.value_change, atol=1e-6)
    assert_allclose(ours.shares[:, 1:].to_numpy(), theirs.shares[:, 1:].to_numpy(), atol=1e-6)


def test_a_continuous_attribute_gives_the_fit_of_a_plan_for_each_episode(study):
    world, weights_for, use, name = study
    demos = with_attribute(world, weights_for, np.random.default_rng(0).random(120), 1)
    result = fit(demos, world, use=use, fix={use[-2]: weights_for(0)[use[-2]]})
    assert "nodes of interpolation" in str(result)
    basis = np.array([world.as_reward({item: 1}) for item in [*use[:-1], name]])
    total, gradient = 0.0, np.zeros(len(use))
    for own in demos.partition_by("z"):
        features = basis * np.append(np.ones(len(use) - 1), own["z"][0])[:, None]
        value, by_reward = LogLikelihood(own, world)(values(result.weights) @ features)
        total, gradient = total + value, gradient + features @ by_reward
    free = np.arange(len(use)) != len(use) - 2
    covariance = result.covariance("hessian")[:, 1:].to_numpy()[np.ix_(free, free)]
    assert result.log_likelihood == pytest.approx(total, abs=1e-5)
    assert np.abs(covariance @ gradient[free]).max() < 1e-6


@pytest.mark.parametrize("attributes", [[0, 1], np.linspace(0, 1, 80)], ids=["two", "many"])
def test_attributes_work_with_everything_else(study, attributes, tmp_path):
    world, weights_for, use, name = study
    demos = with_attribute(world, weights_for, attributes, 400 // len(attributes))
    fit(demos, world, use=use, bootstrap=10, folds=2).save(tmp_path / "model")
    model, plain = ulterior.load(tmp_path / "model"), fit(demos, world, use=use[:-1])
    assert model.score(demos).log_likelihood == pytest.approx(model.log_likelihood)
    assert ulterior.compare([model, plain], demos).pairs["test"].item().startswith("likelihood ratio")
    ulterior.report(model, tmp_path / "report.html")

    # Somebody in particular behaves as a plain model with their weights does.
    weights = {item: model.weights[item] for item in use[:-1]}
    theirs = weights | {name: weights[name] + 0.5 * model.weights[use[-1]]}
    assert_allclose(model.given(z=0.5).reward, world.as_reward(theirs), atol=1e-12)
    simulated = model.simulate(1500, seed=0)
    again = fit(simulated, world, use=use)
    assert np.abs((values(again.weights) - values(model.weights)) / values(again.std_errors)).max() < 4
    answer = what_if(model, set={"z": "0.5"})
    assert answer.value_after == pytest.approx(what_if(model.given(z=0.5), world).value_before)
    with pytest.raises(InputError, match="Say for whom"):
        model.plan() if isinstance(world, World) else model.routes()
    if len(attributes) == 2:
        groups = answer.by_group("z").filter(quantity="value")
        assert groups["change"].mean() == pytest.approx(answer.value_change.estimate)
    if not isinstance(world, World):
        demand = pl.DataFrame({"origin": [0, 5], "destination": [90, 60], "demand": [10, 30], "z": [0.5, 0.1]})
        each = [model.given(z=row["z"][0]).flows(row.drop("z"), "link")["flow"] for row in demand.iter_slices(1)]
        assert_allclose(model.flows(demand, "link")["flow"], each[0] + each[1], atol=1e-9)
        assert model.flows()["flow"].sum() == pytest.approx(len(demos), rel=1e-3)


@pytest.mark.parametrize(
    "options", [{"kinds": 2}, {"discount": "estimate"}, {"reward": "neural"}, {"horizon": 12}, {"world": None}], ids=str
)
def test_attributes_work_with_other_models(grid, options):
    world, truth, _ = grid
    demos = with_attribute(world, lambda z: truth | {"f0": 1.5 - 2 * z}, [0, 1], 200)
    tables = {"features": world.feature_table(), "discount": 0.9} if "world" in options else {}
    with warnings.catch_warnings(action="ignore", category=ulterior.FitWarning):  # There is no second kind.
        result = fit(demos, **{"world": world} | tables | options, use="f0,f1,f2,z*f0")
    assert result.kinds[0].weights["z*f0"] < -1
    assert result.score(demos).log_likelihood == pytest.approx(result.log_likelihood, rel=1e-5)


def test_the_outer_product_with_attributes_and_an_estimated_discount_is_over_decisions(grid):
    """So it cannot matter how the decisions are grouped into episodes."""
    world, truth, _ = grid
    demos = with_attribute(world, lambda z: truth | {"f0": 1.5 - 2 * z}, [0, 1], 50)
    apart = demos.with_columns(episode=pl.int_range(pl.len()), step=0)
    whole, cut = (fit(own, world, use="f0,f1,f2,z*f0", discount="estimate") for own in (demos, apart))
    assert_allclose(values(whole.errors("outer_product")), values(cut.errors("outer_product")), rtol=1e-3)


def test_what_attributes_cannot_do_is_refused(grid):
    world, _, demos = grid
    demos = demos.with_columns(z=pl.col("episode") % 2)
    for table, options, message in [
        (demos, {"method": "max-margin"}, "one policy for everybody"),
        (demos, {"reward": "tabular"}, "one effect for everybody"),
        (demos.with_columns(z="step"), {}, "episode '0', step 1: 'z' changes"),
        (demos.with_columns(f0="z"), {}, "Both .* 'f0', with different values"),
        (demos.drop("z"), {"attributes": {"episode": [0], "z": [1]}}, "episode '1' is not in"),
        (demos, {"attributes": {"episode": range(200), "age": range(200)}}, "`attributes` has no effect"),
    ]:
        with pytest.raises(InputError, match=message):
            fit(table, world, use="f0,z*f0", **options)
    with pytest.raises(InputError, match="cannot depend on the attribute 'z'"):
        what_if(fit(demos, world, use="f0,z*f0"), set={"f0": "f0 * z"})
    assert fit(demos.with_columns(f0="z"), world, columns={"f0": ""}).weights == fit(demos, world).weights


def survey(rng, people, each=1, spread=0.0, options=3):
    """Simulated choices in long format, by people whose first weight varies by `spread`."""
    x = rng.normal(size=(people, each, options, 2))
    tastes = np.array([0.8, 0.0]) + spread * rng.normal(size=(people, 1, 1, 2))
    utility = (x * tastes).sum(axis=3) + rng.gumbel(size=x.shape[:3])
    episode, action = np.divmod(np.arange(x[..., 0].size), options)
    chosen = (utility == utility.max(axis=2, keepdims=True)).ravel()
    table = {"episode": episode, "action": action, "chosen": chosen, "x": x[..., 0].ravel(), "noise": x[..., 1].ravel()}
    return pl.DataFrame(table).with_columns(person=pl.col("episode") // each)


def by_episode(table, weights):
    utility = (table["x", "noise"].to_numpy() @ weights).reshape(-1, 3)
    return utility[table["chosen"].to_numpy().reshape(-1, 3)] - logsumexp(utility, axis=1)


def test_errors_are_the_design_based_sandwich():
    rng = np.random.default_rng(0)
    sampling, table = rng.uniform(300, 2500, 500), survey(rng, 100, each=5)
    table = table.with_columns(Weight=sampling[table["episode"]])
    for demos, cluster in ((table.drop("person"), np.arange(500)), (table, np.arange(500) // 5)):
        result = fit(demos, discount=0)
        point = values(result.weights)
        scores = slope(lambda weights: sampling * by_episode(table, weights), point)
        hessian = slope(lambda own: slope(lambda weights: sampling @ by_episode(table, weights), own), point, 1e-3)
        totals = np.linalg.solve(hessian, np.array([np.bincount(cluster, score) for score in scores]))
        assert_allclose(values(result.std_errors), np.linalg.norm(totals, axis=1), rtol=1e-4)
    assert "`columns={'weight': ''}`" in result.warnings[-1] and "'Weight'" in result.warnings[-1]
    unweighted = fit(table.drop("Weight"), discount=0)
    assert fit(table, discount=0, columns={"weight": ""}).std_errors == unweighted.std_errors
    assert "weight" not in str(fit(table, discount=0, use="x, weight*x").warnings)


@pytest.mark.parametrize("options", [{"bootstrap": 20}, {"reward": "tabular"}, {"ridge": 5}, {"folds": 3}], ids=str)
def test_the_scale_of_sampling_weights_changes_nothing(grid, options):
    world, _, demos = grid
    small, large = (
        fit(demos.with_columns(weight=size * (1 + pl.col("episode") % 3)), world, **options) for size in (0.01, 1000)
    )
    assert_allclose(*(own.intervals()[:, 1:].to_numpy() for own in (small, large)), atol=1e-5)
    assert small.log_likelihood == pytest.approx(large.log_likelihood)


def test_intervals_cover_with_people_who_differ_and_with_survey_weights():
    """Benchmarks has the same with ten times the data sets."""
    limit = values(fit(survey(np.random.default_rng(0), 100_000, spread=0.7), discount=0).weights)
    hits = []
    for seed in range(1, 101):
        rng = np.random.default_rng(seed)
        table = survey(rng, 24, each=76, spread=0.7)
        _, low, high = fit(table, discount=0).intervals()[:, 1:].to_numpy().T
        hits.append((low < limit) & (limit < high))
    assert np.mean(hits) > 0.9


def test_a_persons_episodes_share_a_kind_a_fold_and_a_draw():
    rng = np.random.default_rng(1)
    table = survey(rng, 300, each=6).with_columns(
        x=pl.when(pl.col("person") % 3 == 0).then(-pl.col("x")).otherwise("x")
    )
    result = fit(table, discount=0, kinds=2)

    def by_person(point):
        kinds = [by_episode(table, weights).reshape(-1, 6).sum(axis=1) for weights in point[:4].reshape(2, 2)]
        return np.logaddexp(kinds[0] + np.log(1 - point[4]), kinds[1] + np.log(point[4]))

    point = np.append(values(result.weights), result.shares[1])
    inverse = np.linalg.inv(-slope(lambda own: slope(lambda at: by_person(at).sum(), own), point, 1e-4))
    assert result.log_likelihood == pytest.approx(by_person(point).sum()) == result.score(table).log_likelihood
    assert_allclose(values(result.std_errors), np.sqrt(np.diag(inverse))[:4], rtol=1e-3)
    assert_allclose(
        values(result.robust_std_errors), np.linalg.norm(inverse @ slope(by_person, point), axis=1)[:4], rtol=1e-3
    )

    pooled = fit(table, discount=0, bootstrap=300, folds=7)
    assert pooled.errors("bootstrap")["x"] == pytest.approx(pooled.robust_std_errors["x"], rel=0.15)
    assert pooled.robust_std_errors["x"] > 1.3 * pooled.std_errors["x"]
    assert (pooled.estimate.diagnostics.folds["decisions"] % 6 == 0).all()
