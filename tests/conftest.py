import os
import sys
from pathlib import Path

import pytest
from hypothesis import settings

import ulterior
from ulterior import cli

settings.register_profile("quick", deadline=None, derandomize=True, max_examples=40, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def data():
    if "ULTERIOR_DATA" not in os.environ:
        pytest.skip("ULTERIOR_DATA does not name the folder of reference data")
    return Path(os.environ["ULTERIOR_DATA"]).resolve()


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run the command line in a scratch folder: (exit status, standard output, standard error)."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["ulterior", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            cli.main()
        return exit.value.code or 0, *capsys.readouterr()

    return run


@pytest.fixture(scope="session")
def grid():
    """A simulated world, its true weights, and episodes in it."""
    world, truth = ulterior.worlds.gridworld(6, features=3, discount=0.9), {"f0": 0.8, "f1": -0.5, "f2": 0.3}
    return world, truth, ulterior.plan(world, truth).simulate(200, steps=15, seed=0)


@pytest.fixture(scope="session")
def town():
    """A simulated network, its true weights, and trips on it."""
    network, truth = (
        ulterior.worlds.city(7),
        {"minutes": -2.5, "left_turn": -0.7, "u_turn": -3.0, "link_constant": -0.5},
    )
    return network, truth, ulterior.Routes(network, truth, by="link").simulate(600, seed=0)
