"""Expressions give what the same columns, built by hand, give."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from reference import chain, iterate, random_world, values
from test_solvers import career_tables

import ulterior
from ulterior import InputError, Routes, World, fit, plan, what_if
from ulterior.data.expressions import parse
from ulterior.data.reader import Reader
from ulterior.data.scope import Scope
from ulterior.data.sources import Rows
from ulterior.worlds.network.generators import city_tables

LEAVES = st.sampled_from(["a", "b", "c", "1", "2.5", "0"])
FORMS = [
    "({} + {})", "({} - {})", "({} * {})", "({} < {})", "({} >= {})", "({} == {})", "({} != {})", "min({}, {})",
    "max({}, {}, 1)", "({} if {} else 3)", "(not {} or {} > 0)", "({} > 0 and {} < 2)", "({} in (1, 2, {}))",
    "(0 < {} <= {})", "(sqrt(abs({})) / (1 + abs({})))", "(-log(1 + {} ** 2) * exp(min({}, 1)))",
]  # fmt: skip
TEXTS = st.recursive(LEAVES, lambda part: st.builds(str.format, st.sampled_from(FORMS), part, part), max_leaves=8)


@given(TEXTS)
def test_expressions_mean_what_python_does(text):
    columns = {name: np.random.default_rng(i).integers(-2, 4, 30).astype(float) for i, name in enumerate("abc")}
    functions = {"sqrt": np.sqrt, "log": np.log, "exp": np.exp}
    expected = [eval(text, functions, row) for row in pl.DataFrame(columns).rows(named=True)]
    assert_allclose(Scope(Rows(Reader()(columns, "test")), "abc").evaluate(parse(text)), np.array(expected, float))


@pytest.mark.parametrize(
    "options",
    [{}, {"reward": "tabular"}, {"reward": "neural"}, {"method": "max-margin"}, {"method": "lagrangian"}],
    ids=str,
)
def test_an_expression_fits_as_its_column_does(grid, options, tmp_path):
    world, _, demos = grid
    table = world.feature_table().with_columns(
        square=pl.col("f0") ** 2, east=((pl.col("action") == "east") & (pl.col("f1") > 0)).cast(pl.Float64)
    )
    by_hand = fit(demos, world, features=table, use="f0,square,east", **options)
    result = fit(demos, world, use="f0, f0 ** 2, east=(action=='east' and f1>0)", **options)
    assert list(result.weights) == ["f0", "f0 ** 2", "east"]
    assert_allclose(result.reward, by_hand.reward, atol=1e-8)
    result.save(tmp_path / "model")
    assert ulterior.load(tmp_path / "model").score(demos).to_dict() == result.score(demos).to_dict()


def test_expressions_on_a_network_from_the_command_line(town, run):
    network, _, trips = town
    links, nodes = city_tables(7)
    for name, table in {"trips": trips, "links": links.rename({"minutes": "time, min"}), "nodes": nodes}.items():
        table.write_csv(f"{name}.csv")
    use = "road*`time, min`, turn=max(left_turn, u_turn), link_constant, u_turn*(length>=150)"
    arguments = [
        "trips.csv",
        "--links",
        "links.csv",
        "--nodes",
        "nodes.csv",
        "--out",
        "model",
        "--fix",
        "u_turn*(length>=150)=-2",
    ]
    assert run("fit", *arguments, "--use", use)[0] == 0
    model = ulterior.load("model")
    assert list(model.weights)[:2] == ["road*`time, min`[side]", "road*`time, min`[main]"]
    by_hand = [
        "side=minutes*(road=='side')", "main=minutes*(road!='side')", "t=left_turn or u_turn", "link_constant",
        "long=u_turn if length>=150 else 0",
    ]  # fmt: skip
    assert_allclose(values(model.weights), values(fit(trips, network, use=by_hand, fix={"long": -2}).weights))
    assert_allclose(Routes(network, {"minutes*2": -1}).reward, Routes(network, {"minutes": -2}).reward)


def test_a_category_times_a_number_loses_its_base_only_if_that_is_redundant(grid):
    world, _, demos = grid
    assert len(fit(demos, world, use="action*f0").weights) == 4
    for options, size in (({"use": "f0, action*f0"}, 4), ({"use": "action*f0", "discount": 0}, 3)):
        result = fit(demos, world, **options)
        assert len(result.weights) == size and None not in result.std_errors.values()


@pytest.mark.parametrize(
    ("use", "message"),
    [
        ("f0 * f11", "character 6: there is no column 'f11'. Did you mean 'f1'"),
        ("action=='eest'", "never 'eest'. Did you mean .*'east'"),
        ("log(f0)", r"row \d+: 'log\(f0\)' is nan for state"),
        ("f0 +* 2", "character 5"),
        ("f0 + action", "action is not a number"),
        ("action == 1", "Use quotes"),
        ("__import__('os').system('true')", "not part of the language"),
        ("f0.real", "not part of the language"),
        ("[f0 for f0 in f1]", "not part of the language"),
        ("f0 # note", "no meaning"),
        ("log(f0, 2)", "takes one number"),
        ("9**9**9**9 * f0", "must be finite"),
        ("-" * 500 + "f0", "nested more than"),
        ("(" * 900 + "f0" + ")" * 900, "character"),
        ("f0+" * 10**6 + "1", "the limit is 2,000"),
    ],
    ids=range(15),
)
def test_a_mistake_is_named_at_once(grid, use, message):
    with pytest.raises(InputError, match=message):
        fit(grid[2], grid[0], use=use)


def test_careers_need_no_feature_table(data):
    panel = pl.read_csv(data / "careers/panel.csv")
    columns = panel.columns[1:-1]
    transitions = career_tables(panel)[1].with_columns(pl.col("state", "next_state").str.replace_all("/", "|"))
    use = [f"action=='{name}'" for name in ("school", "white", "blue", "military")] + ["(action=='white')*school"]
    use += [f"(action=='{name}')*{name}" for name in ("white", "blue", "military")]
    use += ["action=='school' and school>=12", "action=='school' and not enrolled"]
    result = fit(panel, transitions=transitions, columns={"state": columns, "step": "age"}, use=use, discount=0.95)
    assert result.log_likelihood == pytest.approx(-12623.2227, abs=1e-3)
    answer = what_if(result, result.world)
    assert answer.by_step.filter(quantity="mean(age)")["before"].to_list() == pytest.approx(range(16, 27))
    assert answer.by_step.filter(quantity="share(school)", step=0)["before"].item() == pytest.approx(0.8, abs=0.1)


def test_a_reward_on_arrival_is_averaged_over_the_outcomes(tmp_path):
    P, _, _ = random_world(1, states=6, actions=3, terminal=True)
    height = np.arange(6.0) % 4
    world = World.from_arrays(P, height[:, None], names=["height"], discount=0.9)
    reward = (P * np.maximum(height - height[:, None, None], 0)).sum(axis=2)
    rise = "max(next_height - height, 0)"
    assert_allclose(plan(world, {rise: 1}).values, iterate(P, reward, 0.9, 300)[0][1], atol=1e-9)
    demos = plan(world, {rise: 2}).simulate(3000, steps=10, seed=0)
    for options in ({}, {"history": 1, "reward": "tabular"}):
        fit(demos, world, use=f"rise={rise}", **options).save(tmp_path / "model")
        model = ulterior.load(tmp_path / "model")
        assert model.weights["rise"] == pytest.approx(2, abs=0.3)
        answer = what_if(model, transitions=world.transition_table(), set={"height": "height + 5"})
        assert answer.value_change.estimate == pytest.approx(0, abs=1e-8)


def test_a_reward_that_only_terminal_states_tell_apart_is_refused():
    moves = [("ill", "treat", "well"), ("ill", "wait", "dead")]
    world = chain(moves).with_features({"state": ["ill", "well", "dead"], "alive": [0, 1, 0], "pain": [1, None, 7]})
    demos = [(["ill"], ["treat"])] * 3 + [(["ill"], ["wait"])]
    for attempt in (lambda: plan(world, {"alive": 1}), lambda: fit(demos, world, use="alive")):
        with pytest.raises(InputError, match="next_alive"):
            attempt()
    with pytest.raises(InputError, match="next_NAME"):
        plan(world, [0, 1, 0])
    assert fit(demos, world, use="next_alive").weights["next_alive"] == pytest.approx(np.log(3))
    assert plan(world, [-1, 0, 0], soft=False).values[0] == -1  # Nothing is lost where those pay 0.
    with pytest.raises(InputError, match="'pain' is missing"):
        plan(world, {"next_pain": 1})


def test_conditions_give_the_world_without_those_pairs(grid, tmp_path):
    whole, truth, _ = grid
    features, transitions = whole.feature_table(), whole.transition_table()
    kept = features.filter(pl.col("state") != 35, (pl.col("action") != "west") | (pl.col("f0") < 0.5))
    world = World.from_tables(transitions.join(kept, ["state", "action"], "semi"), kept, discount=0.9)
    demos = plan(world, truth).simulate(200, steps=15, seed=0)
    expected = fit(demos, world)
    flagged = features.with_columns(available=(pl.col("action") != "west") | (pl.col("f0") < 0.5))
    for options in ({"features": flagged}, {"available": "action != 'west' or f0 < 0.5"}):
        fit(demos, whole, terminal="state == 35", **options).save(tmp_path / "model")
        model = ulterior.load(tmp_path / "model")
        assert model.weights == pytest.approx(expected.weights) and model.world.moves == len(kept)
    assert what_if(model, set={"f0": "f0 - 100"}).world.moves == 140
    with pytest.raises(InputError, match="condition on states"):
        fit(demos, whole, terminal="action == 'west'")


def test_a_condition_on_a_network_bans_turns(town, tmp_path):
    network, truth, _ = town
    trips = Routes(network, truth | {"u_turn": -40}, by="link").simulate(300, seed=0)
    pairs = trips.with_columns(to_link=pl.col("link").shift(-1).over("trip")).drop_nulls()
    backs = network.pairs.filter(network.as_reward({"u_turn": 1}) > 0).rename({"from_link": "link"})
    trips = trips.join(pairs.join(backs, ["link", "to_link"]), "trip", "anti")
    use = "minutes,left_turn,link_constant"
    fit(trips, network, use=use, available="not u_turn").save(tmp_path / "model")
    expected = fit(trips, network, use=f"{use},u_turn", fix={"u_turn": -200})
    assert ulterior.load(tmp_path / "model").score(trips).log_likelihood == pytest.approx(expected.log_likelihood)
    with pytest.raises(InputError, match="`terminal` has no effect"):
        fit(trips, network, use=use, terminal="minutes > 1")


def test_features_come_from_several_tables_keyed_by_parts_of_the_state(grid):
    world, _, demos = grid
    demos = demos.select("episode", "action", row=pl.col("state") // 6, column=pl.col("state") % 6)
    rows, tolls = (
        pl.DataFrame({"row": range(6), "wet": [3, 1, 0, 2, 1, 5]}),
        {"action": world.actions, "toll": [1, 0, 2, 0]},
    )
    whole = rows.join(pl.DataFrame({"column": range(6)}), how="cross").join(pl.DataFrame(tolls), how="cross")
    moves = world.transition_table().with_columns(
        pl.format("{}|{}", pl.col(name) // 6, pl.col(name) % 6).alias(name) for name in ("state", "next_state")
    )
    options = {"transitions": moves, "columns": {"state": "row,column"}, "discount": 0.9}
    assert fit(demos, features=[rows, tolls], **options).weights == fit(demos, features=whole, **options).weights
