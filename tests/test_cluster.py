"""A real scheduler and two worker processes, on loopback."""

import json
import os
import signal
from contextlib import closing

import polars as pl
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose
from reference import values

from ulterior import InputError, fit
from ulterior.worlds.network.generators import city_tables


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None, silence_logs=50
        ) as cluster,
        closing(Client(cluster, set_as_default=False)) as client,  # As on the command line, nothing is the default.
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
