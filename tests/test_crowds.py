"""Demonstrators who differ: random weights, kinds by attribute, and intentions that switch. All are simulated."""

import json
from itertools import product

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import quad_vec, simpson
from scipy.optimize import approx_fprime
from scipy.stats import lognorm, norm, truncnorm

import ulterior
from ulterior import InputError, fit
from ulterior.estimators.scoring import evaluation

TASTES = {"minutes": -2.5, "left_turn": -0.7, "u_turn": -3.0, "link_constant": -0.8}


def people(simulate, weights, each=1):
    """`each` episodes for every set of weights."""
    tables = [simulate(own, each, seed).with_columns(person=seed) for seed, own in enumerate(weights)]
    table = pl.concat(tables)
    return table.with_columns(pl.col(table.columns[0]) + each * pl.col("person"))


def walker(world, steps):
    return lambda weights, count, seed: ulterior.plan(world, weights).simulate(count, steps=steps, seed=seed)


def within_three_errors(result, truth):
    table = result.coefficients().filter(pl.col("name").is_in(list(truth)))
    assert result.converged and len(table) == len(truth)
    assert all(abs(estimate - truth[name]) < 3 * error for name, estimate, error, *_ in table.rows()), table


def by_decision(world, weights, demos):
    """Log-probabilities, from a plain plan."""
    policy = ulterior.plan(world, weights).table()
    return np.log(demos.join(policy, ["state", "action"], maintain_order="left")["probability"].to_numpy())


@pytest.fixture(scope="module")
def varied(grid):
    world, truth, _ = grid
    drawn = np.random.default_rng(0).normal(0.8, 0.6, 300)
    demos = people(walker(world, 10), [truth | {"f0": weight} for weight in drawn], each=2)
    return world, drawn, demos, fit(demos, world, random="f0")


def test_a_normal_weight_comes_back(varied):
    _, drawn, _, result = varied
    within_three_errors(result, {"f0": 0.8, "f1": -0.5, "f2": 0.3, "sd(f0)": 0.6})
    expected = result.expected_weights.sort("person")
    assert len(expected) == 300 and np.corrcoef(expected["f0"], drawn)[0, 1] > 0.7
    assert np.mean(np.abs(expected["f0"].to_numpy() - drawn) < 2 * expected["sd(f0)"].to_numpy()) > 0.9


@pytest.mark.parametrize("shape", ["normal", "lognormal"])
def test_the_likelihood_is_an_integral_and_the_errors_are_its_curvature(varied, shape):
    world, _, demos, _ = varied
    demos = demos.filter(pl.col("person") < 40)
    result = fit(demos, world, random=f"f0:{shape}", fix={"f1": -0.5, "f2": 0.3})

    def total(mean, spread):
        sigma = np.sqrt(np.log1p((spread / mean) ** 2))
        law = norm(mean, spread) if shape == "normal" else lognorm(sigma, scale=mean * np.exp(-(sigma**2) / 2))

        def density(z):
            terms = by_decision(world, {"f0": law.ppf(norm.cdf(z)), "f1": -0.5, "f2": 0.3}, demos)
            return norm.pdf(z) * np.exp(np.bincount(demos["person"], terms) + 20)

        return (np.log(quad_vec(density, -5, 5, epsrel=1e-6, quadrature="gk21", limit=3)[0]) - 20).sum()

    best = np.array([result.weights["f0"], result.parameters["sd(f0)"]])
    assert result.log_likelihood == pytest.approx(total(*best), abs=5e-3)
    covariance = result.covariance("hessian").drop("name").to_numpy()[np.ix_([0, 3], [0, 3])]
    for shift in 0.1 * np.linalg.cholesky(covariance).T:
        assert total(*(best + shift)) + total(*(best - shift)) - 2 * total(*best) == pytest.approx(-0.01, rel=0.03)


def test_a_normal_weight_that_is_mostly_cut_off_is_a_truncated_normal_and_says_so():
    network, rng = ulterior.worlds.city(6), np.random.default_rng(0)

    def drive(weights, count, seed):
        return ulterior.Routes(network, weights, by="link").simulate(count, seed=seed)

    drawn = -1.1 - np.abs(rng.normal(0, 3, 120))
    trips = people(drive, [TASTES | {"minutes": weight, "link_constant": -0.3} for weight in drawn], each=4)
    result = fit(trips, network, use=list(TASTES), random="minutes")
    assert "of the normal distribution of 'minutes' cut off" in result.summary().verdict
    assert "`random='minutes:lognormal'`" in result.warnings[0]

    (mean, *others), [spread] = result.model.population.uncut
    normal, bound, _ = result.model.population.limit
    edge = ((bound - normal[1:] @ others) / normal[0] - mean) / spread
    left = truncnorm(-np.inf, edge, mean, spread)
    assert result.to_dict()["mass_removed"] == pytest.approx(norm.sf(edge))
    assert (result.weights["minutes"], result.parameters["sd(minutes)"]) == pytest.approx(
        (left.mean(), left.std()), 1e-3
    )
    demos = result.read(trips)

    def density(weight):
        reward = result.world.as_reward(result.weights | {"minutes": weight})
        return left.pdf(weight) * np.exp(evaluation(demos, "causal", reward, {}).by_episode.reshape(120, 4).sum(axis=1))

    weights = np.linspace(left.ppf(1e-9), mean + edge * spread - 1e-9, 600)
    by_person = simpson([density(weight) for weight in weights], x=weights, axis=0)
    assert result.log_likelihood == pytest.approx(np.log(by_person).sum(), abs=0.1)


def test_random_weights_on_a_network():
    network, rng = ulterior.worlds.city(6), np.random.default_rng(0)
    sigma = np.sqrt(np.log1p(0.4**2))
    drawn = -2.5 * rng.lognormal(-(sigma**2) / 2, sigma, 250)

    def drive(weights, count, seed):
        return ulterior.Routes(network, weights, by="link").simulate(count, seed=seed)

    trips = people(drive, [TASTES | {"minutes": weight} for weight in drawn], each=6)
    result = fit(trips, network, use=list(TASTES), random="minutes:lognormal")
    within_three_errors(result, TASTES | {"sd(minutes)": 1.0})
    assert result.flows()["flow"].sum() == pytest.approx(len(trips), rel=0.02)
    normal = fit(trips, network, use=list(TASTES), random="minutes")
    assert max(own.to_dict()["integration_error"] for own in (result, normal)) < 1e-3
    assert normal.converged and 0 < normal.to_dict()["mass_removed"] < 0.05 and "cut off" in str(normal)
    assert normal.score(trips).log_likelihood == pytest.approx(normal.log_likelihood)
    members, log_shares = normal.model.members(normal.estimate.values)
    assert np.exp(log_shares[:, 0]) @ members[:, 0] == pytest.approx(normal.weights["minutes"])
    assert len(normal.simulate(200, seed=0)) > 200
    with pytest.raises(InputError, match="ask `typical`"):
        result.routes()


def test_the_distribution_of_a_ratio(varied):
    result = varied[-1]
    table, (f0, f1, _), spread = result.distribution("f0 / f1"), result.weights.values(), result.parameters["sd(f0)"]
    expected = [*norm(f0 / f1, spread / -f1).ppf([0.05, 0.25, 0.5, 0.75, 0.95]), norm.cdf(-f0 / spread)]
    assert_allclose(table["estimate"], expected, atol=2e-3)
    assert (table["low"] < table["estimate"]).all() and (table["estimate"] < table["high"]).all()


def test_a_what_if_averages_over_people(varied):
    world, _, _, result = varied
    answer = ulterior.what_if(result, set={"f0": "2 * f0"}, start=0)
    points, shares = np.polynomial.hermite_e.hermegauss(30)
    weights = [result.weights | {"f0": result.weights["f0"] + result.parameters["sd(f0)"] * z} for z in points]
    visits = shares @ [ulterior.plan(world, own).visits(0) for own in weights] / shares.sum()
    assert_allclose(answer.table["before"], visits, atol=0.02)
    assert answer.value_change.low < answer.value_change.estimate < answer.value_change.high


def test_people_who_do_not_differ_get_no_spread(grid):
    world, _, demos = grid
    result = fit(demos, world, random="f0, f1, f2")
    assert result.converged and (result.parameter_table()["low"] == 0).all()
    assert result.log_likelihood >= fit(demos, world).log_likelihood - 1e-3
    held = fit(demos, world, random="f0", fix={"sd(f0)": 0.5, "f0": 0.8})
    assert (held.weights["f0"], held.parameters["sd(f0)"]) == (0.8, 0.5)


def test_swissmetro_with_a_normal_weight_of_time(data):
    table, use = pl.read_csv(data / "swissmetro/choices.csv"), "train=action=='train', car=action=='car', time, cost"
    singly = table.with_columns(pl.col("episode") * 100 + pl.col("step"))
    result = fit(singly, discount=0, use=use, random="time")
    assert result.log_likelihood == pytest.approx(-5214.893, abs=2e-3)
    assert_allclose(result.estimate.values, [-0.4019, 0.1371, -2.2598, -1.2856, 1.6576], atol=3e-4)


@pytest.fixture(scope="module")
def two_kinds(grid):
    world, truth, _ = grid
    rng = np.random.default_rng(1)
    age = rng.normal(size=400)
    is_second = rng.logistic(size=400) < -0.8 + 1.5 * age
    demos = people(walker(world, 8), [{"f0": -0.6, "f1": 0.4} if second else truth for second in is_second], each=2)
    return world, demos.with_columns(age=age[demos["person"]]), is_second


def test_a_kinds_share_is_a_logit_in_attributes(two_kinds):
    world, demos, _ = two_kinds
    result = fit(demos, world, kinds=2, membership="age")
    within_three_errors(result, {"kind_1:f0": 0.8, "kind_2:f0": -0.6, "membership(kind_2:age)": 1.5})
    constant, slope = result.parameters.values()
    odds = np.exp(constant + slope * demos.group_by("person").agg(pl.first("age")).sort("person")["age"].to_numpy())
    first, second = (
        np.exp(np.bincount(demos["person"], by_decision(world, kind.weights, demos))) for kind in result.kinds
    )
    assert result.log_likelihood == pytest.approx(np.log((first + odds * second) / (1 + odds)).sum())
    assert result.shares[1] == pytest.approx(np.mean(odds / (1 + odds)))
    assert result.score(demos.with_columns(-pl.col("age"))).log_likelihood < result.log_likelihood - 50
    with pytest.raises(InputError, match="a cost to one kind and a gain to another"):
        ulterior.what_if(result, set={"f2": "2 * f2"}, units="f0")
    with pytest.raises(InputError, match="differs between the episodes of one person"):
        fit(demos.with_columns(age=pl.col("episode")), world, kinds=2, membership="age")


def test_kinds_with_a_tabular_reward(two_kinds):
    world, demos, is_second = two_kinds
    result = fit(demos, world, reward="tabular", use="f1", per="state", kinds=[1, 2])
    found = result.membership.unique("person").sort("person")["kind_2"].to_numpy() > 0.5
    assert result.converged and np.mean(found == is_second) > 0.9


def test_kinds_with_their_own_discounts():
    worlds = [ulterior.worlds.gridworld(5, features=2, discount=discount) for discount in (0.85, 0.3)]
    parts = [
        walker(world, 25)({"next_f0": 1.5, "next_f1": -1.0}, count, count)
        for world, count in zip(worlds, (200, 100), strict=True)
    ]
    demos = pl.concat([parts[0], parts[1].with_columns(pl.col("episode") + 200)])
    result = fit(demos, worlds[0], use="next_f0, next_f1", kinds=2, discount="estimate")
    within_three_errors(result, {"kind_1:discount": 0.85, "kind_2:discount": 0.3, "share(kind_2)": 1 / 3})
    assert result.kinds[1].world.discount == result.parameters["kind_2:discount"]
    assert result.score(demos).log_likelihood == pytest.approx(result.log_likelihood)


INTENTIONS, RATES = [{"f0": 1.5, "f1": 0.0}, {"f0": -1.0, "f1": 1.0}], np.array([[0.95, 0.05], [0.12, 0.88]])


@pytest.fixture(scope="module")
def fickle():
    world, rng, rows = ulterior.worlds.gridworld(4, features=2, discount=0.8), np.random.default_rng(0), []
    policies = [ulterior.plan(world, weights).policy.reshape(16, 4) for weights in INTENTIONS]
    moves = world.transition_table().partition_by("state", "action", as_dict=True)
    moves = {pair: table[["next_state", "probability"]].to_numpy().T for pair, table in moves.items()}
    for episode in range(150):
        state, intention = rng.integers(16), int(rng.random() < 0.3)
        for _ in range(60):
            action = world.actions[int(rng.choice(4, p=policies[intention][state]))]
            rows.append((episode, state, action, intention + 1))
            following, chances = moves[state, action]
            state, intention = int(rng.choice(following, p=chances)), rng.choice(2, p=RATES[intention])
    demos = pl.DataFrame(rows, ["episode", "state", "action", "truth"], orient="row")
    return world, demos, fit(demos, world, intentions=2)


def test_intentions_come_back(fickle):
    _, demos, result = fickle
    weights = {f"intention_{k}:{name}": value for k, own in enumerate(INTENTIONS, 1) for name, value in own.items()}
    within_three_errors(result, weights | {"switch(1->2)": 0.05, "switch(2->1)": 0.12, "start(intention_2)": 0.3})
    assert (result.intentions()["intention"] == demos["truth"]).mean() > 0.85
    assert_allclose(result.intentions(demos)[:, 3:], result.intentions()[:, 3:], atol=1e-3)


@pytest.mark.parametrize("switching", ["fixed", "state"])
def test_the_likelihood_of_intentions_is_a_sum_over_their_sequences(fickle, switching):
    world, demos, _ = fickle
    result, short = fit(demos, world, intentions=2, switching=switching), demos.head(7)
    chances = np.exp([by_decision(world, kind.weights, short) for kind in result.kinds])
    rates = np.broadcast_to(result.switching()["probability"].to_numpy().reshape(-1, 2, 2), (16, 2, 2))
    second = result.parameters["start(intention_2)"]
    paths = np.array(list(product((0, 1), repeat=7)))
    joint = np.where(paths[:, 0], second, 1 - second) * chances[paths, np.arange(7)].prod(axis=1)
    joint *= rates[short["state"].to_numpy()[1:], paths[:, :-1], paths[:, 1:]].prod(axis=1)
    assert result.score(short).log_likelihood == pytest.approx(np.log(joint.sum()))
    assert_allclose(result.intentions(short)["intention_2"], joint @ paths / joint.sum(), rtol=1e-5)


def test_the_gradient_by_the_chain_matches_differences(fickle):
    from dataclasses import replace

    from ulterior.models.intentions import Intentions
    from ulterior.models.objective import Objective
    from ulterior.models.switching import SwitchingObjective

    _, demos, result = fickle
    model = result.model.single
    surface = SwitchingObjective(
        replace(model, population=Intentions(3, 16)), Objective(model, result.read(demos.head(300)))
    )
    point = np.random.default_rng(0).normal(0, 0.5, 6 + surface.population.size)
    expected = approx_fprime(point, lambda trial: surface.at(trial).value, 1e-6)
    assert_allclose(surface.gradient(surface.at(point)), expected, atol=2e-3)
    assert surface.at(surface.in_order(surface.at(point))).log_likelihood == pytest.approx(
        surface.at(point).log_likelihood
    )


def test_a_switching_agents_forecasts_are_its_simulations(fickle):
    result = fickle[-1]
    answer, simulated = ulterior.what_if(result, set={"f0": "2 * f0"}), result.simulate(6000, seed=0)
    counts = simulated.group_by("state", "action").agg(seen=(0.8 ** pl.col("step")).sum() / 6000)
    table = answer.table.join(counts, ["state", "action"])
    assert_allclose(table["before"], table["seen"], atol=0.02)
    north = answer.shares.filter(quantity="share(north)")["before"].item()
    assert north == pytest.approx((simulated["action"] == "north").mean(), abs=0.005)


def test_held_out_episodes_choose_the_number_of_intentions(fickle, grid):
    world, demos, _ = fickle
    assert len(fit(demos, world, intentions=[1, 2]).kinds) == 2
    with pytest.raises(InputError, match="hold at every step"):
        fit(grid[2], grid[0], intentions=2, horizon=20)


@pytest.mark.parametrize(("switching", "least"), [("fixed", -0.650), ("state", -0.646)])
def test_the_mice_switch(data, switching, least):
    options = {"transitions": data / "mice/transitions.csv", "discount": 0.95, "history": 1}
    result = fit(data / "mice/demos_train.csv", **options, intentions=3, switching=switching)
    score = result.score(data / "mice/demos_test.csv")
    assert result.converged and score.log_likelihood / score.decisions > least


@pytest.mark.parametrize(
    ("options", "shown"),
    [
        (["--random", "f1:lognormal"], ["--distribution", "f1/f2"]),
        (["--random", "f0", "--folds", 2], ["--table", "expected-weights"]),
        (["--kinds", 2, "--membership", "age"], ["--table", "membership"]),
        (["--intentions", 2], ["--table", "intentions", "--out", "intentions.png"]),
        (["--intentions", 2, "--switching", "state", "--reward", "tabular"], ["--table", "switching"]),
    ],
)
def test_each_is_saved_and_works_with_the_other_commands(run, two_kinds, options, shown):
    world, demos, _ = two_kinds
    demos.filter(pl.col("person") < 100).write_csv("demos.csv")
    world.transition_table().write_csv("transitions.csv")
    world.feature_table().write_csv("features.csv")
    tables = "--transitions", "transitions.csv", "--features", "features.csv", "--discount", 0.9
    status, out, error = run("fit", "demos.csv", *tables, *options, "--out", "model", "--json")
    assert status == 0, error
    scored = json.loads(run("score", "model", "demos.csv", "--json")[1])
    assert scored["log_likelihood"] == pytest.approx(json.loads(out)["log_likelihood"])
    commands = [
        ("show", "model"),
        ("show", "model", *shown),
        ("simulate", "model", "--episodes", 20, "--out", "more.csv"),
        ("what-if", "model", "--set", "f2=2*f2", "--steps", 3),
        ("report", "model", "--out", "page.html"),
        ("compare", "model", "model", "--demos", "demos.csv"),
        ("table", "model"),
    ]
    for command in commands:
        status, _, error = run(*command)
        assert status == 0, (command, error)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"random": "f9"}, "no feature 'f9'"),
        ({"random": "f0", "kinds": 2}, "different models"),
        ({"random": "f0", "reward": "tabular"}, "does not take a tabular"),
        ({"random": "f0:lognormal", "fix": {"f0": 1}}, "lognormal 'f0'"),
        ({"random": "f0", "method": "max-margin"}, "`random` has no effect"),
        ({"membership": "age"}, "`membership` has no effect"),
        ({"switching": "state"}, "`switching` has no effect"),
        ({"kinds": 2, "membership": "agee"}, "Did you mean 'age'"),
    ],
)
def test_what_cannot_be_done_is_refused(two_kinds, options, message):
    with pytest.raises(InputError, match=message):
        fit(two_kinds[1], two_kinds[0], **options)


def test_a_mean_held_at_zero_is_integrated_like_one_beside_it():
    world, rng = ulterior.worlds.gridworld(6, features=2, discount=0.9), np.random.default_rng(0)
    plans = (ulterior.plan(world, {"f0": rng.normal(0, 2), "f1": -0.5}) for _ in range(60))
    demos = pl.concat(plan.simulate(1, steps=25, seed=i).with_columns(episode=i) for i, plan in enumerate(plans))
    at, beside = (ulterior.fit(demos, world, random="f0", fix={"f0": mean}) for mean in (0, 1e-9))
    assert at.parameters["sd(f0)"] == pytest.approx(beside.parameters["sd(f0)"], abs=1e-5)
