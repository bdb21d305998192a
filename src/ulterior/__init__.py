"""Inverse reinforcement learning: from logs of what was done, the reward that explains it.

The examples in all the other docstrings go on from these, which are simulated.

Examples:
    >>> import warnings
    >>> import numpy as np
    >>> import polars as pl
    >>> import ulterior

    A tabular world, some episodes in it, and their fit:

    >>> world = ulterior.worlds.gridworld(6, features=3, discount=0.9)
    >>> truth = {"f0": 0.8, "f1": -0.5, "f2": 0.3}
    >>> demos = ulterior.plan(world, truth).simulate(200, steps=15, seed=0)
    >>> model = ulterior.fit(demos, world)

    Two kinds of demonstrator:

    >>> others = ulterior.plan(world, {"f0": -1}).simulate(80, steps=15, seed=1)
    >>> mixture = ulterior.fit(pl.concat([demos, others.with_columns(pl.col("episode") + 200)]), world, kinds=2)

    A weight that varies between people, and an agent who switches between two intentions:

    >>> both = pl.concat([demos, others.with_columns(pl.col("episode") + 200)])
    >>> varied = ulterior.fit(both, world, random="f0")
    >>> fickle = ulterior.fit(both, world, intentions=2)

    A posterior, from three episodes:

    >>> bayesian = ulterior.fit(demos.head(45), world, posterior=400)

    A network:

    >>> network = ulterior.worlds.city(7)
    >>> tastes = {"minutes": -2.5, "left_turn": -0.7, "u_turn": -3.0, "link_constant": -0.5}
    >>> trips = ulterior.Routes(network, tastes, by="link").simulate(600, seed=0)
    >>> driving = ulterior.fit(trips, network, use=list(tastes))

    A simulator, with the extra `gym`. The pole is held upright:

    >>> upright = [(np.zeros((51, 4)), np.arange(50) % 2)] * 2
    >>> with warnings.catch_warnings(action="ignore"):  # So short a run does not converge.
    ...     balancer = ulterior.fit(upright, env="CartPole-v1", steps=300)
"""

import importlib
from typing import TYPE_CHECKING

from .errors import FitError, FitWarning, InputError

if TYPE_CHECKING:
    from . import figures, worlds
    from .analysis.comparison import compare
    from .analysis.distance import reward_distance
    from .analysis.gradient import LogLikelihood
    from .analysis.paper import table
    from .analysis.report import report
    from .analysis.whatif import what_if
    from .fitting import fit, load
    from .results.fit import Fit
    from .results.rendering import export
    from .worlds.network.routes import Routes
    from .worlds.network.world import Network
    from .worlds.tabular.inference import infer
    from .worlds.tabular.planning import plan
    from .worlds.tabular.world import World

__version__ = "0.3.0"
__all__ = [
    "Fit", "FitError", "FitWarning", "InputError", "LogLikelihood", "Network", "Routes", "World", "compare",
    "export", "figures", "fit", "infer", "load", "plan", "report", "reward_distance", "table", "what_if",
    "worlds",
]  # fmt: skip

# Imported on first use, so that `ulterior --help` loads nothing heavy.
_HOMES = {
    "Fit": "results.fit",
    "LogLikelihood": "analysis.gradient",
    "Network": "worlds.network.world",
    "Routes": "worlds.network.routes",
    "World": "worlds.tabular.world",
    "compare": "analysis.comparison",
    "export": "results.rendering",
    "fit": "fitting",
    "infer": "worlds.tabular.inference",
    "load": "fitting",
    "plan": "worlds.tabular.planning",
    "report": "analysis.report",
    "reward_distance": "analysis.distance",
    "table": "analysis.paper",
    "what_if": "analysis.whatif",
}


def __getattr__(name: str) -> object:
    if name not in __all__:
        raise AttributeError(f"module 'ulterior' has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__
