import json
import os
import resource
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import polars as pl
import pytest

import ulterior
from ulterior.worlds.network.generators import city_tables

COMMAND = [sys.executable, "-m", "ulterior"]
TABULAR = ["demos.csv", "--transitions", "transitions.csv", "--features", "features.csv", "--discount", "0.9"]
NETWORK = [
    "trips.csv",
    "--links",
    "links.csv",
    "--nodes",
    "nodes.csv",
    "--use",
    "minutes,left_turn,u_turn,link_constant",
]


@pytest.fixture(autouse=True)
def files(grid, town, tmp_path):
    tables = dict(zip(("links", "nodes"), city_tables(7), strict=True))
    tables |= {
        "demos": grid[2],
        "transitions": grid[0].transition_table(),
        "features": grid[0].feature_table(),
        "trips": town[2],
    }
    for name, table in tables.items():
        table.write_csv(tmp_path / f"{name}.csv")


def test_the_demo_prints_commands_that_repeat_it(run):
    status, out, _ = run("demo", "my demo")
    commands = [shlex.split(line) for line in out.splitlines() if line.startswith("  ulterior fit")]
    assert status == 0 and len(commands) == 2 and Path("my demo/rewards.png").stat().st_size > 10_000
    for command in commands:
        assert all(
            f"{weight:.3f}".rstrip("0") in out
            for weight in json.loads(run(*command[1:], "--json")[1])["weights"].values()
        )
    assert run("demo", "my demo")[0] == 0
    assert run("demo", ".")[0] == 2  # It would overwrite the user's own demos.csv.


@pytest.mark.parametrize("inputs", [TABULAR, NETWORK])
def test_fit_score_simulate_and_show(run, inputs):
    status, out, err = run("fit", *inputs, "--out", "model", "--json")
    fitted = json.loads(out)
    assert (status, err, fitted["converged"], fitted["warnings"]) == (0, "", True, [])
    assert fitted["weights"].keys() == fitted["std_errors"].keys() == fitted["robust_std_errors"].keys()
    score = json.loads(run("score", "model", inputs[0], "--json")[1])
    assert (
        score["log_likelihood"] == pytest.approx(fitted["log_likelihood"]) and score["decisions"] == fitted["decisions"]
    )
    for name in ("more.csv", "more.parquet"):
        assert run("simulate", "model", "--episodes", 12, "--out", name, "--seed", 1)[0] == 0
        assert json.loads(run("score", "model", name, "--json")[1])["episodes"] == 12
    assert json.loads(run("show", "model", "--json")[1]) == fitted
    first, second = list(fitted["weights"])[:2]
    assert (
        json.loads(run("show", "model", "--ratio", f"{first},{second}", "--json")[1])["estimate"]
        == fitted["weights"][first] / fitted["weights"][second]
    )
    for table in ("weights", "rewards", "feature-counts", "importance", "partial-dependence"):
        assert run("show", "model", "--table", table)[1].count("\n") > 3
    assert (
        run("report", "model", "--out", "page.html")[0]
        == run("compare", "model", "model", "--demos", "more.csv")[0]
        == 0
    )
    assert "Outer-product" in run("fit", *inputs, "--outer-product")[1]


def test_network_predictions(run):
    run("fit", *NETWORK, "--out", "model")
    best = [row["link"] for row in json.loads(run("route", "model", 3, 90, "--json")[1])["rows"]]
    chance = json.loads(run("probability", "model", ",".join(map(str, best)), "--json")[1])["probability"]
    run("route", "model", 3, 90, "--samples", 3000, "--seed", 0, "--out", "routes.csv")
    assert pl.read_csv("routes.csv").group_by("trip").agg("link")["link"].to_list().count(best) / 3000 == pytest.approx(
        chance, abs=0.03
    )
    Path("demand.csv").write_text("From;To;Cars\n0;48;100\n")
    names = ["--column", "origin=From", "--column", "destination=To", "--column", "demand=Cars"]
    for out in ("flows.csv", "flows.geojson", "flows.png"):
        assert run("flows", "model", "--demand", "demand.csv", "--by", "node", *names, "--out", out)[0] == 0
    assert pl.read_csv("flows.csv")["flow"].max() > 50
    assert (
        len(json.loads(run("destination", "model", ",".join(map(str, best[:3])), "--top", 4, "--json")[1])["rows"]) == 4
    )
    assert (
        run("show", "model", "--out", "map.png")[0]
        == run("route", "model", 0, 48, "--by", "node", "--out", "route.svg")[0]
        == 0
    )
    Path("demand.csv").write_text("origin,destination\n3,90\n")
    answer = json.loads(
        run(
            "what-if",
            "model",
            "--close",
            best[2],
            "--by",
            "link",
            "--demand",
            "demand.csv",
            "--json",
            "--out",
            "change.png",
        )[1]
    )
    assert answer["value_change"]["estimate"] < 0 == answer["table"][best[2]]["after"]


def test_a_tabular_what_if(run):
    run("fit", *TABULAR, "--out", "model")
    pl.read_csv("features.csv").with_columns(pl.col("f0") + 1).write_csv("better.csv")
    change = json.loads(run("what-if", "model", "--features", "better.csv", "--json")[1])["value_change"]["estimate"]
    assert change == pytest.approx(10 * ulterior.load("model").weights["f0"])
    assert json.loads(run("what-if", "model", "--transitions", "transitions.csv", "--json")[1])["value_change"][
        "estimate"
    ] == pytest.approx(0, abs=1e-9)


def test_exit_status_one_means_no_trustworthy_fit(run):
    status, out, err = run("fit", *TABULAR, "--max-iterations", 1, "--json")
    assert status == 1 and not json.loads(out)["converged"] and "did not converge" in err
    status, out, _ = run("fit", *TABULAR, "--method", "lagrangian", "--max-iterations", 3, "--json")
    assert status == 0 and not json.loads(out)["converged"] and "gap" in json.loads(out)["warnings"][0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*TABULAR, "--use", "f9"], "no feature column 'f9'"),
        ([*TABULAR, "--fix", "f0"], "NAME=NUMBER"),
        ([*TABULAR, "--method", "magic"], "choose from"),
        ([*TABULAR[:-1], "1.5"], "between 0 and 1"),
        ([*TABULAR[:-1], "high"], "--discount is 'high'"),
        *(([*TABULAR, "--kinds", count], f"--kinds is {count}; give a number") for count in ("1", "two", "2.5", "")),
        ([*TABULAR, "--horizon", "3"], "more than the horizon"),
        (["nowhere.csv", "--discount", "0.9"], "nowhere.csv cannot be read"),
        ([*TABULAR, "--out", "no/folder/model"], "cannot be written"),
        ([*TABULAR, "--out", "demos.csv"], "one of the inputs"),
        (NETWORK[:-2], "--use"),
        (["trips.csv"], "--links"),
        *(
            ([*TABULAR, flag, "2"], f"{flag} has no effect")
            for flag in ("--seed", "--steps", "--penalty", "--slack-cost", "--history", "--tolerance", "--start")
        ),
        ([*NETWORK, "--discount", "0.9"], "--discount has no effect"),
        ([*TABULAR, "--method", "max-margin", "--ridge", "1"], "--ridge has no effect"),
    ],
)
def test_bad_input_is_status_two_with_a_message(run, arguments, message):
    status, out, err = run("fit", *arguments, "--json")
    assert (status, out) == (2, "") and message in err


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "ulterior", "fit", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert not {line.split("|")[-1].strip() for line in done.stderr.splitlines()} & {
        "numpy",
        "numba",
        "polars",
        "scipy",
        "matplotlib",
        "jax",
    }


def test_ctrl_c_ends_a_fit_with_no_traceback(tmp_path):
    child = subprocess.Popen(
        [*COMMAND, "fit", *TABULAR, "--method", "divergence-margin", "--bootstrap", "100000"],
        cwd=tmp_path,
        stderr=subprocess.PIPE,
    )
    time.sleep(4)
    child.send_signal(signal.SIGINT)
    assert b"Traceback" not in child.communicate(timeout=20)[1] and child.returncode in (-signal.SIGINT, 130)


def limited(kind, size, arguments, folder):
    code = f"import resource, ulterior.cli; resource.setrlimit({kind}, ({size}, {size})); ulterior.cli.main()"
    return subprocess.run([sys.executable, "-c", code, *arguments], cwd=folder, capture_output=True, text=True)


def test_a_full_disk_leaves_the_old_model(run, tmp_path):
    run("fit", *TABULAR, "--out", "model")
    before, names = Path("model").read_bytes(), set(os.listdir())
    done = limited(resource.RLIMIT_FSIZE, 5000, ["fit", *TABULAR, "--out", "model"], tmp_path)
    assert done.returncode == 2 and "cannot be written" in done.stderr and "Converged" in done.stdout
    assert Path("model").read_bytes() == before and set(os.listdir()) == names


@pytest.mark.parametrize("more", [["--horizon", "100000000"], ["--history", "14", "--reward", "tabular"]])
def test_a_job_too_large_for_memory_is_refused(more, tmp_path):
    done = limited(resource.RLIMIT_AS, 4 * 10**9, ["fit", *TABULAR, *more], tmp_path)
    assert done.returncode == 2 and "would need about" in done.stderr


def test_a_huge_category_is_refused():
    world = ulterior.worlds.gridworld(40, features=0, discount=0.5)
    with pytest.raises(ulterior.InputError, match="1,599 of them from column 'name'"):
        ulterior.fit(
            [([0], ["east"])], world, features={"state": range(1600), "name": [f"cell {i}" for i in range(1600)]}
        )


def test_it_runs_with_no_writable_cache():
    code = (
        "import numba.core.caching as c; c.CacheImpl._locator_classes = []; from ulterior.data.labels "
        "import encode; import polars; print(encode(polars.Series([7, 3])).codes)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[1 0]\n"


def test_the_demo_leaves_a_picture_of_the_users_alone(run):
    Path("mine").mkdir()
    Path("mine/rewards.png").write_text("mine")
    assert run("demo", "mine")[0] == 2 and Path("mine/rewards.png").read_text() == "mine"
