"""The plain logit, what-ifs in natural units, and answers for a paper."""

import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import iterate, random_world, slope, values
from scipy.special import logsumexp, softmax
from test_people import survey

import ulterior
from ulterior import InputError, fit, plan, what_if


@pytest.fixture(scope="module")
def choices():
    return survey(np.random.default_rng(0), 400, each=4).select(
        "action", "chosen", "noise", episode="person", step=pl.col("episode") % 4, price=2 - pl.col("x") / 4
    )


def test_swissmetro_in_one_command(data, run):
    use = "train=action=='train', car=action=='car', time, cost"
    status, output, _ = run("fit", data / "swissmetro/choices.csv", "--discount", 0, "--use", use, "--json")
    result = json.loads(output)
    assert status == 0 and result["log_likelihood"] == pytest.approx(-5331.252, abs=1e-3)
    assert_allclose(values(result["weights"]), [-0.7012, -0.1546, -1.2779, -1.0838], atol=1e-4)


def test_absent_alternatives_are_left_out_however_they_are_given(choices, tmp_path):
    absent = ~pl.col("chosen") & (pl.col("noise") > 0.5)
    expected = fit(choices.filter(~absent), discount=0)
    zeroed = choices.with_columns(pl.when(~absent).then("price").otherwise(0).alias("price"), available=~absent)
    for result in (
        fit(zeroed.sample(fraction=1, shuffle=True, seed=0), discount=0),
        fit(zeroed.drop("available", "action"), available="price != 0"),
    ):
        assert result.weights == pytest.approx(expected.weights)
        assert result.robust_std_errors == pytest.approx(expected.robust_std_errors)
    result.save(tmp_path / "model")
    held_out = zeroed.drop("available", "action")
    assert ulterior.load(tmp_path / "model").score(held_out).log_likelihood == pytest.approx(expected.log_likelihood)
    with pytest.raises(InputError, match="chosen, but not available"):
        fit(choices.with_columns(available=pl.col("noise") > -2))
    with pytest.raises(InputError, match="4 of its 12 alternatives are chosen"):
        fit(choices.drop("step"))


def test_one_choice_a_person_is_a_plain_logit(tmp_path):
    demos = pl.DataFrame({"episode": range(100), "action": ["bus"] * 30 + ["car"] * 70, "rich": [0, 1, 1, 1, 1] * 20})
    prices = {"action": ["bus", "car"], "price": [1, 3]}
    assert fit(demos, discount=0).weights == pytest.approx({"action=car": np.log(7 / 3)})
    for table in (demos, demos.with_columns(state=pl.lit("town"))):
        result = fit(table, features=prices, discount=0, use="price, rich*price")
        assert result.weights == pytest.approx({"price": np.log(7 / 3) / 2, "rich*price": 0}, abs=1e-7)
        result.save(tmp_path / "model")
        model = ulterior.load(tmp_path / "model")
        assert model.score(table[:3]).log_likelihood == pytest.approx(3 * np.log(0.3))
        assert what_if(model, set={"price": "1"}).shares["after"].to_list() == pytest.approx([0.5, 0.5])


def test_a_what_if_counts_every_choice_in_natural_units(choices, run):
    table = choices.with_columns(odd=pl.col("episode") % 2)
    model = fit(table, discount=0, use="price, noise, odd*noise")
    answer = what_if(model, set={"price": "price * 1.1 if action == 0 else price"}, units="price")

    def utilities(weights, factor):
        features = table.select(
            pl.col("price") * np.tile([factor, 1, 1], 1600), "noise", both=pl.col("odd") * pl.col("noise")
        )
        return (features.to_numpy() @ weights).reshape(400, 4, 3)

    def quantities(weights):
        before, after = (softmax(utilities(weights, factor), axis=2) for factor in (1, 1.1))
        value = (logsumexp(utilities(weights, 1.1), axis=2) - logsumexp(utilities(weights, 1), axis=2)).sum() / 400
        shares = before[..., 0].mean(), after[..., 0].mean()
        elasticity = np.log(shares[1] / shares[0]) / np.log(1.1)
        return np.array(
            [
                value / -weights[0],
                shares[1] - shares[0],
                elasticity,
                *((after - before)[part][..., 0].mean() for part in (np.s_[:, 2], np.s_[1::2])),
            ]
        )

    point, spread = values(model.weights), model.uncertainty()
    slopes = slope(quantities, point)
    margins = spread.quantile * np.sqrt(np.diag(slopes.T @ spread.covariance @ slopes))
    found = np.array([
        answer.value_change,
        answer.shares.row(0)[-3:],
        answer.elasticities.row(0)[-3:],
        answer.by_step.filter(step=2).row(0)[-3:],
        answer.by_group("odd").filter(odd=1, quantity="share(0)").row(0)[-3:],
    ])  # fmt: skip
    assert_allclose(found[:, 0], quantities(point), rtol=1e-8)
    assert_allclose(found[:, 2] - found[:, 0], margins, rtol=0.01)

    model.save("model")
    line = "what-if", "model", "--set", "price=price*1.1 if action==0 else price"
    assert "Elasticities" in run(*line, "--units", "price")[1]
    assert len(json.loads(run(*line, "--group", "odd", "--json")[1])["rows"]) == 8
    assert run(*line, "--by-step")[1].count("\n") == 13
    assert run("report", "model", "--out", "report.html")[0] == 0
    again = fit(model.simulate(2000, seed=0), use=list(model.weights))
    assert np.abs((values(again.weights) - point) / values(again.std_errors)).max() < 3.5


def test_a_panel_at_discount_zero_counts_all_of_its_choices(grid):
    world, _, demos = grid
    model = fit(demos, world, discount=0, use="action, action*f0")
    answer = what_if(model, set={"f0": "f0 + 1"})
    observed = demos["action"].value_counts().sort("action")["count"].to_numpy()
    assert_allclose(answer.actions["before"], observed / 200, atol=1e-6)
    assert_allclose(answer.shares.sort("quantity")["before"], observed / 3000, atol=1e-6)


@pytest.mark.parametrize("timing", [{"discount": 0.8}, {"horizon": 5}], ids=str)
def test_shares_follow_the_dynamics_with_no_discount(timing):
    P, phi, world = random_world(2, states=6, actions=3, terminal=True, **timing)
    model = fit(plan(world, {"f0": 1, "f1": -1}).simulate(300, steps=5, seed=0), world)
    answer = what_if(model, set={"f0": "f0 + f1"}, start=0, steps=5)
    reward = (phi + phi[..., 1:] * [1, 0]) @ values(model.weights)
    layers = iterate(P, reward, timing.get("discount", 1), timing.get("horizon", 300))
    mass, taken = np.eye(6)[0], []
    for Q, V in layers[:5]:
        flow = mass[:, None] * np.exp(Q - V[:, None])
        taken.append(flow.sum(axis=0))
        mass = np.einsum("sa,sat->t", flow, P)
    assert_allclose(answer.by_step["after"], (taken / np.sum(taken, axis=1, keepdims=True)).ravel(), atol=1e-9)
    assert_allclose(answer.shares["after"], np.sum(taken, axis=0) / np.sum(taken), atol=1e-9)
    assert model.simulate(200, steps=2, seed=0)["step"].max() == 1


def test_setting_a_links_column_equals_changing_its_table(town):
    network, truth, trips = town
    model = fit(trips, network, use=list(truth))
    links = ulterior.worlds.network.generators.city_tables(7)[0].filter(road="main")
    by_table = what_if(model, change=links.select("link", pl.col("minutes") * 2))
    answer = what_if(model, set={"minutes": "minutes * 2 if road == 'main' else minutes"}, units="minutes")
    assert_allclose(answer.table[:, 1:].to_numpy(), by_table.table[:, 1:].to_numpy(), atol=1e-9)
    assert answer.value_change.estimate == pytest.approx(by_table.value_change.estimate / -model.weights["minutes"])


def test_tests_and_intervals_agree_with_each_other_and_the_covariance(choices):
    model = fit(choices, use="price, noise, price*noise")
    table, covariance = model.coefficients(), model.covariance()[:, 1:].to_numpy()
    assert_allclose(table["error"], values(model.robust_std_errors))
    assert model.wald("noise").p_value == pytest.approx(table["p"][1])
    assert model.wald(f"price = {table['high'][0]}").p_value == pytest.approx(0.05)
    point = values(model.weights)[1:]
    assert model.wald("noise = 0, price*noise").statistic == pytest.approx(
        point @ np.linalg.solve(covariance[1:, 1:], point)
    )
    gradient = slope(lambda w: np.exp(w[1]) / w[0], values(model.weights))
    estimate, _, high = model.interval("exp(noise) / price")
    assert high - estimate == pytest.approx(model.uncertainty().quantile * np.sqrt(gradient @ covariance @ gradient))
    with pytest.raises(InputError, match="follows from the others"):
        model.wald("noise = 0, 2 * noise = 0")


def test_models_stand_side_by_side(choices, run):
    full = fit(choices, use="price, noise")
    full.save("full.ulterior")
    fit(choices, use="price, noise", fix={"noise": 0}).save("small.ulterior")
    assert run("table", "full.ulterior", "small.ulterior", "--out", "table.csv")[0] == 0
    table = pl.read_csv("table.csv", infer_schema=False)
    assert table.columns == ["term", "full", "full s.e.", "small", "small s.e."] and table.row(1)[3:] == ("0", "fixed")
    assert table.row(0)[1:3] == (f"{full.weights['price']:.2f}", f"{full.robust_std_errors['price']:.2f}")
    assert table.filter(term="log-likelihood")["full"].item() == f"{full.log_likelihood:.2f}"
    assert "| decisions | 1600 |  | 1600 |" in run("table", "full.ulterior", "small.ulterior")[1]
    assert "p = " in run("show", "full.ulterior", "--wald", "noise=0")[1]
    assert "95% interval" in run("show", "full.ulterior", "--interval", "noise/price")[1]


def test_the_likelihood_of_other_choices_takes_a_reward_for_each_of_theirs(choices):
    result, few = fit(choices, use="price"), choices.filter(pl.col("episode") < 10)
    likelihood = ulterior.LogLikelihood(few, result.world)
    total, _ = likelihood(result.weights["price"] * few["price"].to_numpy())
    assert total == pytest.approx(result.score(few).log_likelihood)
    with pytest.raises(InputError, match=f"each of the {len(few)} rows"):
        likelihood(result.reward)


def test_bad_arguments_are_refused_by_name(choices):
    result = fit(choices, use="price")
    with pytest.raises(InputError, match="`seed` is -1"):
        result.simulate(2, seed=-1)
    with pytest.raises(InputError, match=r"^The model keeps only the columns that `use` names, and not 'age'"):
        result.given(age=3)
    with pytest.raises(InputError, match="`fix` takes"):
        fit(choices, use="price", fix=["price"])
