"""This checkout beside another, through the public interface alone: python benchmarks/against.py OTHER [WORD ...].

Each runs in a process of its own, and they take turns. Words choose the rows whose names hold them.
"""

import os
import subprocess
import sys
import warnings
from functools import cache, partial

import numpy as np
import polars as pl
from common import CACHE, HERE, data, report, tabular_problem, timed

import ulterior

CITY = {"minutes": -2.0, "left_turn": -0.8, "u_turn": -3.0, "link_constant": -0.7}
FITS = [
    {}, {"reward": "tabular"}, {"reward": "neural"}, {"reward": "tabular", "history": 1}, {"kinds": 2},
    *({"method": name} for name in ("apprenticeship", "max-margin", "divergence-margin", "lagrangian")),
    {"bootstrap": 100}, {"folds": 5},
]  # fmt: skip


@cache
def grid(side, kind="grid", **timing):
    world, _, demos = tabular_problem(side, kind, **timing)
    return {"demos": demos, "world": world}


@cache
def foragers():
    world = ulterior.worlds.gridworld(50, slip=0.15, features=5, discount=0.95, seed=21)
    kinds = [ulterior.plan(world, {"f0": 0.6, "f1": weight}).simulate(750, steps=30, seed=0) for weight in (-0.6, 0.3)]
    return {"demos": pl.concat([kinds[0], kinds[1].with_columns(pl.col("episode") + 750)]), "world": world}


@cache
def drivers(side=30, trips=1000):
    network = ulterior.worlds.city(side, seed=21)
    kinds = [ulterior.Routes(network, CITY | {"left_turn": w}, by="link").simulate(trips, seed=0) for w in (-0.3, -2.5)]
    demos = pl.concat([kinds[0], kinds[1].with_columns(pl.col("trip") + trips)])
    return {"demos": demos, "world": network, "use": list(CITY)}


def estimated():
    return {"demos": foragers()["demos"], "features": foragers()["world"].feature_table(), "discount": 0.95}


def files(folder, use=None, **names):
    return {name: data(folder) / f"{file}.csv" for name, file in names.items()} | {"use": use}


def fitting(inputs, **options):
    return lambda: partial(ulterior.fit, **inputs() | options)


def using(inputs, use):
    return lambda: partial(use, ulterior.fit(**inputs()), inputs())


def round_trip(model, _):
    model.save(path := CACHE / f"against-{ulterior.__version__}")
    ulterior.load(path)


def by_command(*arguments):
    line = [sys.executable, "-m", "ulterior", *arguments]
    return lambda: partial(subprocess.run, line, capture_output=True, check=True)


def jobs():
    """Each makes its inputs, and returns what is to be timed."""
    bus = partial(files, "bus", demos="demos", transitions="transitions", features="features")
    use = "time,left_turn,link_constant,u_turn"
    yield "bus", fitting(bus, discount=0.9999)
    yield "Borlänge", fitting(partial(files, "borlange", use, demos="trips", links="links", turns="turns"))
    use = "length,link_constant,u_turn"
    yield "Shanghai", fitting(partial(files, "shanghai", use, demos="trips_train", links="links", nodes="nodes"))
    for side in (32, 256, 1000):
        yield f"{side**2:,} grid states", fitting(partial(grid, side))
    yield "65,536 random states", fitting(partial(grid, 256, "random"))
    yield "16,384 states, 20 features", fitting(partial(grid, 128, features=20))
    yield "4,096 states, horizon 50", fitting(partial(grid, 64, horizon=50))
    yield "4,096 states, maxent", fitting(partial(grid, 64, horizon=50), method="maxent")
    yield "estimated discount", fitting(foragers, discount="estimate")
    yield "estimated dynamics", fitting(estimated)
    yield "35,000 links", fitting(partial(drivers, 100, 2500))
    for name, inputs in (("grid", foragers), ("city", drivers)):
        for options in FITS:
            words = ", ".join(f"{key} {value}" for key, value in options.items()) or "linear"
            yield f"{name}: {words}", fitting(inputs, **options)
        yield f"{name}: score", using(inputs, lambda model, own: model.score(own["demos"]))
        yield f"{name}: simulate", using(inputs, lambda model, _: model.simulate(2000, seed=0))
        yield f"{name}: what-if", using(inputs, lambda model, own: ulterior.what_if(model, own["world"]))
        yield f"{name}: save and load", using(inputs, round_trip)
        yield f"{name}: report", using(inputs, lambda model, _: ulterior.report(model, CACHE / "against.html"))
    yield "CartPole", fitting(lambda: {"demos": data("control/cartpole.npz")}, env="CartPole-v1", steps=3000)
    flags = [f"--{name}={path}" for name, path in bus().items() if path and name != "demos"]
    yield "command: bus", by_command("fit", bus()["demos"], *flags, "--discount=0.9999")
    yield "command: help", by_command("--help")


def serve():
    """Time the job named on each line of the input."""
    warnings.simplefilter("ignore")
    ready = cache(lambda name: dict(jobs())[name]())
    for line in sys.stdin:
        print(timed(ready(line.strip()), 1)[0], flush=True)


def main(other, *words):
    workers = [
        subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"PYTHONPATH": f"{checkout}/src"},
        )
        for checkout in (other, HERE.parent)
    ]

    def seconds(worker, name):
        print(name, file=worker.stdin, flush=True)
        return float(worker.stdout.readline())

    report("work", "other, s", "this, s", "ratio")
    for name in dict(jobs()):
        if not words or any(word in name for word in words):
            turns = [[seconds(worker, name) for worker in workers]]
            while len(turns) < 2 or (np.sum(turns[1:]) < 2 and len(turns) < 30):
                turns.append([seconds(worker, name) for worker in workers])
            theirs, ours = np.min(turns, axis=0).tolist()
            report(name, theirs, ours, f"{ours / theirs:.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) > 1 else serve()
