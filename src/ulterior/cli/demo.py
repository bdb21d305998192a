"""`ulterior demo`: two simulated problems whose true rewards are known."""

import shlex
import subprocess
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import matplotlib
import polars as pl
from matplotlib.figure import Figure

from .. import figures
from ..analysis.canvas import STYLE
from ..data.files import as_csv, write_table
from ..errors import InputError
from ..fitting import fit
from ..kernels.jit import cores
from ..results.fit import Fit
from ..results.summary import Summary
from ..worlds.network.generators import city_tables
from ..worlds.network.routes import Routes
from ..worlds.network.world import Network
from ..worlds.tabular.generators import gridworld
from ..worlds.tabular.planning import plan
from ..worlds.tabular.world import World
from .common import working
from .output import print_summary

GRID = {"food": 1.0, "shade": 0.3, "noise": -0.6}
CITY = {"minutes": -2.5, "left_turn": -0.7, "u_turn": -4.0, "link_constant": -0.5}


def _write(folder: Path, named: dict[str, pl.DataFrame]) -> None:
    tables = {folder / f"{name}.csv": table for name, table in named.items()}
    for path, table in tables.items():
        if path.exists() and (path.is_dir() or path.read_bytes() != as_csv(table).write_csv().encode()):
            raise InputError(f"{path} exists and is not the demo's own. Give another folder: ulterior demo FOLDER.")
    for path, table in tables.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"{path.parent} cannot be made: {error.strerror}.") from None
        write_table(table, path)


def _summary(title: str, result: Fit, truth: dict[str, float], demos: Path, options: dict[str, Any]) -> None:
    table = result.intervals().rename({"weight": "recovered"}).with_columns(true=pl.Series(list(truth.values())))
    shown = table[["feature", "true", "recovered", "low", "high"]].with_columns(pl.col(pl.Float64).round(3))
    print_summary(
        Summary(title, result.summary().verdict, result.converged, tables=(("Weights, with 95% intervals", shown),))
    )
    flags = [part for name, value in options.items() for part in (f"--{name}", str(value))]
    print("\nTo repeat it:\n  " + shlex.join(["ulterior", "fit", str(demos), *flags]), end="\n\n")


def _grid() -> tuple[World, dict[str, pl.DataFrame]]:
    world = gridworld(20, features=3, discount=0.9)
    terrain = world.feature_table().drop("action").unique("state", maintain_order=True)
    terrain = terrain.rename(dict(zip(terrain.columns[1:], GRID, strict=True))).with_columns(pl.col(*GRID).round(3))
    world = world.with_features(terrain)
    episodes = plan(world, GRID).simulate(500, steps=20, seed=0)[["episode", "state", "action"]]
    return world, {"demos": episodes, "transitions": world.transition_table(), "features": terrain}


def _city() -> tuple[Network, dict[str, pl.DataFrame]]:
    links, nodes = city_tables(16)
    network = Network.from_tables(links, nodes=nodes)
    return network, {"trips": Routes(network, CITY, by="link").simulate(1000, seed=0), "links": links, "nodes": nodes}


def rehearse() -> None:
    """Fit the city, only to leave its compiled code on disk."""
    network, tables = _city()
    fit(tables["trips"], network, use=list(CITY))


def _rehearsal() -> AbstractContextManager[object]:
    """Numba compiles on one core, so another process gets the city ready meanwhile. Leaving this waits for it."""
    if cores() == 1:
        return nullcontext()
    line = [sys.executable, "-P", "-c", f"from {__name__} import rehearse; rehearse()"]
    return subprocess.Popen(line, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def run(folder: Path) -> None:
    grid: dict[str, Any] = {name: folder / f"{name}.csv" for name in ("transitions", "features")}
    city: dict[str, Any] = {name: folder / "city" / f"{name}.csv" for name in ("links", "nodes")}
    demos, trips, picture = folder / "demos.csv", folder / "city" / "trips.csv", folder / "rewards.png"
    if picture.exists() and not demos.exists():
        raise InputError(f"{picture} exists and is not the demo's own. Give another folder: ulterior demo FOLDER.")
    with working() as progress:
        progress("simulating; the first run also compiles the planners")
        with _rehearsal():
            world, tables = _grid()
            _write(folder, tables)
            grid["discount"] = world.discount
            foraging = fit(demos, **grid, progress=progress)
        network, tables = _city()
        _write(folder / "city", tables)
        city["use"] = ",".join(CITY)
        driving = fit(trips, **city, progress=progress)
    with matplotlib.rc_context(STYLE):
        figure = Figure(figsize=(9, 7.5), layout="constrained")
        panels = (world, GRID), (world, foraging.weights), (network, CITY), (network, driving.weights)
        for ax, panel, title in zip(
            figure.subplots(2, 2).flat, panels, ["True reward (simulated)", "Recovered reward"] * 2, strict=True
        ):
            figures.reward_map(*panel, ax=ax)
            ax.set_title(title)
    figures.save(figure, picture)
    _summary("Simulated foraging on a slippery 20 × 20 grid: 500 episodes", foraging, GRID, demos, grid)
    _summary("Simulated driving in a small city: 1,000 trips", driving, CITY, trips, city)
    print(f"Both rewards, true and recovered, are drawn in {picture}")
