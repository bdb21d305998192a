"""Likelihood fits in tabular worlds: 4 actions, 8 features, 50,000 decisions, compiled code warm."""

import sys
from dataclasses import replace

import numpy as np
import polars as pl
import scipy.sparse as sp
from common import CACHE, command, data, peer, process, report, run, tabular_problem, timed

import ulterior
from ulterior.data.reader import Reader


def whole_fit(demos, world, **options):
    """From data frames and a world that has not been analysed yet, to weights with standard errors."""
    result = ulterior.fit(demos, replace(world, dynamics=replace(world.dynamics)), **options)
    assert result.converged
    return result


def product(world):
    matrix = world.dynamics.matrix
    matrix = sp.csr_array((matrix.data, matrix.indices.astype(np.int32), matrix.indptr.astype(np.int32)))
    values = np.random.default_rng(0).random(matrix.shape[1])
    return timed(lambda: matrix @ values, 50)[0]


def for_peers(world, truth):
    """The problem as dense arrays, in a file, and the same demonstrations as a table."""
    demos, size = ulterior.plan(world, truth).simulate(1000, steps=50, seed=7), len(world.states)
    columns = {name: demos[name].to_numpy() for name in ("episode", "state", "next_state")}
    dense = {
        "P": world.dynamics.matrix.toarray().reshape(size, 4, size),
        "features": world.feature_table()[:, 2:].to_numpy().reshape(size, 4, -1),
    }
    np.savez(
        CACHE / "problem.npz",
        **dense,
        **columns,
        action=demos["action"].cast(pl.Enum(world.actions)).to_physical().cast(int),
    )
    return CACHE / "problem.npz", demos[["episode", "state", "action"]]


def peers():
    """Peer, states, its seconds, ours, the ratio, and the largest difference in a weight."""
    for name, side, timing, task in (
        ("econirl", 32, {}, ()),
        ("econirl", 64, {}, ()),
        ("imitation", 32, {"horizon": 50}, ("linear",)),
    ):
        world, truth, _ = tabular_problem(side, **timing)
        path, demos = for_peers(world, truth)
        theirs, (seconds, result) = peer(name, *task, path), timed(lambda: whole_fit(demos, world), 7)
        report(
            name,
            side**2,
            theirs["seconds"],
            seconds,
            theirs["seconds"] / seconds,
            np.abs(result.estimate.values - theirs["weights"]).max(),
        )


def products():
    """World, states, the fit's seconds, iterations, and its cost in SciPy products P @ v; then reading Parquet's."""
    for side in (256, 512):
        for kind in ("grid", "random"):
            world, _, demos = tabular_problem(side, kind)
            seconds, result = timed(lambda: whole_fit(demos, world), 4)
            paths = CACHE / "transitions.parquet", CACHE / "features.parquet"
            for table, path in zip((world.transition_table(), world.feature_table()), paths, strict=True):
                table.write_parquet(path)
            reading = timed(lambda: ulterior.World.from_tables(*paths))[0]
            report(
                kind,
                side**2,
                seconds,
                result.estimate.diagnostics.iterations,
                seconds / product(world),
                reading / product(world),
            )


def million():
    """A whole process on Parquet files of a million states: world, method, seconds and peak GB."""
    for kind in ("grid", "random"):
        world, _, demos = tabular_problem(1000, kind)
        tables = {
            "demos": demos,
            "transitions": world.transition_table(),
            "features": world.feature_table()[::4].drop("action"),
        }
        for name, table in tables.items():
            table.write_parquet(CACHE / f"{name}.parquet")
        files = (
            CACHE / "demos.parquet",
            "--transitions",
            CACHE / "transitions.parquet",
            "--features",
            CACHE / "features.parquet",
        )
        for method in ("causal", "apprenticeship"):
            report(kind, method, *command("fit", *files, "--discount", 0.99, "--method", method))


def loading():
    """Ten million decisions: Polars's seconds to read the file, ours to read, check and index it, and the ratio."""
    world, truth, _ = tabular_problem(256)
    demos = ulterior.plan(world, truth).simulate(100_000, steps=100, seed=0)[["episode", "state", "action"]]
    for name, read in (("demos.csv", pl.read_csv), ("demos.parquet", pl.read_parquet)):
        ulterior.export(demos, CACHE / name)
        theirs, ours = (timed(lambda: read(CACHE / name))[0], timed(lambda: world.read(CACHE / name, Reader()))[0])
        report(name, theirs, ours, ours / theirs)


def startup():
    """Whole processes, in seconds: importing what any fit needs, the bus fit, their ratio; and `--help`."""
    bus = data("bus")
    files = bus / "demos.csv", "--transitions", bus / "transitions.csv", "--features", bus / "features.csv"
    turns = [
        (
            process(sys.executable, "-c", "import numba, polars, scipy.sparse")[0],
            command("fit", *files, "--discount", 0.9999)[0],
        )
        for _ in range(10)
    ]
    imports, fit = np.min(turns, axis=0)
    report(imports, fit, fit / imports, command("--help")[0])


if __name__ == "__main__":
    run([peers, products, million, loading, startup])
