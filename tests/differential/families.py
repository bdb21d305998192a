"""The families of studies: each a world under a model or a method."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import ulterior

from . import choices, extremes, likelihoods, logs, margins, networks, panels, places, tables, tracks
from .contests import CONTESTS
from .drawing import Draw
from .studies import MODELS, draw_study

_PAIRS = (
    "kinds+discount",
    "kinds+tabular",
    "intentions+tabular",
    "preferences+tabular",
    "preferences+posterior",
    "posterior+tabular",
)
# Each world, with the models that it is drawn under.
_WORLDS = {
    "tables": (tables, (*MODELS, *_PAIRS)),
    "panel": (panels, MODELS),
    "track": (tracks, ("plain", "discount", "kinds", "random", "intentions", "preferences", "posterior")),
    "places": (places, ("plain", "kinds")),
    "logs": (logs, ("plain", "preferences")),
    "choices": (choices, ("plain", "kinds", "random", "posterior")),
    "network": (networks, ("plain", "kinds", "random", "preferences", "posterior", "tabular", "neural")),
}


def _by_likelihood(world, model, draw, folder):
    draw.trait(world)
    return likelihoods.check(draw_study(draw, _WORLDS[world][0].draw_world, model, folder))


def _on_a_cluster(draw, folder):
    from distributed import Client

    draw.trait("cluster")
    local = {"host": "127.0.0.1", "protocol": "tcp", "processes": False, "dashboard_address": None}
    with Client(n_workers=2, threads_per_worker=1, **local) as draw.options["client"]:
        return _by_likelihood("network", "plain", draw, folder)


FAMILIES = {
    "extremes": lambda draw, folder: extremes.check(draw.rng),
    "network-cluster": _on_a_cluster,
    **{f"{world}-{method}": partial(margins.check, world, method) for world in CONTESTS for method in margins.METHODS},
    **{
        f"{world}-{model}": partial(_by_likelihood, world, model)
        for world, (_, models) in _WORLDS.items()
        for model in models
    },
}


def new_draw(family, seed):
    return Draw(np.random.default_rng([seed, *family.encode()]))


def check(family, draw):
    """Raise an AssertionError, or say how the draw ended. Its tags then say what it drew."""
    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(action="ignore", category=ulterior.FitWarning),
    ):
        return FAMILIES[family](draw, Path(folder))
