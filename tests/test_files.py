"""Tables as people save them, and model files as accidents leave them."""

import contextlib
import io
import json
import re
import zipfile
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ulterior
from ulterior import FitError, InputError, fit
from ulterior.worlds.network.generators import city_tables


def header(change):
    return lambda text: change(text[: text.index("\n")]) + text[text.index("\n") :]


FORMS = {
    "semicolons": lambda text: text.replace(",", ";"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ","),
    "tabs": lambda text: text.replace(",", "\t"),
    "byte-order mark": lambda text: "\ufeff" + text,
    "windows": lambda text: text.replace("\n", "\r\n"),
    "capitals": header(str.upper),
    "spaces": lambda text: text.replace(",", " , ").replace("\n", " \n"),
    "empty rows": lambda text: "\n" + text.replace("\n", "\n\n", 3).replace("\n\n", "\n,\n", 1) + "\n  \n",
    "12.0": lambda text: re.sub(r"(?<![\w.-])(\d+)(?![\w.])", r"\1.0", text),
    "quotes": lambda text: re.sub(r"[^,\n]+", r'"\g<0>"', text),
    "trailing separator": lambda text: text.replace("\n", ",\n"),
    "row numbers": lambda text: "".join(f"{i or ''},{line}\n" for i, line in enumerate(text.splitlines())),
}


@pytest.fixture(scope="module")
def jobs(grid, town):
    world, (network, truth, trips), (links, nodes) = grid[0], town, city_tables(7)
    turns = network.pairs.drop_nulls().with_columns(delay=pl.int_range(pl.len()) % 3 * 0.25)
    return [
        (
            {"demos": grid[2][:300], "transitions": world.transition_table(), "features": world.feature_table()},
            {"discount": 0.9, "use": "f0,f1"},
        ),
        ({"demos": trips[:900], "links": links, "turns": turns, "nodes": nodes}, {"use": [*truth, "delay", "road"]}),
    ]


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_result(jobs, form, tmp_path):
    for tables, options in jobs:
        clean = fit(**tables, **options).weights
        for name, table in tables.items():
            (tmp_path / "table.csv").write_bytes(FORMS[form](table.write_csv()).encode())
            assert fit(**tables | {name: tmp_path / "table.csv"}, **options).weights == pytest.approx(
                clean, rel=1e-7
            ), name


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Survey of 2024\nstate,f\n0,1\n", "header is 'Survey of 2024'"),
        ("Survey,of 2024\nstate,f\n0,1\n", "no column 'state'.*header is 'Survey,of 2024'"),
        ("state,f\n0,1\n1,2,3\n", "more fields than the header"),
        ('state,f\n0,"1\n1,2\n', "quotation mark"),
        ("state,f,F\n0,1,2\n", "two columns named 'F'"),
        ("state;f\n0;1,234\n1;2\n", "line 2: 'f' is '1,234'.*decimal point"),
        ("state,f\n0,1\n\n0,2\n", "line 4: this state is listed a second time"),
        ("state,f\n1.23457E+17,1\n", "rounded to a float"),
        ("state,f\n0,inf\n", "infinite"),
        ("state,f\n", "no rows"),
        ("", "empty"),
        ("state,f\n0,1\n".encode("utf-16"), "UTF-8"),
        ("state,f\n0,é\n".encode("latin-1"), "UTF-8"),
    ],
)
def test_an_ambiguous_file_names_the_cause(grid, text, message, tmp_path):
    (tmp_path / "features.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    with pytest.raises(InputError, match=f"features.csv.*{message}"):
        fit(grid[2], grid[0], features=tmp_path / "features.csv")


def test_identifiers_stay_exact(tmp_path):
    names = ["9007199254740993", "9007199254740992", "123456789012345678901234567890", "007", "7", "NA"]
    (tmp_path / "demos.csv").write_text("episode,state\n" + "".join(f"1,{name}\n" for name in names * 2))
    assert fit(tmp_path / "demos.csv", discount=0.5, penalty=1).world.states.to_list() == names


def test_users_name_their_own_columns(grid):
    world, _, demos = grid
    theirs, columns = (
        demos.rename({"episode": "Bus ID", "state": "mileage", "step": "month"}).with_columns(state=pl.lit("WI")),
        {"episode": "bus id", "state": "mileage", "step": "month"},
    )
    assert fit(theirs, world, columns=columns).weights == fit(demos, world).weights
    with pytest.raises(InputError, match="no table has the column 'wieght'"):
        fit(demos, world, columns={"weight": "wieght"})


@settings(max_examples=250, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(
    st.integers(0, 1),
    st.integers(0, 3),
    st.lists(
        st.tuples(
            st.floats(0, 1),
            st.integers(0, 12),
            st.sampled_from(["", ",", "\n", '"', "-", "x", ";", "1e400", "nan", " ", "0", "\0", ".", "é"]),
        ),
        min_size=1,
        max_size=3,
    ),
)
@pytest.mark.filterwarnings("ignore::ulterior.FitWarning")
def test_a_mangled_table_gives_a_result_or_our_own_error(jobs, tmp_path, job, which, edits):
    tables, options = jobs[job]
    name = list(tables)[which % len(tables)]
    text = tables[name].write_csv()
    for place, cut, insert in edits:
        start = int(place**4 * len(text))
        text = text[:start] + insert + text[start + cut :]
    (tmp_path / "table.csv").write_text(text)
    with contextlib.suppress(InputError, FitError):
        assert np.isfinite(fit(**tables | {name: tmp_path / "table.csv"}, **options).log_likelihood)


@pytest.fixture(scope="module")
def saved(grid, tmp_path_factory):
    fit(grid[2], grid[0]).save(path := tmp_path_factory.mktemp("saved") / "model")
    return path.read_bytes()


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.floats(0, 1, exclude_max=True), st.integers(0, 255))
def test_a_damaged_model_is_refused_or_unharmed(saved, tmp_path, place, flip):
    at, path = int(place * len(saved)), tmp_path / "model"
    path.write_bytes(saved[:at] + bytes([saved[at] ^ flip]) + saved[at + 1 :] if flip else saved[:at])
    with contextlib.suppress(InputError):
        ulterior.load(path).save(path)
        assert path.read_bytes() == saved


def rewritten(saved, path, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(io.BytesIO(saved)) as old, zipfile.ZipFile(path, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, change(name, old.read(name)))
    return path


def test_newer_packed_and_pickled_models_are_refused(saved, tmp_path):
    np.save(pickled := io.BytesIO(), np.array([print], object))
    for change, compression, message in [
        (lambda _, body: body.replace(b'"version": 3', b'"version": 4'), 0, "version 4.*Upgrade"),
        (lambda _, body: body + b" " * 10**6, zipfile.ZIP_DEFLATED, "unpacks to more"),
        (lambda name, body: pickled.getvalue() if name == "0.npy" else body, 0, "damaged"),
        (lambda _, body: body.replace(b'"linear"', b'"os.system"'), 0, "damaged"),
        (lambda name, body: body[:-4] + b"\xff\xff\xff\x7f" if name == "2.npy" else body, 0, "leads to no state"),
    ]:
        with pytest.raises(InputError, match=message):
            ulterior.load(rewritten(saved, tmp_path / "model", change, compression))


@pytest.mark.parametrize(
    "path", sorted(Path(__file__).with_name("models").glob("*.ulterior")), ids=lambda path: path.name
)
def test_models_of_every_released_format_open_whole(path):
    """These simulated models were saved once, and must never be saved again."""
    model, expected = ulterior.load(path), json.loads(path.with_suffix(".json").read_text())
    assert {name: model.to_dict()[name] for name in expected["fit"]} == expected["fit"]
    score = model.score(pl.DataFrame(expected["demos"])).to_dict()
    assert score["log_likelihood"] == pytest.approx(expected["score"]["log_likelihood"])
    assert score.get("agreement") == pytest.approx(expected["score"].get("agreement"))


def test_a_model_holds_only_the_columns_it_uses(grid, tmp_path):
    world, _, demos = grid
    fit(demos, world, features=world.feature_table().with_columns(owner=pl.lit("confidential")), use="f0").save(
        tmp_path / "model"
    )
    assert b"confidential" not in (tmp_path / "model").read_bytes()


def test_a_result_cannot_be_changed(grid):
    result = fit(grid[2], grid[0])
    result.weights["f0"] = 99
    assert result.weights["f0"] != 99
    with pytest.raises(AttributeError):
        result.method = "maxent"
    with pytest.raises(ValueError, match="read-only"):
        result.reward[0] = 99


def test_features_read_from_text_come_back_as_numbers(grid, tmp_path):
    (table := grid[0].feature_table().with_columns(soil=pl.lit("mud"))).write_csv(tmp_path / "features.csv")
    assert grid[0].with_features(tmp_path / "features.csv").feature_table().equals(table)
