"""A reward over a tabular world's map."""

from typing import TYPE_CHECKING

import numpy as np

from ...errors import InputError
from ...kernels.jit import Array
from ..drawing import colour_bar
from .process import Process

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import Collection


def _means(groups: Array, values: Array, size: int) -> Array:
    counts = np.bincount(groups, minlength=size)
    return np.bincount(groups, values, size) / np.where(counts, counts, np.nan)


def draw(world: Process, ax: "Axes", reward: Array) -> None:
    """Each state shows its actions' mean: as a grid where the states make one, and otherwise as points."""
    positions = world.positions
    if positions is None:
        raise InputError("A map needs each state's x and y: feature columns with those names, or two binned columns.")
    points = positions[world.state_of]
    known = ~np.isnan(points).any(axis=1)
    xs, column = np.unique(points[known, 0], return_inverse=True)
    ys, row = np.unique(points[known, 1], return_inverse=True)
    cells = len(xs) * len(ys)
    marks: Collection
    if cells <= max(2500, 10 * len(positions)) and min(len(xs), len(ys)) > 1:
        grid = _means(row * len(xs) + column, reward[known], cells).reshape(len(ys), -1)
        marks = ax.pcolormesh(xs, ys, grid, rasterized=True)
    else:
        states = np.unique(world.state_of[known])
        means = _means(world.state_of, reward, len(positions))[states]
        x, y = positions[states].T
        marks = ax.scatter(x, y, c=means, s=np.clip(2e4 / len(states), 1, 60), lw=0, rasterized=True)
    colour_bar(ax, marks, "reward")
    ax.locator_params(nbins=4)
    across, up = list(world.coding.widths)[:2] if world.coordinates is None else ["x", "y"]
    shape = (np.ptp(xs) + 1e-300) / (np.ptp(ys) + 1e-300)
    ax.set(xlabel=across, ylabel=up, aspect="equal" if 0.2 < shape < 5 else "auto")
