import gymnasium
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from reference import chain, episodes, values

import ulterior
from ulterior import InputError, fit


def test_a_file_a_frame_and_lists_give_one_fit(grid, tmp_path):
    world, _, table = grid
    table = table.filter(pl.col("episode") < 3)[["episode", "state", "action"]]
    table.write_csv(tmp_path / "demos.csv")
    table.write_parquet(tmp_path / "demos.parquet")
    own = episodes(table)
    sources = [
        tmp_path / "demos.csv",
        tmp_path / "demos.parquet",
        table.to_pandas(),
        table.to_pandas().set_index("episode"),
        table.lazy(),
        [(np.array(e["state"]), np.array(e["action"])) for e in own],
        [list(zip(e["state"], e["action"], strict=True)) for e in own],
        [{"state": e["state"], "action": e["action"]} for e in own],
    ]
    base = fit(table, world)
    assert not base.read(table).ended.any() and base.record.decisions == 45
    assert all(fit(source, world).weights == base.weights for source in sources)


def test_a_missing_final_state_is_not_borrowed(grid):
    world = grid[0]
    demos = fit(grid[2], world).read([([0, 1, 2], ["east", "east"]), ([7], ["north"]), ([30, 31], ["east"])])
    assert demos.decisions.following.tolist() == [1, 2, -1, 31]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"state": [0, 1, 35]}, "row 2: episode 'a', step 1: .* state '1', action 'east' cannot lead to state '35'"),
        ({"state": [0, 1, 99]}, "episode 'a', step 2: state '99' is not in the transitions"),
        ({"action": ["east", "up", "east"]}, "step 1: action 'up' is not available in state '1'"),
        ({"action": ["east", None, "east"]}, "step 1: the action is empty"),
        ({"state": [0, None, 2]}, "row 2: 'state' is empty"),
        ({"next_state": [1, 7, 3]}, "step 1: its next state is not"),
        ({"step": [0, 1, 1]}, "listed twice"),
        ({"weight": [1, 2, 2]}, "'weight' changes"),
        ({"weight": [-1, -1, -1]}, "negative"),
        ({"terminated": [1, 0, 0]}, "yet the episode goes on"),
        ({"terminated": [0, 0, 1]}, "no terminal state"),
        ({"state": [0.13, 1.7, 2.9]}, "`bins="),
    ],
)
def test_a_bad_row_is_named(grid, change, message):
    with pytest.raises(InputError, match=message):
        fit({"episode": ["a"] * 3, "state": [0, 1, 2], "action": ["east"] * 3} | change, grid[0])


def test_measurements_are_refused_not_cast():
    readings = np.random.default_rng(0).normal(size=20)
    with pytest.raises(InputError, match=r"`continuous=.*`bins="):
        fit({"episode": [0] * 20, "state": readings, "action": [0, 1] * 10}, discount=0.9)
    with pytest.raises(InputError, match=r"needs one column 'action'.*`env`.*`bins`"):
        fit({"episode": [0] * 20, "obs_0": readings}, discount=0.9)


def test_with_many_steps_the_dynamics_are_the_true_ones():
    world = ulterior.worlds.gridworld(3, features=1, slip=0.4, discount=0.5)
    table = ulterior.plan(world, {"f0": 0.2}).simulate(2000, steps=50, seed=0)
    estimated = fit(
        table.with_columns(pl.format("s{}", name).alias(name) for name in ("state", "next_state")),
        discount=0.5,
        use="action",
    )
    found = estimated.world.transition_table().with_columns(pl.col("state", "next_state").str.slice(1).cast(int))
    both = world.transition_table().join(found, ["state", "action", "next_state"], "full").fill_null(0)
    assert_allclose(both["probability_right"], both["probability"], atol=0.03)


def test_each_action_has_pools_of_its_own():
    """A machine wears by a step from wherever it is, and a reset goes to one place."""
    rng, rows, wear = np.random.default_rng(0), [], 0
    for step in range(600):
        action = "reset" if rng.random() < wear / 300 else "run"
        rows.append((step // 30, wear, action))
        wear = wear * (action == "run") + rng.integers(1, 3)
    table = fit(
        pl.DataFrame(rows, ["episode", "state", "action"], orient="row"), discount=0.9, use="action"
    ).world.transition_table()
    table = table.filter(pl.col("state") < 20).with_columns(change=pl.col("next_state") - pl.col("state"))
    for action, outcome in (("reset", "next_state"), ("run", "change")):
        pairs = table.filter(action=action)
        assert pairs.filter(pl.col(outcome).is_in([1, 2]))["probability"].sum() > 0.9 * pairs["state"].n_unique()


def test_a_list_of_places_is_enough():
    walks = [["nest", "pond", "field", "pond", "nest"], ["nest", "field", "pond", "field", "tree"]] * 5
    result = fit(walks, discount=0.9, penalty=1e-3)
    policy = {(state, action): p for state, action, p in result.policy().rows()}
    assert policy["pond", "field"] == pytest.approx(2 / 3, abs=0.01) and policy["tree", "tree"] == 1
    assert result.score(result.simulate(5, seed=0)).decisions == 20
    with pytest.raises(InputError, match="no other in the file can be scored"):
        result.score([["nest", "tree"]])
    assert (
        fit([["a", "b", "a", "goal"], ["a", "goal"], ["b", "goal"]] * 2, penalty=1).world.dynamics.terminal.sum() == 1
    )


@pytest.mark.parametrize("form", ["next_state", "final row", "flag only"])
def test_endings_in_estimated_worlds(form):
    world = ulterior.worlds.gridworld(3, features=0, goal=(2, 2))
    table = ulterior.plan(world, np.full(9, -2.0)).simulate(400, seed=0)
    final = table.filter("terminated").select(
        "episode", pl.col("step") + 1, state="next_state", terminated="terminated"
    )
    if form != "next_state":
        table = pl.concat([table.drop("next_state"), final][: 1 + (form == "final row")], how="diagonal")
    result = fit(table, use="step_constant")
    assert result.weights["step_constant"] == pytest.approx(-2, abs=0.25)
    assert result.score(result.simulate(5, seed=0)).episodes == 5


def test_episodes_from_a_toy_text_environment_fit():
    env = gymnasium.make("FrozenLake-v1")
    world, rng, rows = ulterior.World.from_gymnasium(env, discount=0.9), np.random.default_rng(0), []
    for episode in range(100):
        state, ended = env.reset(seed=episode)[0], False
        while not ended:
            following, _, ended, _, _ = env.step(action := int(rng.integers(4)))
            rows.append({"episode": episode, "state": state, "action": action, "terminated": ended})
            state = following
    result = fit(pl.DataFrame(rows), world, use="step_constant")
    assert result.converged and result.read(pl.DataFrame(rows)).ended.all()


def test_bins_make_states_features_and_a_map(tmp_path):
    world, rng = ulterior.worlds.gridworld(5, features=0, slip=0, discount=0.9), np.random.default_rng(0)
    moves = chain(
        world.transition_table().select("state", action="next_state", after="next_state").unique().rows(), discount=0.9
    )
    table = ulterior.plan(moves, world.coordinates @ [0.1, -0.05]).simulate(600, steps=10, seed=0)
    jitter = rng.random((2, len(table)))
    track = table.select(
        animal="episode", east=(pl.col("state") % 5 + jitter[0]) * 0.1, north=(pl.col("state") // 5 + jitter[1]) * 0.1
    )
    result = fit(track, bins={"east": 0.1, "north": 0.1}, columns={"episode": "animal"}, discount=0.9)
    assert np.abs((values(result.weights) - [1, -0.5]) / values(result.std_errors)).max() < 3
    assert result.world.states[0] == "0.05|0.05" and result.world.positions[-1].tolist() == [0.45, 0.45]
    result.save(tmp_path / "model")
    loaded = ulterior.load(tmp_path / "model")
    assert loaded.score(track).log_likelihood == pytest.approx(result.log_likelihood)
    assert loaded.score(loaded.simulate(3, seed=0)).episodes == 3


def test_several_columns_form_one_state(grid):
    world, _, table = grid
    split = {"row": pl.col("state") // 6, "col": pl.col("state") % 6}
    features = world.feature_table().with_columns(**split).drop("state")
    parts = fit(
        table.with_columns(**split).drop("state", "next_state"),
        features=features,
        columns={"state": "row,col"},
        discount=0.9,
    )
    whole = fit(table.drop("next_state"), features=world.feature_table(), discount=0.9)
    assert_allclose(values(parts.weights), values(whole.weights), atol=0.05)


def test_categories_and_missing_values(grid):
    world, _, table = grid
    features = pl.DataFrame(
        {"state": range(36), "soil": ["mud", "sand", "sand", "rock"] * 9, "depth": [None, *range(35)]}
    )
    result = fit(table, world, features=features, use="soil")
    assert list(result.weights) == ["soil=mud", "soil=rock"]
    assert result.predict({"soil": ["sand", "rock"]}).tolist() == [0, result.weights["soil=rock"]]
    with pytest.raises(InputError, match="row 1: 'depth' is missing for state '0'"):
        fit(table, world, features=features)
    with pytest.raises(InputError, match="no row for state '35'"):
        fit(table, world, features=features[:35], use="soil")
    with pytest.raises(InputError, match="row 2: 'size' is '2x', which is not a number"):
        fit(table, world, features=features.with_columns(size=pl.Series(["1", "2x", *"3" * 34])), use="size")


def test_na_on_a_last_row_and_episodes_of_weight_zero_change_nothing(grid, tmp_path):
    features, table = grid[0].feature_table(), grid[2].drop("terminated")
    table = table.with_columns(pl.when(pl.col("step") < 14).then("next_state"))
    table.write_csv(tmp_path / "r.csv", null_value="NA")
    stray = pl.DataFrame(
        {"episode": [-1, -1], "step": [0, 1], "state": [0, 35], "action": ["east"] * 2, "weight": [0, 0]}
    )
    base = fit(table, features=features, discount=0.9)
    for demos in (tmp_path / "r.csv", pl.concat([table.with_columns(weight=1), stray], how="diagonal_relaxed")):
        assert fit(demos, features=features, discount=0.9).weights == base.weights


@pytest.mark.parametrize("form", ["2020-{:02}-01", "2020/{}/1 8:05", "2020m{}"])
def test_dates_order_the_rows_and_a_missing_month_is_noted(form):
    months = [10, 1, 2, 3, 4, 5, 9]
    demos = {"episode": [0] * 7, "step": [form.format(month) for month in months], "state": months}
    result = fit(demos, discount=0.5)
    assert result.read(demos).decisions.state.tolist() == list(range(6)) and "the step skips" in result.warnings[-1]


@pytest.mark.parametrize("stray", ["NA", "Keep"])
def test_a_stray_action_is_not_estimated_as_a_new_one(stray):
    with pytest.raises(InputError, match="step 1: action"):
        fit([([0, 1, 0, 1, 0], ["keep", stray, "keep", "replace"])], discount=0.5)


@pytest.mark.parametrize("history", [0, 1])
def test_held_out_walks_are_scored_between_the_moves_never_seen(history):
    result = fit([list("abcbab"), list("acbcad")] * 5, discount=0.9, penalty=1, history=history)
    score = result.score([list("abdd"), list("xabcyycbaz"), list("acb")])
    stretches = result.score([list(walk) for walk in ("ab", "dd", "abc", "cba", "acb")])
    assert score.log_likelihood == pytest.approx(stretches.log_likelihood) and score.decisions == 8
    assert "step 1: this move or place was never seen in fitting. Such moves (6 in all)" in score.warnings[0]
    assert score.by_episode["episode"].to_list() == [0, 0, 1, 1, 2] and not stretches.warnings


def test_faults_in_a_features_table_name_their_cause(grid):
    world, table = grid[0], grid[0].feature_table()
    with pytest.raises(InputError, match=r"If the rows differ by action, give `columns=\{'action': "):
        world.with_features(table.rename({"action": "choice"}))
    with pytest.raises(InputError, match="row 3: there is no action 'nroth'"):
        world.with_features(table.with_columns(table["action"].clone().scatter(2, "nroth")))


@pytest.mark.parametrize("ends", [False, True])
def test_an_ending_or_a_place_never_seen_is_left_out_too(ends):
    result = fit([{"state": list("abcba"), "terminated": [0, 0, 0, 0, ends]}] * 3, discount=0.9, penalty=1)
    score = result.score([{"state": list("abc"), "terminated": [0, 0, 1]}, {"state": ["z"]}])
    assert score.log_likelihood == pytest.approx(result.score([list("abc")]).log_likelihood)
    assert "(2 in all)" in score.warnings[0]


def test_models_are_compared_on_the_same_held_out_moves():
    walks, held = [list("abcba"), list("bab")] * 5, [list("abacb")] * 12
    same = [fit(walks, discount=0.9, penalty=1, history=history) for history in (0, 1)]
    assert "never seen in fitting" in ulterior.compare(same, held).warnings[0]
    with pytest.raises(InputError, match="from 'a' to 'c' was never seen"):
        ulterior.compare([same[0], fit([*walks, list("acb")], discount=0.9, penalty=1)], held)
