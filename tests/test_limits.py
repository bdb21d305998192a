"""Jobs that would not fit in memory are refused before their work starts. All the data are simulated."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest

import ulterior
from ulterior import InputError, fit
from ulterior.worlds.network.congestion import settle


@pytest.fixture(autouse=True)
def small_machine(monkeypatch):
    monkeypatch.setattr(ulterior.machine, "memory_limit", lambda: 2e8)


def walks(side, episodes, steps, features=2):
    """Aimless episodes and their world."""
    world = ulterior.worlds.gridworld(side, features=features, discount=0.5)
    return ulterior.plan(world, {"f0": 0}).simulate(episodes, steps=steps, seed=0), world


def never(message):
    raise AssertionError(f"The fit began: {message}")


@pytest.mark.parametrize(
    ("size", "options", "message"),
    [
        ((60, 20, 2), {"kinds": 20}, "20 kinds, for 14,400 moves.*fewer `kinds`"),
        ((3, 5000, 1), {"kinds": [1, 20]}, "20 kinds.*5,000 decisions"),
        ((3, 100, 2000), {"intentions": 10}, "10 intentions.*200,000 decisions.*fewer `intentions`"),
        ((3, 3000, 1, 3), {"random": "f0,f1,f2"}, "256 sets of weights.*fewer of them `random`"),
        ((40, 5, 5), {"posterior": 100, "reward": "tabular", "per": "state"}, "posterior of 1,602 parameters"),
    ],
)
def test_populations_and_posteriors(size, options, message):
    with pytest.raises(InputError, match=message):
        fit(*walks(*size), **options, progress=never)


def test_many_comparisons_of_many_features():
    better = np.arange(30_000) % 10
    with pytest.raises(InputError, match="100 weights from 30,000 comparisons"):
        fit(*walks(12, 20, 2, features=100), preferences={"better": better, "worse": better + 10}, progress=never)


def test_an_interpolation_over_many_episodes():
    demos, world = walks(3, 400_000, 1)
    demos = demos.with_columns(age=pl.col("episode") ** 0.5, income=pl.col("episode") ** 0.3)
    with pytest.raises(InputError, match=r"400,000 episodes between 4 rewards.*Round the attributes"):
        fit(demos, world, use="f0*age,f1*income", progress=never)


def test_laws_with_many_outcomes():
    demos = {"episode": [0], "a": [0], "b": [0], "c": [0], "action": ["go"]}
    laws = dict.fromkeys("abc", lambda state, action: dict.fromkeys(range(200), 1 / 200))
    with pytest.raises(InputError, match="8,000,000 outcomes that the laws give"):
        fit(demos, next=laws, columns={"state": "a,b,c"}, discount=0.9, use="action")


def test_many_choices_from_a_long_menu():
    menu = {"action": np.arange(1000), "price": np.linspace(0, 1, 1000)}
    with pytest.raises(InputError, match=r"3,000 choices among 1,000 actions.*long format"):
        fit({"action": np.arange(3000) % 1000}, features=menu, discount=0)


def test_a_continuous_log_with_many_actions():
    rng = np.random.default_rng(0)
    log = {"episode": np.arange(4000) // 50, "wear": rng.normal(size=4000), "action": rng.integers(30, size=4000)}
    with pytest.raises(InputError, match=r"60 features of 120,000 moves.*fewer in `use`"):
        fit(log, continuous="wear", discount=0.5, progress=never)


def test_an_equilibrium_on_many_links():
    with pytest.raises(InputError, match="equilibrium on 200,000 links"):
        settle(never, np.zeros(200_000))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a limit on addresses")
def test_what_is_allowed_under_a_limit_on_addresses_can_be_had():
    code = """
import mmap, resource, numpy, psutil, ulterior.machine
reserved = mmap.mmap(-1, 2 * 10**9)
most = psutil.Process().memory_info().vms + 4 * 10**8
resource.setrlimit(resource.RLIMIT_AS, (most, most))
print(numpy.empty(ulterior.machine.memory_limit() // 2, "uint8").size)
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0 and int(done.stdout) > 10**8
