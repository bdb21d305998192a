"""Laws of motion, and dynamics that are estimated."""

import json
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from simulated import CAREER_LAWS, CAREERS, grid, inventory, scattered

import ulterior
from ulterior import InputError, World, fit, plan, what_if
from ulterior.kernels import blending
from ulterior.worlds.tabular.motion.axes import Axis
from ulterior.worlds.tabular.motion.counts import Changes, Counts, Pool, Steps

PUBLISHED = [1.46068, -5.42198, -0.50246, -2.07334, 0.33255, 0.51485, 0.28498, 0.62180, -1.04101, -3.30342]
WEAR = {
    "columns": {"state": "age,wear"},
    "use": "replace=action=='replace', cost=(action=='keep')*wear",
    "discount": 0.9,
}
TRUTH = {"action=='replace'": -2.0, "(action=='keep')*wear": -0.6}


def values(result):
    return np.array(list(result.weights.values()))


def machines(kept=lambda wear: {wear: 0.4, min(wear + 1, 5): 0.6}, last=8):
    """A table written out by hand: a machine that ages, and wears by chance."""
    rows = [
        (age, wear, action, age + 1, after, chance)
        for age in range(last)
        for wear in range(6)
        for action, outcomes in (("keep", kept(wear) if wear < 5 else {5: 1.0}), ("replace", {0: 1.0}))
        for after, chance in outcomes.items()
    ]
    table = pl.DataFrame(rows, ["age", "wear", "action", "next_age", "next_wear", "probability"], orient="row")
    return World.from_tables(table, columns={"state": "age,wear"}, discount=0.9)


def wear_law(state, action):
    wear = state["wear"]
    return 0 if action == "replace" else [(wear, 0.4), (min(wear + 1, 5), 0.6)]


@pytest.fixture(scope="module")
def panel():
    return plan(machines(), TRUTH).simulate(600, steps=8, start={"0|0": 1, "0|2": 1}, seed=0)


def test_careers_from_the_panel_and_its_laws(data, tmp_path):
    result = fit(data / "careers/panel.csv", next=CAREER_LAWS, terminal="age==27", **CAREERS)
    assert_allclose(values(result), PUBLISHED, atol=2e-5)
    assert result.log_likelihood == pytest.approx(-12623.2227, abs=1e-3)
    learned = fit(data / "careers/panel.csv", terminal="age==27", **CAREERS)
    assert_allclose(values(learned), values(result), atol=1e-9)
    assert learned.to_dict()["dynamics"]["age"] == "rises by 1"
    assert learned.to_dict()["dynamics"]["white"] == "rises by 1 under 'white', otherwise stays"
    # With nothing but the simulated panel, the clock still runs forward and stops where the episodes did.
    again = fit(result.simulate(3000, seed=0), **CAREERS)
    assert np.abs((values(again) - PUBLISHED) / list(again.std_errors.values())).max() < 3.5
    people = again.simulate(200, seed=1)
    assert (people["next_age"] == people["age"] + 1).all() and people["next_age"].max() == 27


def test_a_function_is_a_law_and_the_file_holds_its_table(panel, tmp_path):
    known = fit(panel, machines(), use=WEAR["use"])
    result = fit(panel, next={"age": "age+1", "wear": wear_law}, terminal="age==8", **WEAR)
    assert_allclose(values(result), values(known), atol=1e-8)
    assert result.std_errors == pytest.approx(known.std_errors)
    result.save(tmp_path / "model")
    loaded = ulterior.load(tmp_path / "model")
    assert loaded.score(panel).log_likelihood == pytest.approx(known.log_likelihood)
    assert pickle.loads(pickle.dumps(result)).weights == result.weights
    with pytest.raises(InputError, match="Give the function again"):
        what_if(loaded, set={"age": "age+1 if action=='keep' else min(age+0.5, 8)"})


def test_a_what_if_changes_a_law(panel, tmp_path):
    fit(panel, next={"age": "age+1", "wear": wear_law}, terminal="age==8", **WEAR).save(tmp_path / "model")
    law = "0 if action=='replace' else min(wear+2, 5)"
    answer = what_if(ulterior.load(tmp_path / "model"), set={"wear": law})
    expected = what_if(fit(panel, machines(), use=WEAR["use"]), machines(lambda wear: {min(wear + 2, 5): 1.0}))
    assert_allclose(answer.value_change, expected.value_change, atol=1e-6)
    assert_allclose(answer.shares.sort("quantity")["after"], expected.shares.sort("quantity")["after"], atol=1e-6)


def test_a_column_with_no_law_is_estimated(panel, tmp_path):
    known = fit(panel, machines(), use=WEAR["use"])
    result = fit(panel, next={"age": "age+1"}, terminal="age==8", **WEAR)
    assert_allclose(values(result), values(known), rtol=0.03)
    assert result.to_dict()["dynamics"]["wear"].startswith("changes by −5 to 1, depending on the action")
    result.save(tmp_path / "model")
    loaded = ulterior.load(tmp_path / "model")
    slower = {"age": "age+1 if action=='keep' else min(age+2, 8)"}
    assert_allclose(what_if(loaded, set=slower).value_change, what_if(result, set=slower).value_change)
    assert fit(panel, loaded.world, use=WEAR["use"], columns=WEAR["columns"]).std_errors == pytest.approx(
        result.std_errors
    )


def test_held_out_episodes_may_start_elsewhere(panel):
    sure = machines(lambda wear: {wear + 1: 1.0})
    laws = {"age": "age+1", "wear": "0 if action=='replace' else min(wear+1, 5)"}
    seen, held = (plan(sure, TRUTH).simulate(200, steps=8, start=start, seed=0) for start in ("0|0", "0|4"))
    result = fit(seen, next=laws, terminal="age==8", **WEAR)
    assert result.score(held).log_likelihood == pytest.approx(
        fit(seen, sure, use=WEAR["use"]).score(held).log_likelihood
    )
    with pytest.raises(InputError, match="its law"):
        result.score(panel)


def test_a_horizon_bounds_a_clock(panel):
    laws = {"age": "age+1", "wear": wear_law}
    demos = panel.drop("terminated")
    result = fit(demos, next=laws, horizon=8, **WEAR)
    assert_allclose(values(result), values(fit(panel, machines(), use=WEAR["use"])), atol=1e-8)
    assert result.world.parts["age"].max() == 8
    assert result.score(demos).log_likelihood == pytest.approx(result.log_likelihood)
    with pytest.raises(InputError, match="only the states within 8"):
        fit(demos, result.world, horizon=9, use=WEAR["use"], columns=WEAR["columns"])


def test_laws_read_features_and_text():
    menu = {"action": ["wait", "buy"], "amount": [0, 2], "price": [0.0, 1.0]}
    rows = [
        (e, s, m, a)
        for e in range(30)
        for s, m, a in [(0, "low", "buy"), (1, "high", "wait"), (0, "low", "wait" if e % 3 else "buy")]
    ]
    demos = pl.DataFrame(rows, ["episode", "stock", "mood", "action"], orient="row")
    laws = {"stock": "max(stock+amount-1, 0)", "mood": "'high' if action=='buy' else 'low'"}
    options = {"columns": {"state": "stock,mood"}, "discount": 0.5, "use": "price", "features": menu}
    result = fit(demos, next=laws, available="stock+amount<=4", **options)
    assert sorted(result.world.states) == ["0|low", "1|high", "1|low", "2|high", "2|low", "3|high"]
    bigger = what_if(result, set={"amount": "1.5*amount"}).world.transition_table()
    assert bigger.filter(state="0|low", action="buy")["next_state"].item() == "2|high"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (
            {"next": {"age": "age+2"}, "terminal": "age>=8"},
            r"row 1: episode '0', step 0: 'age' goes from 0 to 1 .* gives 2",
        ),
        ({"next": {"aeg": "age+1"}}, "Did you mean 'age'"),
        ({"next": {"age": "agee+1"}}, "no column 'agee'"),
        ({"next": {"age": "next_wear"}}, "before the move"),
        ({"next": {"wear": lambda state, action: {0: 0.5}}}, "sum to 1"),
        ({"next": {"age": "age+1"}, "transitions": machines().transition_table()}, "`next` has no effect"),
    ],
)
def test_bad_laws_are_named(panel, options, message):
    with pytest.raises(InputError, match=message):
        fit(panel, **WEAR | options)


def test_a_world_without_end_is_refused_quickly(monkeypatch):
    demos = {"episode": [0, 0], "a": [0, 1], "b": [0, 0], "c": [0, 0], "action": ["a", "b"]}
    options = {"columns": {"state": "a,b,c"}, "discount": 0.9, "use": "action"}
    with pytest.raises(InputError, match="'a' moves on for ever"):
        fit(demos, next={"a": "a+1", "b": "b", "c": "c"}, **options)
    monkeypatch.setattr(ulterior.machine, "memory_limit", lambda: 2e8)
    demos = {"episode": [0, 1, 2], "a": [0] * 3, "b": [0] * 3, "c": [0] * 3, "action": list("abc")}
    with pytest.raises(InputError, match=r"states can be reached, as '.' \(\d+ values\) × '.' .* × '.' .*GB"):
        fit(demos, next={name: f"{name}+(action=='{name}')" for name in "abc"}, **options)


def test_the_left_out_score_is_that_of_recounting():
    rng = np.random.default_rng(0)
    own, action = rng.integers(2, 7, 60), rng.integers(2, size=60)
    outcome = own + rng.integers(-1, 2, 60)
    axis, strengths = Axis.of(np.arange(9.0), True), np.array([1e12, 2.0, 0.7])
    pools = [Pool((0, 2)), Pool((2,)), Pool((0,), "changes")]
    steps = Steps(np.column_stack([action, 0 * own, own]) * 1.0, own, outcome, np.ones(60), np.ones(60, int))
    counts = Counts(axis, pools, steps, Changes.of(axis, steps), 2)
    trials = blending.left_out(counts.pools, counts.lattice, counts.rows(steps.facts), own, outcome, np.ones((60, 3)))
    slopes = np.empty(3)
    scores = blending.brier(trials, np.ones(60), strengths, slopes)
    for i in range(60):
        others = np.arange(60) != i
        same_state, same_action = others & (own == own[i]), others & (action == action[i])
        lent = outcome[same_state & same_action], outcome[same_state], (own[i] + outcome - own)[same_action]
        blend = sum(
            np.bincount(pool, minlength=9) * a / (a + len(pool)) for pool, a in zip(lent, strengths, strict=True)
        )
        assert scores[i] + 1 == pytest.approx(((blend / blend.sum() - np.eye(9)[outcome[i]]) ** 2).sum())
    nudged = blending.brier(trials, np.ones(60), strengths * [1, np.exp(1e-6), 1], np.empty(3))
    assert slopes[1] == pytest.approx((nudged - scores).sum() / 1e-6, rel=1e-4)


@pytest.mark.parametrize(
    "study",
    [inventory(), scattered(20), grid(0.2, 0.9, "names"), grid(0.5, 0.9, "coordinates"), grid(0.2, 0.9, "columns")],
)
def test_estimated_dynamics_give_the_weights_with_honest_intervals(study):
    fits, truth = [study.fit(seed) for seed in range(20)], np.array(list(study.truth.values()))
    assert np.mean([values(own) for own in fits], axis=0) @ truth / (truth @ truth) == pytest.approx(1, abs=0.1)
    bounds = np.array([own.intervals()[["low", "high"]].to_numpy().T for own in fits])
    assert ((bounds[:, 0] < truth) & (truth < bounds[:, 1])).mean() >= 0.85


def test_the_fit_does_not_depend_on_the_order_of_the_rows():
    study = grid(0.3, 0.9, "names", side=8)
    inputs = study.inputs(study.draw(0))
    result = fit(**inputs)
    shuffled = fit(
        **inputs | {name: inputs[name].sample(fraction=1, shuffle=True, seed=0) for name in ("demos", "features")}
    )
    assert_allclose(values(shuffled), values(result), atol=1e-5)
    assert result.score(inputs["demos"]).log_likelihood == pytest.approx(result.log_likelihood)


def test_a_frequency_is_so_many_episodes():
    study = inventory()
    demos = study.draw(0)
    twice = pl.concat([demos.with_columns(pl.col("episode") * 2 + copy) for copy in (0, 1)])
    counted, repeated = (fit(**study.inputs(table)) for table in (demos.with_columns(frequency=2), twice))
    assert counted.weights == pytest.approx(repeated.weights) and counted.std_errors == pytest.approx(
        repeated.std_errors
    )


def test_errors_include_the_dynamics_in_every_kind_of_fit():
    study = grid(0.3, 0.9, "numbers", side=5)
    inputs = study.inputs(study.draw(0))
    one_episode = study._replace(episodes=1, steps=3000)
    for options in (
        {"history": 1, "use": [*study.truth, "revisit"]},
        {"discount": "estimate"},
        {"bootstrap": 20},
        {"use": "next_f0, next_f1", "features": inputs["features"].filter(action="north").drop("action")},
        {"demos": inputs["demos"].with_columns(odd=pl.col("episode") % 2), "use": [*study.truth, "odd*f0"]},
        {"demos": one_episode.draw(0)},
        {"demos": one_episode._replace(episodes=2, steps=300).draw(0), "horizon": 300},
    ):
        result = fit(**inputs | options)
        assert any("all errors include" in note for note in result.warnings), options
        assert result.intervals().drop_nulls().height == len(result.weights)


def test_folds_estimate_dynamics_from_their_own_episodes():
    """With the held-out steps in them, the dynamics would know which actions were taken there."""
    study = scattered(5, states=300)._replace(truth={"f0": 0.7, "f1": 0.0})
    inputs = study.inputs(study.draw(0))
    result = fit(**inputs, folds=2)
    from ulterior.estimators.resampling import draw_folds

    fold = draw_folds(result.read(inputs["demos"]), 2, 0)
    held, rest = (inputs["demos"].filter(pl.col("episode").is_in(np.flatnonzero(fold == k))) for k in (0, 1))
    apart = fit(**inputs | {"demos": rest}).score(held).log_likelihood
    assert result.estimate.diagnostics.folds["log_likelihood"][0] == pytest.approx(apart, abs=5)
    assert result.score(held).log_likelihood > apart + 10


def test_the_bus_panel_needs_no_transitions(data):
    rng, demos = np.random.default_rng(0), pl.read_csv(data / "bus/demos.csv")
    panel = demos.with_columns(miles=(pl.col("state") + rng.random(len(demos))) * 5000).drop("state")
    result = fit(panel, bins={"miles": 5000}, use="action, wear=(action=='keep')*miles/5e6", discount=0.9999)
    assert abs(result.weights["action=replace"] + 10.075) < 0.5 * 1.35
    assert json.dumps(result.to_dict())
