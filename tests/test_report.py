import os
import re
import shutil
import subprocess

import polars as pl
import pytest

import ulterior

HOSTILE = ["<script>document.title='x'</script>", "=cmd|' /C calc'!A0", r"$\oops{$ [red]50%_"]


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
    assert shown.index("Converged") < shown.index("What matters") < shown.index("least likely episodes")
    assert "&lt;script&gt;document.title" in shown


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"reward": "tabular"},
        {"reward": "neural"},
        {"method": "apprenticeship"},
        {"kinds": 2},
        {"max_iterations": 1},
    ],
)
@pytest.mark.filterwarnings("ignore::ulterior.FitWarning")
def test_every_kind_of_fit_has_a_report(town, options, tmp_path):
    network, truth, trips = town
    result = ulterior.fit(trips, network, use=list(truth), **options)
    ulterior.report(result, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert page.count("<img") >= 3 and ("NOT CONVERGED" in page) != result.converged


@pytest.mark.parametrize("timing", [{"discount": 0.9}, {"horizon": 5}])
def test_a_right_model_is_calibrated(timing):
    from ulterior.analysis import evidence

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
