"""Worlds with no transitions table: the bias and coverage of estimated dynamics, and the speed of laws and tracks."""

import os
import subprocess
import sys
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import cache, partial
from multiprocessing import get_context

import numpy as np
import polars as pl
from common import CACHE, HERE, command, data, report, run, timed

import ulterior
from ulterior import fit

sys.path.insert(0, str(HERE.parent / "tests"))
import simulated

STUDIES = {
    "inventory": simulated.inventory,
    "random, 20 outcomes": partial(simulated.scattered, 20),
    "random, 5 outcomes": partial(simulated.scattered, 5),
    "grid with coordinates, slip 0.5, discount 0.9": partial(simulated.grid, 0.5, 0.9, "coordinates"),
    "grid with coordinates, slip 0.2, discount 0.99": partial(simulated.grid, 0.2, 0.99, "coordinates"),
    "grid of numbers, slip 0.2, discount 0.9": partial(simulated.grid, 0.2, 0.9, "numbers"),
    "grid of two columns, slip 0.2, discount 0.9": partial(simulated.grid, 0.2, 0.9, "columns"),
    **{
        f"grid of names, slip {slip}, discount {discount}": partial(simulated.grid, slip, discount, "names")
        for slip, discount in ((0, 0.9), (0.2, 0.9), (0.5, 0.9), (0.2, 0.99))
    },
    "later: a queue": simulated.queue,
    "later: wear and price": simulated.wear_and_price,
    "later: islands": simulated.islands,
}


@cache
def _study(name):
    return STUDIES[name]()


def _trial(name, seed):
    study = _study(name)
    demos = study.draw(seed)
    with warnings.catch_warnings(action="ignore"):
        result, known = fit(**study.inputs(demos)), fit(demos, study.world, use=list(study.truth))
    table = result.intervals()
    return table["weight"], table["low"], table["high"], known.estimate.values, [result.converged] * len(table)


def coverage():
    """World; mean estimates over those under known dynamics; coverage; width over 3.92 real spreads; converged."""
    count, os.environ["ULTERIOR_THREADS"] = int(os.environ.get("DATA_SETS", 500)), "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        for name in (name for name in STUDIES if os.environ.get("WORLDS", "") in name):
            trials = np.array(list(pool.map(partial(_trial, name), range(count), chunksize=10)), float)
            weights, low, high, known, converged = trials.transpose(1, 0, 2)
            truth = np.array(list(_study(name).truth.values()))
            report(
                name,
                ", ".join(f"{ratio:.2f}" for ratio in weights.mean(axis=0) / known.mean(axis=0)),
                f"{((low < truth) & (truth < high)).mean():.1%}",
                f"{np.mean((high - low).mean(axis=0) / (3.92 * weights.std(axis=0))):.2f}",
                f"{converged.mean():.0%}",
            )
    del os.environ["ULTERIOR_THREADS"]


def cost():
    """States; seconds with known dynamics and with estimated ones, both from tables; their ratio."""
    for side, episodes, repeats in ((20, 500, 10), (380, 25_000, 2)):
        study = simulated.grid(0.2, 0.9, "numbers", side)._replace(episodes=episodes)
        inputs, transitions = study.inputs(study.draw(0)), study.world.transition_table()
        known, _ = timed(lambda: fit(**inputs, transitions=transitions), repeats)
        estimated, result = timed(lambda: fit(**inputs), repeats)
        report(side**2, known, estimated, estimated / known, result.converged)


_RELEASED = """
import sys, time, ulterior
for _ in range(2):
    started = time.process_time()
    result = ulterior.fit(sys.argv[1], transitions=sys.argv[2], features=sys.argv[3], discount=0.95)
print(time.process_time() - started, result.log_likelihood)
"""


def careers():
    """To age 38: states; CPU seconds from the panel, and for the checkout in RELEASED from finished tables; ratio."""
    panel = pl.read_csv(data("careers/panel.csv"))
    squares = [f"(action=='{name}')*{name}**2/100" for name in ("white", "blue", "military")]
    more = ["(action=='blue')*school", "(action=='white')*blue", "(action=='school')*age"]
    options = simulated.CAREERS | {"use": [*simulated.CAREERS["use"], *squares, *more]}
    for _ in range(2):
        started = time.process_time()
        result = fit(panel, next=simulated.CAREER_LAWS, terminal="age==38", **options)
        ours = time.process_time() - started
    world, files = result.world, [CACHE / f"careers_{name}.parquet" for name in ("demos", "transitions", "features")]
    state = pl.concat_str(options["columns"]["state"].split(","), separator="|")
    panel.select("episode", "action", state=state).write_parquet(files[0])
    world.transition_table().write_parquet(files[1])
    world.pairs.with_columns(pl.Series(f"f{k}", row) for k, row in enumerate(result.features.values)).write_parquet(
        files[2]
    )
    source = {"PYTHONPATH": os.path.join(os.environ["RELEASED"], "src")}
    done = subprocess.run(
        [sys.executable, "-c", _RELEASED, *files], env=os.environ | source, capture_output=True, text=True
    )
    if done.returncode:
        report(len(world.states), ours, f"it failed: {done.stderr.splitlines()[-1]}")
        return
    theirs, total = map(float, done.stdout.split())
    report(
        len(world.states), ours, theirs, theirs / ours, f"log-likelihoods differ by {total - result.log_likelihood:.1g}"
    )


def landscape():
    """A track of 10,000 fixes on 250,000 simulated cells: discount; moves in reach; seconds; gigabytes; weights."""
    from scipy.ndimage import gaussian_filter

    rng = np.random.default_rng(0)
    x, y = np.indices((500, 500)).reshape(2, -1) + 0.5
    forest = gaussian_filter(rng.normal(size=(500, 500)), 3).ravel()
    cells = pl.DataFrame({"x": x, "y": y, "forest": forest / forest.std()})
    truth, files = (
        {"next_forest": 0.3, "step_length": -0.3, "log_step_length": -0.5},
        [CACHE / "track.csv", CACHE / "cells.csv"],
    )
    cells.write_csv(files[1])
    starts = cells.sample(100, seed=0).select("x", "y", episode=pl.int_range(100))
    stub = pl.concat([starts, starts.with_columns(x=(pl.col("x") - 1).abs())])
    for discount in (0, 0.9):
        known = fit(
            stub, features=cells, bins={"x": 1, "y": 1}, reach=9.85, use=list(truth), fix=truth, discount=discount
        )
        known.simulate(100, steps=100, seed=0).write_csv(files[0])
        flags = f"--bin x=1 --bin y=1 --reach 9.85 --discount {discount} --use {','.join(truth)}".split()
        seconds, gigabytes = command("fit", files[0], "--features", files[1], *flags, "--out", CACHE / "track.ulterior")
        weights = ", ".join(f"{weight:.3f}" for weight in ulterior.load(CACHE / "track.ulterior").weights.values())
        report(str(discount), len(known.world.shifts), seconds, gigabytes, weights)


if __name__ == "__main__":
    run([coverage, cost, careers, landscape])
