import html
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy import stats

import ulterior
from ulterior.analysis import evidence
from ulterior.worlds.measures import Cells

HOSTILE = ["<script>document.title='x'</script>", "=cmd|' /C calc'!A0", r"$\oops{$ [red]50%_"]


def page_of(model, folder):
    """The report's words, with no pictures."""
    ulterior.report(model, folder / "report.html")
    return html.unescape(re.sub(r'src="[^"]*"', "", (folder / "report.html").read_text()))


@pytest.fixture(scope="module")
def hostile(grid):
    world, _, demos = grid
    features = world.feature_table().rename(dict(zip(["f0", "f1", "f2"], HOSTILE, strict=True)))
    return ulterior.fit(demos.with_columns(episode=pl.format("<b>{}</b>", "episode")), world, features=features)


def test_the_page_works_offline_in_chromium(hostile, tmp_path):
    if not (browser := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("Chromium is not installed")
    ulterior.report(hostile, page := tmp_path / "report.html")
    assert not re.search(r"https?://|<script|<b>", page.read_text())
    # A probe of our own, in a copy that may run it, asks the browser whether every picture decoded.
    probe = (
        "<script>onload = () => document.title = [...document.images].map(i => i.naturalWidth > 0) + ' "
        "' + (document.body.scrollWidth <= innerWidth)</script>"
    )
    page.write_text(
        page.read_text().replace("default-src 'none'", "default-src 'none'; script-src 'unsafe-inline'") + probe
    )
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    shown = subprocess.run(
        [browser, *flags, f"--user-data-dir={tmp_path / 'profile'}", "--dump-dom", page.as_uri()],
        capture_output=True,
        text=True,
        timeout=90,
    ).stdout
    assert "<title>true,true,true,true,true true</title>" in shown
    assert (
        shown.index("Converged")
        < shown.index("Checks")
        < shown.index("What matters")
        < shown.index("least likely episodes")
    )
    assert "&lt;script&gt;document.title" in shown


@pytest.mark.parametrize(
    ("options", "particular"),
    [
        ({}, "Red links were used more"),
        ({"reward": "tabular"}, "The penalty"),
        ({"reward": "neural"}, "What the neural network learned"),
        ({"method": "apprenticeship"}, "It is proved to lie between"),
        ({"kinds": 2}, "Kind 2: What matters"),
        ({"random": "left_turn"}, "How people differ"),
        ({"posterior": 400}, "The draws of minutes"),
        ({"folds": 2}, "Held out over 2 folds"),
        ({"max_iterations": 1}, "This fit cannot be trusted"),
    ],
)
@pytest.mark.filterwarnings("ignore::ulterior.FitWarning")
def test_every_kind_of_fit_has_a_report(town, options, particular, tmp_path):
    network, truth, trips = town
    result = ulterior.fit(trips, network, use=list(truth), **options)
    page = page_of(result, tmp_path)
    assert particular in page
    assert page.count("<img") >= 3 and ("NOT CONVERGED" in page) != result.converged


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).with_name("models").glob("[12]-*.ulterior")), ids=lambda path: path.name
)
def test_a_model_of_an_older_format_has_a_report(path, tmp_path):
    model = ulterior.load(path)
    page = page_of(model, tmp_path)
    assert page.index(model.summary().verdict) < page.index("Checks")
    assert not re.search(r"\bnan\b", page)


def test_the_checks_name_what_the_data_leave_open(grid, tmp_path):
    world, _, demos = grid
    page = page_of(ulterior.fit(demos, world, use="f0, f1, twice=2*f1"), tmp_path)
    assert "there is no error for 'f1', 'twice'." in page


def test_chance_misplaces_a_binomials_mean_deviation():
    offered, chances = np.array([1, 7, 40, 300, 5, 5]), np.array([0.3, 0.5, 0.02, 0.9, 0, 1])
    predicted = offered * chances
    deviations = [
        stats.binom.pmf(np.arange(n + 1), n, p) @ np.abs(np.arange(n + 1) - n * p)
        for n, p in zip(offered, chances, strict=True)
    ]
    found = evidence.misplaced(Cells(np.arange(6), offered, predicted, predicted, "", ""))
    assert found == pytest.approx((0, sum(deviations) / (2 * predicted.sum())))


def test_a_kind_predicts_only_its_own_trips(town):
    network, truth, trips = town
    others = ulterior.Routes(network, truth | {"left_turn": 1.0, "minutes": -5}, by="link").simulate(300, seed=1)
    both = pl.concat([trips, others.with_columns(pl.col("trip") + 600)]).with_columns(person=pl.col("trip") // 10)
    mixture = ulterior.fit(both, network, use=list(truth), kinds=2)
    for fit in (mixture, *mixture.kinds):
        cells = evidence.cells(fit)
        assert cells.predicted.sum() == pytest.approx(cells.observed.sum(), rel=0.1)
    assert evidence.cells(mixture).observed.sum() == pytest.approx(len(both) - 900)


def test_the_shares_of_actions_are_those_of_the_log_and_of_the_policy():
    world = ulterior.worlds.gridworld(4, features=2, discount=0.9)
    demos = ulterior.plan(world, {"f0": 1.0}).simulate(100, steps=10, seed=0)
    model = ulterior.fit(demos, world)
    predicted, observed = ulterior.figures.action_shares(model, "state").axes[0].lines[:2]
    first = world.actions[0]
    seen = demos.group_by("state").agg(share=(pl.col("action") == first).mean()).sort("state")
    planned = model.policy().filter(action=first).join(seen, "state").sort("state")
    assert observed.get_xydata() == pytest.approx(seen.to_numpy())
    assert predicted.get_ydata() == pytest.approx(planned["probability"].to_numpy())
    with pytest.raises(ulterior.InputError, match="no column of numbers named 'age'"):
        ulterior.figures.action_shares(model, "age")


def test_rare_gaps_are_described_and_the_whole_fit_is_counted(data, tmp_path):
    folder = data / "athens"
    tables = {"links": folder / "links.csv", "nodes": folder / "nodes.csv"}
    model = ulterior.fit(folder / "trips.csv", **tables, use="km, link_constant, left_turn, right_turn")
    share = float(re.search(r"in the (.*)% of steps that lose any", page_of(model, tmp_path))[1]) / 100
    assert share == pytest.approx(model.to_dict()["gaps"] / model.to_dict()["decisions"], rel=0.15)
    assert model.to_dict()["iterations"] > 3


@pytest.mark.parametrize("timing", [{"discount": 0.9}, {"horizon": 5}])
def test_a_right_model_is_calibrated(timing):
    world = ulterior.worlds.gridworld(6, features=2, **timing)
    result = ulterior.fit(ulterior.plan(world, {"f0": 1.5}).simulate(4000, steps=5, seed=0), world)
    predicted, observed = evidence.calibration(evidence.cells(result))
    assert observed == pytest.approx(predicted, abs=0.03) and predicted.max() > 0.5


def test_users_text_stays_text(hostile, tmp_path):
    assert all(name in repr(hostile) for name in HOSTILE[1:]) and "<script>" not in hostile._repr_html_()
    for suffix in ("csv", "md", "tex"):
        ulterior.export(hostile.intervals(), tmp_path / f"weights.{suffix}")
    assert pl.read_csv(tmp_path / "weights.csv")["feature"][1] == "'" + HOSTILE[1]
    assert r"\<script\>" in (tmp_path / "weights.md").read_text()
    assert r"\$\textbackslash{}oops\{\$ {[}red]50\%\_" in (tmp_path / "weights.tex").read_text()
    ulterior.figures.save(ulterior.figures.weights(hostile), tmp_path / "weights.svg")
    assert "oops" in (tmp_path / "weights.svg").read_text()


def test_labels_that_look_like_formulas_survive_a_csv(tmp_path):
    result = ulterior.fit([["=a", "@b", "=a", "-5", "=a"]] * 3, discount=0.5)
    ulterior.export(table := result.simulate(4, seed=0), tmp_path / "demos.csv")
    assert ",=" not in (tmp_path / "demos.csv").read_text()
    assert result.score(tmp_path / "demos.csv").log_likelihood == result.score(table).log_likelihood


def test_a_map_of_rewards_says_what_they_are_per(town):
    network, _, trips = town
    tail, head = network.junctions().ends
    links = pl.DataFrame({"link": network.links, "from_node": tail, "to_node": head})
    links = links.with_columns(minutes=network.link_features.by_move()["minutes"])
    x, y = (network.coordinates / np.abs(network.coordinates).max() / 100).T  # At the equator, where degrees are alike.
    nodes = {"node": np.arange(len(x)), "x": x, "y": y}
    corners = [f"LINESTRING ({x[a]} {y[a]}, {x[b]} {y[a]}, {x[b]} {y[b]})" for a, b in zip(tail, head, strict=True)]
    km = (np.abs(x[head] - x[tail]) + np.abs(y[head] - y[tail])) * 111.195

    def drawn(links):
        model = ulterior.fit(trips, links=links, nodes=nodes, coordinates="lonlat", use="minutes, link_constant")
        marks = ulterior.figures.reward_map(model).axes[0].collections[0]
        return ulterior.figures.link_rewards(model)["reward"].to_numpy(), marks

    rewards, marks = drawn(links)
    assert marks.colorbar.ax.get_ylabel() == "reward per link"
    rewards, marks = drawn(links.with_columns(geometry=pl.Series(corners)))
    assert marks.colorbar.ax.get_ylabel() == "reward per km"
    assert np.sort(marks.get_array().data) == pytest.approx(np.sort(rewards / km), rel=1e-4)


def test_trips_with_many_gaps_are_not_set_against_random_choice(town, tmp_path):
    network, truth, trips = town
    is_lost = np.random.default_rng(0).random(len(trips)) < 0.1
    whole, gappy = (ulterior.fit(table, network, use=list(truth)) for table in (trips, trips.filter(~is_lost)))
    for words in ("McFadden", "uniform choice"):
        assert words in page_of(whole, tmp_path) and words not in page_of(gappy, tmp_path)
