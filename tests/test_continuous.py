import json

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from simulated import MACHINE, MACHINE_TERMS, MACHINE_WEIGHTS, fit_machines, machine_values, machines
from test_simulator import BALANCE, recorded

import ulterior
from ulterior import InputError, fit
from ulterior.choice.base import Choice


@pytest.fixture(scope="module")
def demos():
    return machines(0)


@pytest.fixture(scope="module")
def model(demos):
    return fit_machines(demos)


def true_chances(wear, price, weights=MACHINE_WEIGHTS):
    ahead = machine_values(weights)
    later = 0.95 * (ahead.ev(0 * wear, price) - ahead.ev(wear, price))
    return 1 / (1 + np.exp(weights[0] * wear - weights[1] - weights[2] * price - later))


@pytest.mark.parametrize("idle", [0, 8])
def test_the_machines_weights_come_back(idle):
    result = fit_machines(machines(1, idle))
    assert result.converged
    assert all(abs(result.weights[name] - true) < 3 * result.std_errors[name] for name, true in MACHINE.items())
    assert (np.abs(result.world.regression.basis.waves[2:-1]) < 1e-9).all()  # No cosine is spent on an idle column.


def test_the_policy_is_that_of_value_iteration_on_a_fine_grid(model):
    wear, price = np.linspace(0.3, 3.5, 9), np.linspace(-1.5, 1.5, 9)
    policy = model.policy({"wear": wear, "price": price}).filter(action="replace")
    assert_allclose(policy["probability"], true_chances(wear, price), atol=0.03)
    taken = model.act({"wear": np.full(4000, 2.5), "price": np.zeros(4000)}, np.random.default_rng(0))
    assert np.mean(taken == "replace") == pytest.approx(true_chances(np.array(2.5), 0.0), abs=0.04)
    assert model.act({"wear": 5, "price": -2}, best=True) == model.act([5, -2], best=True) == "replace"
    with pytest.raises(InputError, match="An observation is 'wear', 'price'"):
        model.act([[5, -2], [5]])


def test_derivatives_match_differences(model):
    demos = model.read(machines(2, episodes=30))
    likelihood, features = demos.likelihood(Choice("causal")), model.model.on(demos.world).reward.features.values
    point = np.array([-0.2, -2.0, -0.5])

    def total(weights):
        return likelihood.evaluate(weights @ features, np.empty(0), demos.weights)

    expansion = likelihood.expansion(features, np.ones(3), 0.0)
    found = expansion.derivatives(point, total(point), 1e-9)
    assert_allclose(found.gradient, approx_fprime(point, lambda weights: total(weights).total), rtol=1e-4)
    assert_allclose(features @ total(point).pullback().by_reward, found.gradient, rtol=1e-8)
    hessian = approx_fprime(point, lambda weights: features @ total(weights).pullback().by_reward, 1e-6)
    assert_allclose(found.information, -hessian, rtol=1e-3)


def test_at_discount_0_it_is_the_plain_logit(demos):
    logit = fit(demos.drop("step"), use=MACHINE_TERMS, discount=0)
    assert fit_machines(demos, discount=0).weights == pytest.approx(logit.weights, abs=1e-6)


def test_the_errors_allow_for_the_regression(model):
    demos = model.read(machines(0))
    features = model.model.on(demos.world).reward.features.values
    expansion = demos.likelihood(Choice("causal")).expansion(features, np.ones(3), 0.0)
    point = np.array(list(model.weights.values()))
    information = expansion.derivatives(point, expansion.evaluate(point, demos.weights, 0.0), 1e-9).information
    assert model.std_errors["worn"] > 1.02 * np.sqrt(np.linalg.inv(information)[0, 0])


def test_a_what_if_on_the_reward_matches_simulating_it(model):
    answer = ulterior.what_if(model, set={"price": "price + 1"})
    dearer = machines(3, episodes=2000, weights=(-0.25, -3.8, -0.8))
    shares = dict(answer.shares[["quantity", "after"]].rows())
    assert shares["share(replace)"] == pytest.approx((dearer["action"] == "replace").mean(), abs=0.01)
    assert shares["mean(wear)"] == pytest.approx(dearer["wear"].mean(), abs=0.06)
    assert answer.value_change.high < 0


def test_discrete_columns_endings_and_availability():
    """A job is worth stopping, for good, once it has grown. One kind grows twice as fast."""
    rng, rows = np.random.default_rng(0), []
    size, rate = np.arange(0, 12, 0.01), {"slow": 0.2, "fast": 0.4}
    ahead = {}
    for kind, growth in rate.items():
        values = size.copy()
        for _ in range(300):
            ahead[kind] = 0.9 * np.interp(size + growth, size, values)
            values = np.where(size < 1, ahead[kind] - 0.1, np.logaddexp(ahead[kind] - 0.1, size - 2))
    for episode in range(1500):
        kind, now, stops = ("slow", "fast")[episode % 2], rng.uniform(0, 2), False
        while not stops:
            stops = now >= 1 and now - 2 - (np.interp(now, size, ahead[kind]) - 0.1) > rng.logistic()
            rows.append((episode, kind, now, "stop" if stops else "wait", bool(stops)))
            now += rate[kind]
    table = pl.DataFrame(rows, ["episode", "state", "size", "action", "terminated"], orient="row")
    use = "sold=size*(action=='stop'), stop=(action=='stop'), wait=(action=='wait')"
    options = {"available": "size>=1 or action=='wait'", "fix": {"wait": -0.1}, "discount": 0.9}
    result = fit(table, continuous="size", use=use, **options)
    assert result.weights == pytest.approx({"sold": 1, "stop": -2, "wait": -0.1}, rel=0.15)
    policy = result.policy({"size": [0.5, 3, 3], "state": ["slow", "slow", "fast"]}).filter(action="stop")
    assert policy[0, "probability"] == 0 and policy[1, "probability"] > policy[2, "probability"]
    with pytest.raises(InputError, match="the model knows 'fast', 'slow'"):
        result.act({"size": 1, "state": "other"})


def test_final_states_may_stand_in_next_columns_or_in_a_last_row(demos):
    some = demos.filter(pl.col("episode") < 60)
    closed = some.with_columns(action=pl.when(pl.col("step") < 49).then("action"))
    beside = some.with_columns(pl.col("wear", "price").shift(-1).name.prefix("next_")).filter(pl.col("step") < 49)
    assert fit_machines(closed).weights == pytest.approx(fit_machines(beside).weights, rel=1e-4)


def test_it_is_saved_scored_folded_and_reported(run, demos, model):
    demos.write_csv("log.csv")
    options = "--continuous", "wear,price", "--use", MACHINE_TERMS, "--discount", 0.95
    status, out, _ = run("fit", "log.csv", *options, "--folds", 3, "--out", "model", "--json")
    assert status == 0 and json.loads(out)["weights"] == pytest.approx(model.weights)
    assert sum(fold["log_likelihood"] for fold in json.loads(out)["folds"]) < model.log_likelihood
    scored = json.loads(run("score", "model", "log.csv", "--json")[1])
    assert scored["log_likelihood"] == pytest.approx(model.log_likelihood)
    assert run("report", "model", "--out", "page.html")[0] == run("what-if", "model", "--set", "price=2*price")[0] == 0
    assert run("compare", "model", "model", "--demos", "log.csv")[0] == 0
    status, _, error = run("simulate", "model", "--episodes", 3, "--out", "more.csv")
    assert status == 2 and "cannot draw episodes" in error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"discount": None}, "need a number"),
        ({"continuous": "wear,prise"}, "Did you mean 'price'"),
        ({"reward": "tabular"}, "no effect of its own"),
        ({"bootstrap": 20}, "allow for the regression"),
        ({"method": "max-margin"}, "do not run on continuous logs"),
        ({"method": "maxent"}, "takes no discount"),
        ({"horizon": 50}, "`horizon` has no effect"),
        ({"use": "next_wear"}, "the state in which one acts"),
    ],
)
def test_what_cannot_be_done_is_refused(demos, options, message):
    with pytest.raises(InputError, match=message):
        fit_machines(demos.head(2000), **options)


def test_bare_observations_teach_an_agent_with_no_simulator():
    env = gym.make("CartPole-v1")
    result = fit(recorded(env, BALANCE, 1))
    assert result.model.reward.kind == "neural"
    assert [len(actions) for _, actions, _ in recorded(env, lambda seen: result.act(seen), 1)] == [500]
    seen = np.random.default_rng(0).normal(0, 0.1, (5, 4))
    by_action = result.predict(result.behaviour.at(seen)[0].pairs).reshape(5, 2)
    assert_allclose(result.jax_reward()(seen), by_action, rtol=1e-3, atol=1e-3)


def test_following_a_car_beats_the_linear_logit(data):
    recoded = pl.col("action").round().clip(-1, 1).cast(int)
    shown, held = (
        pl.read_csv(data / f"following/demos_{part}.csv").with_columns(recoded) for part in ("train", "test")
    )
    for discount in (0.8, 0.95):
        score = fit(shown, continuous="gap,closing,speed", discount=discount).score(held)
        assert score.log_likelihood / score.decisions > -0.886
    binned = fit(data / "following/demos_train.csv", continuous="gap,closing,speed", discount=0.9, bins={"action": 2})
    assert binned.act({"gap": 20, "closing": 0, "speed": 10}, best=True) in (-1, 1)


def test_a_frequency_is_the_same_as_repeating_episodes():
    some = machines(0, episodes=24)
    again = some.filter(pl.col("episode") % 3 == 0).with_columns(pl.col("episode") + 24)
    repeated = fit_machines(pl.concat([some, again]))
    counted = fit_machines(some.with_columns(frequency=1 + (pl.col("episode") % 3 == 0)))
    assert counted.weights == pytest.approx(repeated.weights, rel=1e-6)
    assert counted.std_errors == pytest.approx(repeated.std_errors, rel=1e-6)
    assert counted.log_likelihood == pytest.approx(repeated.log_likelihood, rel=1e-8)


def test_a_model_with_other_choices_is_no_special_case():
    some = machines(0, episodes=24)
    least = some.filter(action="replace")["wear"].min()
    small, large = fit_machines(some, fix={"paid": 0}), fit_machines(some)
    narrower = fit_machines(some, available=f"action=='keep' or wear>={least / 2}")
    assert ulterior.compare([small, large]).pairs["test"].item().startswith("likelihood ratio")
    assert not ulterior.compare([small, narrower]).pairs["test"].item().startswith("likelihood ratio")
