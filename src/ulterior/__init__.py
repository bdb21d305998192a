"""Inverse reinforcement learning: from logs of what was done, the reward that explains it."""

import importlib
from typing import TYPE_CHECKING, Any

from .errors import FitError, FitWarning, InputError

if TYPE_CHECKING:
    from . import figures, worlds
    from .analysis.comparison import compare
    from .analysis.distance import reward_distance
    from .analysis.gradient import LogLikelihood
    from .analysis.report import report
    from .analysis.whatif import what_if
    from .fitting import fit, load
    from .network.network import Network
    from .network.routes import Routes
    from .results.fit import Fit
    from .results.summary import export
    from .tabular.inference import infer
    from .tabular.planning import plan
    from .tabular.world import World

__version__ = "0.2.0"
__all__ = [
    "Fit", "FitError", "FitWarning", "InputError", "LogLikelihood", "Network", "Routes", "World", "compare",
    "export", "figures", "fit", "infer", "load", "plan", "report", "reward_distance", "what_if", "worlds",
]  # fmt: skip

# Imported on first use, so that `ulterior --help` loads nothing heavy.
_HOMES = {
    "Fit": "results.fit",
    "LogLikelihood": "analysis.gradient",
    "Network": "network.network",
    "Routes": "network.routes",
    "World": "tabular.world",
    "compare": "analysis.comparison",
    "export": "results.summary",
    "fit": "fitting",
    "infer": "tabular.inference",
    "load": "fitting",
    "plan": "tabular.planning",
    "report": "analysis.report",
    "reward_distance": "analysis.distance",
    "what_if": "analysis.whatif",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'ulterior' has no attribute {name!r}")
    module = importlib.import_module(f"{__name__}.{_HOMES.get(name, name)}")
    return getattr(module, name) if name in _HOMES else module


def __dir__() -> list[str]:
    return __all__
