"""A real scheduler and two worker processes, on loopback."""

import json
import os
import pickle
import signal
from contextlib import closing

import polars as pl
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from reference import values

from ulterior import InputError, cluster, fit
from ulterior.worlds.network.generators import city_tables


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
        ) as local,
        closing(Client(local, set_as_default=False)) as client,  # As on the command line, nothing is the default.
    ):
        yield client


@pytest.fixture
def parts(town, tmp_path):
    """Three Parquet parts, of which only the last has gaps."""
    trips = town[2]
    inner = (pl.col("trip") == pl.col("trip").shift(1)) & (pl.col("trip") == pl.col("trip").shift(-1))
    trips = trips.filter(~(inner & (pl.col("trip") >= 400) & (pl.int_range(pl.len()) % 9 == 0)).fill_null(False))
    (folder := tmp_path / "trips").mkdir()
    for part in range(3):
        trips.filter(pl.col("trip") // 200 == part).write_parquet(folder / f"{part}.parquet")
    return folder


def assert_same(shared, local):
    assert_allclose(
        [shared.log_likelihood, *values(shared.weights)],
        [local.log_likelihood, *values(local.weights)],
        rtol=0,
        atol=1e-9,
    )
    assert_allclose(values(shared.robust_std_errors), values(local.robust_std_errors), rtol=1e-6)


def test_a_sharded_fit_equals_the_local_one(client, town, parts):
    network, truth, trips = town
    for source in (trips, parts):
        assert_same(fit(source, network, use=list(truth), client=client), fit(source, network, use=list(truth)))
    shared, local = (fit(trips, network, use=list(truth), reward="tabular", client=own) for own in (client, None))
    assert_allclose(shared.reward, local.reward, atol=1e-3)


@pytest.fixture
def people(town):
    """Three trips a person, with a weight and two attributes for each person."""
    person = pl.col("trip") // 3
    return town[2].with_columns(person=person, weight=1 + person % 2, hurried=person % 3 == 0, age=person % 17 / 10)


def in_folder(trips, folder, part):
    folder.mkdir()
    for [number], own in trips.group_by(part):
        own.write_parquet(folder / f"{number}.parquet")
    return folder


@pytest.mark.parametrize(
    "options",
    [
        {"use": "minutes,link_constant,hurried*minutes"},
        {"use": "minutes,link_constant,age*minutes"},
        {"use": "minutes,link_constant,link_size"},
        {"use": "minutes,link_constant,link_size,hurried*minutes", "nest": "minutes"},
        {"use": "minutes,link_constant", "random": "minutes:lognormal", "ridge": 0.1},
    ],
    ids=str,
)
def test_richer_models_run_on_the_workers(client, town, people, options):
    shared, local = (fit(people, town[0], client=own, **options) for own in (client, None))
    assert shared.converged
    assert shared.log_likelihood == pytest.approx(local.log_likelihood, abs=1e-5)
    assert shared.weights | shared.parameters == pytest.approx(local.weights | local.parameters, abs=1e-4)
    assert shared.robust_std_errors == pytest.approx(local.robust_std_errors, rel=1e-3)


def test_people_and_attributes_may_lie_across_files(client, town, people, tmp_path):
    """Here each person's trips are in three files, and nobody in the first is hurried."""
    trips = people.filter((pl.col("trip") % 3 > 0) | ~pl.col("hurried"))
    folder = in_folder(trips.drop("hurried"), tmp_path / "parts", pl.col("trip") % 3)
    options = {"use": "minutes,link_constant,hurried*minutes", "attributes": trips["person", "hurried"].unique()}
    assert_same(*(fit(folder, town[0], client=own, **options) for own in (client, None)))

    changing = trips.with_columns(late=(pl.col("trip") == 100) & (pl.int_range(pl.len()).over("trip") > 0))
    with pytest.raises(InputError, match="trip '100', step 1: 'late' changes"):
        fit(changing, town[0], use="minutes,late*minutes", client=client)


def test_link_size_fills_gaps_that_one_part_has(client, town):
    trips = town[2].filter((pl.col("trip") < 590) | (pl.int_range(pl.len()).over("trip") != 2))
    shared, local = (fit(trips, town[0], use="minutes,link_constant,link_size", client=own) for own in (client, None))
    assert any("gaps are filled" in note for note in shared.warnings + shared.notes)
    assert shared.log_likelihood == pytest.approx(local.log_likelihood, abs=1e-5)


@pytest.mark.parametrize("options", [{}, {"random": "minutes:lognormal"}], ids=str)
def test_a_step_sends_back_no_more_for_more_trips(client, town, options, monkeypatch, tmp_path):
    """The errors need each trip's score, but only at the end."""
    sizes, gather = [], cluster._gather

    def measured(*arguments):
        results = gather(*arguments)
        sizes.append(len(pickle.dumps(results)))
        return results

    def progress(message):
        """Stop after the first step of the last stage."""
        stages.extend([len(sizes)] * message.startswith("iteration 1:"))
        if message.startswith("iteration 2:") and len(stages) > len(options):
            raise StopIteration(max(sizes[stages[-1] :]))

    monkeypatch.setattr(cluster, "_gather", measured)
    largest = []
    for copies in (1, 4):
        trips = pl.concat([town[2].with_columns(pl.col("trip") + 600 * copy) for copy in range(copies)])
        folder, stages = in_folder(trips, tmp_path / str(copies), pl.col("trip") // 300), []
        with pytest.raises(StopIteration) as stop:
            fit(folder, town[0], use="minutes,link_constant", client=client, progress=progress, **options)
        largest.append(stop.value.value)
    assert largest[0] == largest[1]


def test_draws_and_folds_spread(client, grid):
    shared, local = (fit(grid[2], grid[0], bootstrap=40, folds=3, client=own) for own in (client, None))
    assert_allclose(shared.estimate.uncertainty.draws, local.estimate.uncertainty.draws, atol=1e-3)
    assert_allclose(
        shared.estimate.diagnostics.folds["log_likelihood"], local.estimate.diagnostics.folds["log_likelihood"]
    )


def test_the_command_line_and_a_workers_error(client, town, parts, run):
    city_tables(7)[0].write_csv("links.csv")
    arguments = "fit", parts, "--links", "links.csv", "--use", "minutes,link_constant", "--json"
    shared, local = (
        json.loads(run(*arguments, *more)[1])["weights"] for more in (("--scheduler", client.scheduler.address), ())
    )
    assert shared == pytest.approx(local, abs=1e-9)
    for trip, link, message in (
        (999, -1, "3.parquet, row 1: trip '999'.*link '-1'"),
        (0, 1, "trip '0' is in several parts"),
    ):
        pl.DataFrame({"trip": [trip], "link": [link]}).write_parquet(parts / "3.parquet")
        with pytest.raises(InputError, match=message):
            fit(parts, town[0], use="minutes", client=client)


def test_a_worker_may_end_halfway(client, town, parts):
    (network, truth, _), victim, ended = town, next(iter(client.run(os.getpid).values())), []

    def progress(message):
        if message.startswith("iteration 3"):
            os.kill(victim, signal.SIGKILL)
            ended.append(victim)

    assert_same(
        fit(parts, network, use=list(truth), client=client, progress=progress), fit(parts, network, use=list(truth))
    )
    assert ended and victim not in client.run(os.getpid).values()
