"""Observed against predicted behaviour, from what a model keeps of its demonstrations."""

import numpy as np

from ..errors import InputError
from ..kernels.jit import Array
from ..results.fit import Fit
from ..worlds.measures import Cells


def cells(fit: Fit) -> Cells:
    if fit.record.tally is None:
        raise InputError("Only a likelihood fit, in its own world, predicts how often each move is made.")
    fit.require_alike("counts")
    return fit.behaviour.cells()


def calibration(found: Cells) -> tuple[Array, Array]:
    """Predicted and observed rates, in up to twelve groups of like prediction and equal expected count."""
    order = np.argsort(found.predicted / found.offered)
    mass = np.cumsum((found.predicted + found.observed)[order] / 2)
    _, group = np.unique(np.minimum(12 * mass / mass[-1], 11).astype(int), return_inverse=True)
    offered, observed, predicted = (
        np.bincount(group, column[order]) for column in (found.offered, found.observed, found.predicted)
    )
    return predicted / offered, observed / offered
