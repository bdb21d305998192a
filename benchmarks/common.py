"""What the benchmarks share: timing, the reference data, simulated problems, and the peers' environments."""

import json
import os
import subprocess
import sys
import time
import venv
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import ulterior

HERE = Path(__file__).parent
CACHE = Path(os.environ.get("ULTERIOR_BENCHMARK_CACHE", HERE / ".cache"))
CACHE.mkdir(exist_ok=True)
PEERS = {
    "econirl": ["torch==2.13.0", "econirl==0.1.1"],
    "imitation": ["torch==2.13.0", "imitation==1.0.1", "setuptools<81"],
    "xlogit": ["xlogit==0.2.7", "pandas", "pyarrow"],
}


def data(name):
    if "ULTERIOR_DATA" not in os.environ:
        sys.exit("Set ULTERIOR_DATA to the folder of reference data; docs/benchmarks.md lists its sources.")
    return Path(os.environ["ULTERIOR_DATA"]) / name


def timed(function, repeats=3):
    """The least time of several calls, and the last result."""
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        times.append(time.perf_counter() - started)
    return min(times), result


# A child's peak memory starts at its parent's size, so a small process stands in between.
_MEASURE = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
used = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - started, used.ru_maxrss / 1e6, used.ru_utime + used.ru_stime)
"""


def process(*line, **environment):
    """A whole process's seconds, peak gigabytes and seconds of CPU. It keeps its bytecode, as an installed one does."""
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
    done = subprocess.run(
        [sys.executable, "-c", _MEASURE, *map(str, line)], stdout=subprocess.PIPE, check=True, env=environment
    )
    return tuple(map(float, done.stdout.split()))


def command(*arguments):
    """The seconds and the peak gigabytes of a whole `ulterior` process."""
    return process(sys.executable, "-m", "ulterior", *arguments)[:2]


def python_with(name, requirements):
    """The interpreter of a throwaway environment."""
    home = CACHE / name
    if not home.exists():
        venv.create(home, with_pip=True)
        subprocess.run([home / "bin/pip", "install", "-q", *requirements], check=True)
    return home / "bin/python"


def peer(name, *arguments, script=None):
    """Run peers/NAME_peer.py in the peer's own throwaway environment, and return what it printed last."""
    script = HERE / "peers" / f"{script or name}_peer.py"
    line = [python_with(name, PEERS[name]), script, *map(str, arguments)]
    done = subprocess.run(line, check=True, stdout=subprocess.PIPE, text=True)
    return json.loads(done.stdout.splitlines()[-1])


def report(*cells):
    print(
        "| "
        + " | ".join(
            f"{cell:,.3g}"
            if isinstance(cell, float) and cell < 1000
            else f"{cell:,.0f}"
            if isinstance(cell, float | int)
            else str(cell)
            for cell in cells
        )
        + " |",
        flush=True,
    )


def tabular_problem(side, kind="grid", seed=7, features=8, **timing):
    """A simulated world of side² states with 4 actions, its true weights, and 50,000 decisions."""
    rng, size, timing = np.random.default_rng(seed), side * side, timing or {"discount": 0.99}
    if kind == "grid":
        world = ulterior.worlds.gridworld(side, features=features, seed=seed, **timing)
    else:
        rows = (
            rng.dirichlet(np.ones(4), 4 * size).ravel(),
            rng.integers(size, size=16 * size),
            4 * np.arange(4 * size + 1),
        )
        world = ulterior.World.from_arrays(
            sp.csr_array(rows, (4 * size, size)), rng.normal(size=(size, features)), **timing
        )
    truth = {f"f{k}": weight for k, weight in enumerate(rng.normal(0, 0.3, features))}
    return (
        world,
        truth,
        ulterior.plan(world, truth).simulate(1000, steps=50, seed=seed)[["episode", "state", "action"]],
    )


def run(parts):
    """Run the parts named on the command line, or all of them."""
    by_name = {part.__name__: part for part in parts}
    for name in sys.argv[1:] or by_name:
        print(f"\n{name}: {by_name[name].__doc__}", flush=True)
        by_name[name]()
