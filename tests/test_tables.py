"""Tables as people's tools save them give the clean table's fit, or a message that names the cause."""

import contextlib
import gzip
import os
import subprocess
import sys
import unicodedata
import warnings
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ulterior
from ulterior import FitError, FitWarning, InputError, World, fit
from ulterior.worlds.network.generators import city_tables


@pytest.fixture(scope="module")
def log(grid):
    """Episodes with no next state, so that the order of their rows matters."""
    return grid[2].select("episode", "step", "state", "action")


@pytest.fixture(scope="module")
def agrees(grid, log):
    """The dynamics are estimated, so any change of order changes the fit."""

    def weights(source, **options):
        return fit(source, features=grid[0].feature_table(), discount=0.9, **options).weights

    expected = weights(log)
    return lambda source, **options: weights(source, **options) == pytest.approx(expected, abs=1e-7)


def as_pandas(frame):
    return pd.DataFrame(frame.to_dict(as_series=False))


def shuffled(frame):
    return frame.sample(fraction=1, shuffle=True, seed=0)


def test_categorical_steps_are_ordered_by_their_values(log, agrees, tmp_path):
    shuffled(log).with_columns(pl.col("step").cast(pl.String).cast(pl.Categorical)).write_parquet(tmp_path / "log")
    assert agrees(tmp_path / "log") and agrees(as_pandas(shuffled(log)).astype({"step": "category"}))


def test_parts_are_read_in_numeric_order_and_partitions_as_columns(log, agrees, tmp_path):
    for i, part in enumerate(log.drop("step").iter_slices(253)):
        part.write_parquet(tmp_path / f"parts/part.{i}.parquet", mkdir=True)
    log.write_parquet(tmp_path / "hive", partition_by="action")
    assert agrees(tmp_path / "parts") and agrees(tmp_path / "hive")


def test_a_saved_pandas_index_is_no_feature(grid, tmp_path):
    world, truth, demos = grid
    as_pandas(world.feature_table()).sort_values("f0").to_parquet(tmp_path / "features.parquet")
    assert list(fit(demos, world, features=tmp_path / "features.parquet").weights) == list(truth)


def test_times_and_durations_order_rows_as_numbers_do(log, agrees):
    mixed = shuffled(log)
    spans = [timedelta(minutes=20 * step) for step in mixed["step"]]
    # Clocks in Paris go back an hour at 01:00 UTC.
    times = [(datetime(2023, 10, 28, 23, tzinfo=UTC) + span).astimezone(ZoneInfo("Europe/Paris")) for span in spans]
    seconds = mixed["step"].to_numpy().astype("datetime64[s]")
    columns = {column.name: column.to_numpy() for column in mixed}
    for steps in ([time.isoformat() for time in times], [str(time) for time in times], spans, list(map(str, spans))):
        assert agrees(columns | {"step": steps})
    for more in ({"step": seconds}, {"unused": seconds}, {"step": seconds - seconds[0]}):
        assert agrees(columns | more) and agrees(pd.DataFrame(columns | more))
    assert agrees(
        as_pandas(mixed).assign(
            step=pd.to_datetime([time.astimezone(UTC) for time in times]).tz_convert("Europe/Paris")
        )
    )


def with_column(grid, tmp_path, cells, separator=";"):
    rows = (f"{state}{separator}{cells[state % len(cells)]}\n" for state in range(36))
    (tmp_path / "features.csv").write_text(f"state{separator}length\n" + "".join(rows), encoding="utf-8")
    return fit(grid[2], grid[0], features=tmp_path / "features.csv")


def test_a_point_before_three_digits_is_not_guessed(grid, tmp_path):
    with pytest.raises(InputError, match=r"1\.250.*thousand"):
        with_column(grid, tmp_path, ["1.250", "830"])
    assert with_column(grid, tmp_path, ["1.250", "830", "0.5"]).features.values.min() == 0.5
    assert 1.25 in with_column(grid, tmp_path, ["1.250", "830"], ",").features.values


@pytest.mark.parametrize(
    "cells",
    [["830 m", "1250 m"], ["1\u00a0250", "2\u00a0830"], ["0:12:30", "0:03:10"], ["€5", "€7"], ["5%", "7%"],
     [f"place {chr(0x3B1 + i)}" for i in range(36)]],
)  # fmt: skip
def test_quantities_and_identifiers_never_become_categories(grid, tmp_path, cells):
    with pytest.raises(InputError, match="length"):
        with_column(grid, tmp_path, cells)


def test_joined_files_repeat_their_header_harmlessly(log, agrees, tmp_path):
    (tmp_path / "log.csv").write_text(log[:1500].write_csv() + "\ufeff" + log[1500:].write_csv(), encoding="utf-8")
    assert agrees(tmp_path / "log.csv")


@pytest.mark.parametrize(
    ("usual", "stray"), [("park", "Park"), ("café", unicodedata.normalize("NFD", "café"))], ids=["case", "form"]
)
def test_a_label_in_two_spellings_is_refused_wherever_it_stands(grid, tmp_path, usual, stray):
    moves = {"state": ["home", usual] * 3, "action": list("aabbcc"), "next_state": [usual, "home"] * 3}
    for column in ("state", "next_state"):
        table = moves | {column: [*moves[column][:4], stray, stray]}
        with pytest.raises(InputError, match="only in its case"):
            World.from_tables(table | {"probability": [1] * 6}, discount=0.9)
        with pytest.raises(InputError, match="only in its case"):
            fit(table | {"episode": range(6)}, discount=0.9)
    with pytest.raises(InputError, match="only in its case"):
        with_column(grid, tmp_path, [usual, "road", stray])
    with pytest.raises(InputError, match="only in its case"):
        ulterior.Network.from_tables({"link": [1, 2], "from_node": ["home", usual], "to_node": [stray, "home"]})


WRITERS = {
    "log.csv.gz": lambda log, path: path.write_bytes(gzip.compress(log.write_csv().encode())),
    "log.xlsx": lambda log, path: log.write_excel(path),
    "log.dta": lambda log, path: as_pandas(log).astype({"action": "category"}).to_stata(path, write_index=False),
    "log.npz": lambda log, path: np.savez(path, **log.to_dict(as_series=False)),
}


@pytest.mark.parametrize("name", WRITERS)
def test_other_formats_are_read(log, agrees, tmp_path, name):
    WRITERS[name](log, path := tmp_path / name)
    assert agrees(path)
    path.write_bytes(path.read_bytes()[:400])
    with pytest.raises(InputError, match="cannot be read"):
        agrees(path)


@pytest.mark.parametrize(("name", "module"), [("log.xlsx", "fastexcel"), ("log.dta", "pandas")])
def test_a_missing_reader_names_its_extra(log, agrees, tmp_path, monkeypatch, name, module):
    WRITERS[name](log, tmp_path / name)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match="extra 'tables'"):
        agrees(tmp_path / name)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_are_read_when_named(log, agrees, run, tmp_path, encoding):
    (tmp_path / "log.csv").write_bytes(log.with_columns(note=pl.lit("café")).write_csv().encode(encoding))
    status, _, error = run("fit", "log.csv", "--discount", 0.9)
    assert status == 2 and f"--encoding {encoding}" in error
    assert agrees("log.csv", encoding=encoding)
    assert run("fit", "log.csv", "--discount", 0.9, "--encoding", encoding)[0] == 0
    with pytest.raises(InputError, match="utf-99"):
        agrees("log.csv", encoding="utf-99")


def test_awkward_headers_survive_an_export(grid, tmp_path):
    table = grid[0].feature_table().rename({"f0": "@home", "f1": 'width 12"', "f2": "=a,b"})
    ulterior.export(table, tmp_path / "features.csv")
    assert grid[0].with_features(tmp_path / "features.csv").feature_table().columns == table.columns


def test_output_is_written_whatever_the_consoles_encoding(log, tmp_path):
    log.with_columns(pl.col("action").replace("east", "Łódź")).write_csv(tmp_path / "log.csv")
    for arguments in (["fit", "--help"], ["fit", "log.csv", "--discount", "0.5"]):
        environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
        command = [sys.executable, "-m", "ulterior", *arguments]
        done = subprocess.run(command, capture_output=True, cwd=tmp_path, env=environment, check=False)
        assert done.returncode == 0 and len(done.stdout) > 200


def test_measured_actions_need_bins_and_new_bins_are_scored(data):
    train, test = (data / f"following/demos_{part}.csv" for part in ("train", "test"))
    options = {"columns": {"state": ["gap", "closing", "speed"]}, "discount": 0.5}
    bins = {"gap": 10, "closing": 1, "speed": 5}
    with pytest.raises(InputError, match=r"bins=.*action"):
        fit(train, bins=bins, **options)
    model = fit(train, bins=bins | {"action": 1}, **options)
    assert len(model.world.actions) < 20 and str(model.world.states[0]).count("|") == 2
    assert -np.log(len(model.world.actions)) < model.score(test).log_likelihood / len(pl.read_csv(test)) < 0


EDITS = st.lists(
    st.tuples(
        st.floats(0, 1),
        st.integers(0, 6),
        st.sampled_from([*',;"\n\r\t\0-.e~<>|', "", "NaN", "inf", "1e999", "-1", "9" * 25, "é", "\n\n", "2020-01-01"]),
    ),
    min_size=1,
    max_size=4,
)
LINKS, NODES = city_tables(3)
TOWN = ulterior.Routes(ulterior.worlds.city(3), {"minutes": -6.0}, by="node").simulate(12, seed=0)
GRID = ulterior.worlds.gridworld(2, features=1, discount=0.9)
TNTP = "<NUMBER OF NODES> 9\n<FIRST THRU NODE> 1\n<END OF METADATA>\n~\tinit_node\tterm_node\tminutes\t;\n" + "".join(
    f"\t{tail}\t{head}\t{minutes}\t;\n" for tail, head, minutes in LINKS["from_node", "to_node", "minutes"].rows()
)
GRAPHML = (
    '<graphml xmlns="http://graphml.graphdrawing.org/xmlns"><key id="m" for="edge" attr.name="minutes" '
    'attr.type="double"/><graph edgedefault="directed">'
    + "".join(
        f'<edge source="{tail}" target="{head}"><data key="m">{minutes}</data></edge>'
        for tail, head, minutes in LINKS["from_node", "to_node", "minutes"].rows()
    )
    + "</graph></graphml>"
)
STUDIES = {
    "tabular": {
        "demos.csv": ulterior.plan(GRID, {"f0": 1}).simulate(6, steps=4, seed=0).write_csv(),
        "transitions.csv": GRID.transition_table().write_csv(),
        "features.csv": GRID.feature_table().write_csv(),
    },
    "network": {"demos.csv": TOWN.write_csv(), "links.csv": LINKS.write_csv(), "nodes.csv": NODES.write_csv()},
    "tntp": {"demos.csv": TOWN.write_csv(), "links.tntp": TNTP},
    "graphml": {"demos.csv": TOWN.write_csv(), "links.graphml": GRAPHML},
}


@pytest.mark.parametrize(
    ("study", "victim"),
    [(study, name) for study, files in STUDIES.items() for name in files if len(files) > 2 or "links" in name],
)
@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(edits=EDITS)
def test_a_mangled_file_gives_a_result_or_our_own_error(tmp_path, study, victim, edits):
    paths = {name.split(".")[0]: tmp_path / name for name in STUDIES[study]}
    for name, text in STUDIES[study].items():
        for place, length, insertion in edits if name == victim else []:
            at = int(place**2 * len(text))  # more often near the header
            text = text[:at] + insertion + text[at + length :]
        (tmp_path / name).write_bytes(text.encode())
    options = {"discount": 0.9} if study == "tabular" else {"use": "minutes"}
    with contextlib.suppress(InputError, FitError), warnings.catch_warnings(action="ignore", category=FitWarning):
        result = fit(**paths, **options)
        assert result.log_likelihood <= 1e-9 or not result.converged
