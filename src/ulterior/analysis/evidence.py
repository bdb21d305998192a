"""Observed against predicted behaviour, from what a model keeps of its demonstrations."""

from typing import NamedTuple

import numpy as np

from ..errors import InputError
from ..kernels.jit import Array
from ..network.network import Network
from ..results.fit import Fit


class Cells(NamedTuple):
    """Choices on offer: how often each was, how often it was taken, and how often the model expects that."""

    move: Array
    offered: Array
    observed: Array
    predicted: Array


def cells(fit: Fit) -> Cells:
    """In a tabular world, the pairs of the visited states. On a network, each link against all the trips."""
    tally, world = fit.record.tally, fit.world
    if tally is None:
        raise InputError("Only a likelihood fit, in its own world, predicts how often each move is made.")
    if isinstance(world, Network):
        routes = fit.routes()
        predicted = np.bincount(world.link_of, routes.assign(*routes.demand())[1], len(world.links))
        observed = np.bincount(world.link_of[tally.move], tally.times, len(world.links))
        return Cells(np.arange(len(observed)), np.full(len(observed), fit.record.episodes), observed, predicted)
    plan, parts = fit.plan().planner, []
    layers, starts = np.unique(tally.layer, return_index=True)
    for layer, own in zip(layers, np.split(np.arange(len(tally.move)), starts[1:]), strict=True):
        plan.enter(layer)
        observed = np.bincount(tally.move[own], tally.times[own], world.moves)
        moves = np.flatnonzero(offered := np.bincount(world.state_of, observed)[world.state_of])
        parts.append((moves, offered[moves], observed[moves], offered[moves] * plan.policy[moves]))
    return Cells(*map(np.concatenate, zip(*parts, strict=True)))


def calibration(found: Cells) -> tuple[Array, Array]:
    """Predicted and observed rates, in up to twelve groups of like prediction and equal expected count."""
    order = np.argsort(found.predicted / found.offered)
    mass = np.cumsum((found.predicted + found.observed)[order] / 2)
    group = np.unique(np.minimum(12 * mass / mass[-1], 11).astype(int), return_inverse=True)[1]
    offered, observed, predicted = (np.bincount(group, column[order]) for column in found[1:])
    return predicted / offered, observed / offered
