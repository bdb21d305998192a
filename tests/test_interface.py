"""What Python programs do to our objects: share them, copy them, and call them wrongly."""

import copy
import inspect
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import gymnasium as gym
import numpy as np
import polars as pl
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from reference import random_world

import ulterior
from ulterior import InputError, LogLikelihood, Routes, World, fit, machine, plan
from ulterior.choice.base import Choice
from ulterior.data.reader import Reader


@pytest.fixture(params=["grid", "town"])
def study(request):
    world, truth, demos = request.getfixturevalue(request.param)
    return fit(demos, world, use=list(truth)), demos


def in_threads(function, jobs):
    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(function, jobs))


def test_threads_share_routes():
    routes = Routes(ulterior.worlds.city(25), {"minutes": -4.0, "link_constant": -1.0}, by="link")
    ends = np.random.default_rng(0).integers(len(routes.network.links), size=(24, 2, 20))

    def flows(pair):
        return routes.flows({"origin": pair[0], "destination": pair[1]})["flow"].to_numpy()

    assert_allclose(in_threads(flows, ends), list(map(flows, ends)), atol=1e-9)


def test_threads_share_a_fit_and_a_likelihood(study):
    model, demos = study
    likelihood = LogLikelihood(demos, model.world)

    def work(i):
        held = model.score(demos.filter(pl.first() % 12 == i)).log_likelihood
        value, gradient = likelihood(model.reward * (1 + i / 10))
        return held, value, *gradient, len(model.simulate(20, seed=i))

    assert_allclose(in_threads(work, range(12)), list(map(work, range(12))), atol=1e-6)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_used_results_and_routes_can_be_copied(study, town, duplicate):
    model, demos = study
    score, episodes = model.score(demos), model.simulate(5, seed=0)
    assert duplicate(model).score(demos).log_likelihood == pytest.approx(score.log_likelihood)
    assert duplicate(model).simulate(5, seed=0).equals(episodes)
    assert duplicate(score).to_dict() == score.to_dict()
    routes = Routes(town[0], town[1])
    trips = routes.simulate(5, seed=0)
    assert duplicate(routes).simulate(5, seed=0).equals(trips)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork here")
def test_a_forked_child_fails_at_once_with_advice():
    code = """
import multiprocessing, ulterior
world = ulterior.worlds.gridworld(4, features=1, discount=0.9)
demos = ulterior.plan(world, {"f0": 1}).simulate(50, steps=5, seed=0)
model = ulterior.fit(demos, world)
for job in (lambda: ulterior.fit(demos, world), lambda: model.score(demos), lambda: model.simulate(5)):
    child = multiprocessing.get_context("fork").Process(target=job, daemon=True)
    child.start()
    child.join(30)
    print(child.exitcode)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["1"] * 3 and done.stderr.count("or start processes with") == 3


def test_an_evaluation_is_a_value(study):
    model, table = study
    demos = model.world.read(table, Reader())
    likelihood = demos.likelihood(Choice("causal"))
    first, again = (likelihood.evaluate(model.reward * 1.1, np.empty(0), demos.weights) for _ in range(2))
    expected = again.by_episode.copy(), again.pullback().by_reward.copy()
    likelihood.evaluate(model.reward * 2, np.empty(0), demos.weights).pullback()
    assert_allclose(first.by_episode, expected[0], atol=1e-8)
    assert_allclose(first.pullback().by_reward, expected[1], atol=1e-6)
    assert first.shares.sum() == pytest.approx(first.total)


def test_a_fit_plans_for_what_plan_takes(grid):
    world, _, demos = grid
    model, by_state = fit(demos, world), np.arange(36) / 36
    assert_allclose(model.plan(by_state).values, plan(world, by_state).values)
    for wrong in (np.zeros(5), np.zeros((36, 3)), np.zeros((4, 36)), np.full(36, np.nan), "abc"):
        with pytest.raises(InputError):
            model.plan(wrong)


def test_a_likelihood_refuses_a_mistyped_column(grid):
    with pytest.raises(InputError, match="wieght"):
        LogLikelihood(grid[2], grid[0], columns={"weight": "wieght"})


def test_a_list_of_matrices_has_one_for_each_action():
    P, phi, world = random_world(0, states=4, actions=4, discount=0.9)
    for form in (np.asarray, sp.csr_array):
        listed = World.from_arrays([form(P[:, action]) for action in range(4)], phi, discount=0.9)
        assert listed.transition_table().equals(world.transition_table())
    P, phi, _ = random_world(0, states=4, actions=2, discount=0.9)
    for dynamics, features in ((P.transpose(1, 0, 2), None), (P, phi.transpose(1, 0, 2))):
        with pytest.raises(InputError, match="shape"):
            World.from_arrays(dynamics, features, discount=0.9)


def test_an_environment_that_departs_from_its_table_is_refused():
    name = next(name for name in gym.registry if name.startswith("Taxi"))
    assert World.from_gymnasium(gym.make(name), discount=0.9).moves > 2000
    with pytest.raises(InputError, match="table"):
        World.from_gymnasium(gym.make(name, fickle_passenger=True), discount=0.9)


def test_extreme_options_get_our_own_errors(grid):
    world, _, demos = grid
    with pytest.raises(InputError, match="slack_cost"):
        fit(demos, world, method="divergence-margin", slack_cost=1e9)
    with pytest.raises(InputError, match="limit is 1,000,000"):
        fit(demos, world, bootstrap=10**10)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no limit on file size here")
@pytest.mark.parametrize("suffix", ["parquet", "csv"])
def test_a_full_disk_is_our_error_and_spares_the_old_file(tmp_path, suffix):
    code = """
import resource, sys, numpy, polars, ulterior
export, table = ulterior.export, polars.DataFrame({"x": numpy.random.default_rng(0).random(50_000)})
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
try:
    export(table, sys.argv[1])
except ulterior.InputError as error:
    print(error)
"""
    (path := tmp_path / f"table.{suffix}").write_text("old")
    done = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True, check=True)
    assert "cannot be written" in done.stdout and path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_options_are_named_as_the_user_typed_them(grid, run):
    world, _, demos = grid
    with pytest.raises(InputError, match="`slack_cost` has no effect"):
        fit(demos, world, slack_cost=2)
    demos.write_csv("demos.csv")
    assert "--slack-cost has no effect" in run("fit", "demos.csv", "--discount", 0.5, "--slack-cost", 2)[2]
    assert "--discount" in run("fit", "demos.csv")[2]
    demos.rename({"episode": "who"}).write_csv("demos.csv")
    assert "--column episode=" in run("fit", "demos.csv", "--discount", 0.5)[2]


def public_members():
    for name in ulterior.__all__:
        value = getattr(ulterior, name)
        if inspect.ismodule(value):
            yield from ((f"{name}.{member}", getattr(value, member)) for member in value.__all__)
        else:
            yield name, value


@pytest.mark.parametrize(("name", "value"), list(public_members()), ids=lambda part: part if type(part) is str else "")
def test_every_public_name_has_an_example_and_explains_its_parameters(name, value):
    text = inspect.getdoc(value)
    assert ">>>" in text
    if inspect.isfunction(value):
        assert [parameter for parameter in inspect.signature(value).parameters if f"{parameter}:" not in text] == []


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"memory.max": "500"}, [500]),
        ("0::/jobs/7", {"jobs/7/memory.max": "max", "jobs/memory.max": "700"}, [700]),
        ("4:cpu:/a\n3:memory:/slurm/7", {"memory/slurm/7/memory.limit_in_bytes": "900"}, [900]),
        ("3:memory:/docker/abc", {"memory/memory.limit_in_bytes": "300"}, [300]),
    ],
)
def test_memory_limits_are_found_in_nested_and_old_control_groups(tmp_path, membership, files, expected):
    for name, text in {**files, "membership": membership}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert list(machine.group_limits(tmp_path / "membership", tmp_path)) == expected


def test_arguments_of_the_wrong_kind_are_refused_by_name(grid):
    world, _, demos = grid
    with pytest.raises(InputError, match="`columns` takes"):
        fit(demos, world, columns=["state"])
    with pytest.raises(InputError, match="`bins` takes"):
        fit(demos, bins=10, discount=0.9)
    with pytest.raises(InputError, match="`infer` needs a World"):
        ulterior.infer(ulterior.worlds.city(3), {"minutes": -1})
