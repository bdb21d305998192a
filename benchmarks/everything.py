"""Every method, reward, reader and command, on a small and a large input, through Python and the command line."""

import json
import shutil
import subprocess
import sys
import warnings

import networkx
import numpy as np
import polars as pl
from common import CACHE, command, report, run, timed

import ulterior
from ulterior.worlds.network.generators import city_tables

warnings.simplefilter("ignore", ulterior.FitWarning)
CITY = {"minutes": -2.0, "left_turn": -0.8, "u_turn": -3.0, "link_constant": -0.7}
FITS = [
    {}, {"reward": "tabular"}, {"reward": "neural"}, {"reward": "tabular", "history": 1}, {"kinds": 2},
    *({"method": name} for name in ("apprenticeship", "max-margin", "divergence-margin", "lagrangian")),
    {"bootstrap": 200}, {"folds": 5},
]  # fmt: skip
TWIN = CACHE / "all-twin.ulterior"  # to compare a model with
GROWN = [own for own in FITS if own and "history" not in own]


def _write(name, table):
    table.write_csv(path := CACHE / f"all-{name}.csv")
    return path


def _grid(side, episodes):
    world = ulterior.worlds.gridworld(side, slip=0.15, features=5, discount=0.95, seed=21)
    kinds = [
        ulterior.plan(world, {"f0": 0.6, "f1": weight})
        .simulate(episodes // 2, steps=30, seed=i)
        .with_columns(pl.col("episode") * 2 + i)
        for i, weight in enumerate((-0.6, 0.3))
    ]
    tables = {
        "demos": pl.concat(kinds),
        "transitions": world.transition_table(),
        "features": world.feature_table()[::4].drop("action"),
    }
    return {name: _write(f"{side}-{name}", table) for name, table in tables.items()} | {"discount": 0.95}


def _city(side, trips, care=1):
    """Travellers who take more `care` keep closer to the best route."""
    network = ulterior.worlds.city(side, seed=21)
    kinds = [
        ulterior.Routes(network, {name: care * own for name, own in (CITY | {"left_turn": weight}).items()}, by="link")
        .simulate(trips // 2, seed=i)
        .with_columns(pl.col("trip") * 2 + i)
        for i, weight in enumerate((-0.3, -2.5))
    ]
    tables = dict(zip(("demos", "links", "nodes"), (pl.concat(kinds), *city_tables(side, seed=21)), strict=True))
    return {name: _write(f"{side}-{name}", table) for name, table in tables.items()} | {"use": ",".join(CITY)}


def _flags(options):
    return [
        options["demos"],
        *(f"--{name}={value}" for name, value in options.items() if name != "demos" and value is not None),
    ]


def _cli(*arguments):
    return timed(
        lambda: subprocess.run([sys.executable, "-m", "ulterior", *map(str, arguments)], capture_output=True), 1
    )[0]


def _fits(inputs, fits):
    """Each row: small in Python, small by command, large in Python, large by command."""
    for options in fits:
        ulterior.fit(**inputs[0] | options)  # Compile first.
        report(
            json.dumps(options),
            *(
                t
                for own in inputs
                for t in (timed(lambda: ulterior.fit(**own | options), 1)[0], _cli("fit", *_flags(own | options)))
            ),
        )


def _table(inputs, fits, changed):
    _fits(inputs, fits)
    rows = {}
    for own in inputs:
        model, path, out = ulterior.fit(**own), CACHE / "all.ulterior", CACHE / "all-out"
        model.save(path)
        model.save(TWIN)
        (world, flags), count = changed(model), int(model.record.episodes)
        jobs = {
            "save": (lambda m: m.save(path), None),
            "load": (lambda m: ulterior.load(path), ["show", path]),
            "score": (lambda m: m.score(own["demos"]), ["score", path, own["demos"]]),
            "simulate": (lambda m: m.simulate(count), ["simulate", path, "--episodes", count, "--out", f"{out}.csv"]),
            "what-if": (lambda m: ulterior.what_if(m, world), ["what-if", path, *flags]),
            "compare": (lambda m: ulterior.compare([m, m]), ["compare", path, TWIN]),
            "report": (lambda m: ulterior.report(m, f"{out}.html"), ["report", path, "--out", f"{out}.html"]),
        }
        if "links" in own:
            jobs["flows"] = lambda m: m.routes().flows(), ["flows", path]
            jobs["route"] = lambda m: m.routes().best(0, 300), ["route", path, 0, 300]
            jobs["destination"] = lambda m: m.routes().destinations([0]), ["destination", path, 0]
        for name, (function, arguments) in jobs.items():
            rows.setdefault(name, []).extend(
                [timed(lambda: function(model), 2)[0], command(*arguments)[0] if arguments else "–"]
            )
    for name, times in rows.items():
        report(name, *times)


def tabular():
    """400 states with 6,000 decisions, and 14,400 states with 150,000; seconds, from CSV files."""
    more = [
        {"method": "maxent", "discount": None},
        {"discount": None, "horizon": 30},
        {"transitions": None},
        {"discount": "estimate"},
    ]

    def changed(model):
        features = model.world.feature_table().with_columns(pl.col("f0") * 1.1)
        return model.world.with_features(features), ["--features", _write("changed", features)]

    _table([_grid(20, 200), _grid(120, 5000)], FITS + more, changed)


def network():
    """500 links with 500 trips, and 12,000 links with 5,000; seconds, from CSV files."""

    def changed(model):
        change = pl.DataFrame({"link": [5], "minutes": [3.0]})
        return model.world.with_features(change), ["--change", _write("changed", change)]

    _table([_city(12, 500), _city(60, 5000)], FITS, changed)
    report("with careful travellers")
    _fits([_city(12, 500, care=6), _city(60, 5000, care=6)], [own for own in FITS if "method" in own])


def _growth(sizes, fits):
    """Each row: seconds and peak GB of a whole process at each size, then how many times each grew."""
    rows, path, out = {}, CACHE / "all.ulterior", CACHE / "all-out"
    for own, count, change in sizes:
        jobs = {json.dumps(options): ["fit", *_flags(own | options)] for options in fits} | {
            "fit and save": ["fit", *_flags(own), "--out", path],
            "score": ["score", path, own["demos"]],
            "simulate": ["simulate", path, "--episodes", count, "--out", f"{out}.csv"],
            "what-if": ["what-if", path, *change],
            "compare": ["compare", path, TWIN],
            "report": ["report", path, "--out", f"{out}.html"],
        }
        rows.setdefault("rows of demonstrations", []).append((len(pl.read_csv(own["demos"])), np.nan))
        for name, arguments in jobs.items():
            rows.setdefault(name, []).append(command(*arguments))
            if name == "fit and save":
                shutil.copy(path, TWIN)
    for name, (usual, tenfold) in rows.items():
        report(name, *usual, *tenfold, *np.divide(tenfold, usual))


def tabular_growth():
    """14,400 states with 150,000 decisions, against ten times both."""
    grids = [(_grid(side, count), count) for side, count in ((120, 5000), (380, 50_000))]
    _growth([(own, count, ["--features", own["features"]]) for own, count in grids], GROWN)


def network_growth():
    """12,000 links with 5,000 trips, against ten times the links and, since trips get longer, the rows."""
    cities = [(_city(side, count), count, ["--close", 5]) for side, count in ((60, 5000), (190, 16_000))]
    # The other fits repeat the first one's gradient, for minutes at this size.
    _growth(cities, [own for own in GROWN if "method" in own or "folds" in own])


def readers():
    """Seconds to read a network of 1,300 links, and of 130,000."""
    rows = {}
    for side in (20, 200):
        links, nodes = city_tables(side, seed=21)
        links.write_parquet(CACHE / "all.parquet")
        (gmns := CACHE / "gmns").mkdir(exist_ok=True)
        links.rename({"link": "link_id", "from_node": "from_node_id", "to_node": "to_node_id"}).write_csv(
            gmns / "link.csv"
        )
        nodes.rename({"node": "node_id", "x": "x_coord", "y": "y_coord"}).write_csv(gmns / "node.csv")
        (CACHE / "all.tntp").write_text("~" + links[:, 1:5].write_csv(separator="\t"))
        graph = networkx.MultiDiGraph([(u, v, {"length": length}) for u, v, length in links[:, 1:4].rows()])
        networkx.write_graphml(graph, CACHE / "all.graphml")
        sources = {
            "CSV": _write("links", links),
            "Parquet": CACHE / "all.parquet",
            "pandas": links.to_pandas(),
            "GMNS": gmns,
            "TNTP": CACHE / "all.tntp",
            "NetworkX": graph,
            "GraphML": CACHE / "all.graphml",
        }
        for name, source in sources.items():
            rows.setdefault(name, []).append(timed(lambda: ulterior.Network.from_tables(source), 2)[0])
    for name, times in rows.items():
        report(name, *times)


def simulator():
    """CartPole at 2,000 and at 20,000 steps; seconds."""
    from common import data

    demos, path = data("control/cartpole.npz"), CACHE / "all.ulterior"
    ulterior.fit(demos, env="CartPole-v1", steps=500)
    fits = [timed(lambda: ulterior.fit(demos, env="CartPole-v1", steps=steps), 1) for steps in (2000, 20_000)]
    report(
        "fit",
        *np.ravel(
            [
                (own[0], _cli("fit", demos, "--env", "CartPole-v1", "--steps", steps))
                for own, steps in zip(fits, (2000, 20_000), strict=True)
            ]
        ),
    )
    (model := fits[1][1]).save(path)
    model.train(steps=500)
    report(
        "train",
        *(
            t
            for steps in (2000, 20_000)
            for t in (
                timed(lambda: model.train(steps=steps), 1)[0],
                _cli("train", path, "--steps", steps, "--out", CACHE / "all-out"),
            )
        ),
    )
    report(
        "simulate 10 and 100",
        *(
            t
            for n in (10, 100)
            for t in (
                timed(lambda: model.simulate(n), 1)[0],
                _cli("simulate", path, "--episodes", n, "--out", CACHE / "all-out.csv"),
            )
        ),
    )


if __name__ == "__main__":
    run([tabular, network, tabular_growth, network_growth, readers, simulator])
