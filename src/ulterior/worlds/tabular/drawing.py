"""A reward over a tabular world's map."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from ...errors import InputError
from ...kernels.jit import Array
from ..drawing import aspect, colour_bar
from .process import Process

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.collections import Collection


def _means(groups: Array, values: Array, size: int) -> Array:
    counts = np.bincount(groups, minlength=size)
    return np.bincount(groups, values, size) / np.where(counts, counts, np.nan)


def draw(world: Process, ax: "Axes", reward: Array) -> None:
    """Each state shows its actions' mean or, where a track moves, the reward for staying there."""
    pairs = stays(world) if world.ground else np.arange(world.moves)
    draw_states(world, ax, _means(world.state_of[pairs], reward[pairs], len(world.states)), "reward")


def stays(world: Process) -> Array:
    """The pairs that stay in a cell, with no history."""
    return np.flatnonzero(world.action_of == world.state_of)


def draw_states(world: Process, ax: "Axes", values: Array, label: str) -> None:
    if world.positions is None:
        raise InputError("A map needs each state's x and y: feature columns with those names, or two binned columns.")
    names = list(world.coding.widths)[:2] if world.coordinates is None else ["x", "y"]
    draw_points(
        ax,
        world.positions[: len(values)],
        values,
        label,
        names,
        world.ground is not None and world.ground.is_geographic,
    )


def draw_points(
    ax: "Axes", points: Array, values: Array, label: str, names: Sequence[str], is_geographic: bool
) -> None:
    """As a grid where the points make one."""
    known = ~np.isnan(points).any(axis=1) & ~np.isnan(values)
    xs, column = np.unique(points[known, 0], return_inverse=True)
    ys, row = np.unique(points[known, 1], return_inverse=True)
    cells = len(xs) * len(ys)
    marks: Collection
    if cells <= max(2500, 10 * len(points)) and min(len(xs), len(ys)) > 1:
        grid = _means(row * len(xs) + column, values[known], cells).reshape(len(ys), -1)
        marks = ax.pcolormesh(xs, ys, grid, rasterized=True)
    else:
        x, y = points[known].T
        marks = ax.scatter(x, y, c=values[known], s=np.clip(2e4 / known.sum(), 1, 60), lw=0, rasterized=True)
    colour_bar(ax, marks, label)
    ax.locator_params(nbins=4)
    shape = (np.ptp(xs) + 1e-300) / (np.ptp(ys) + 1e-300)
    ax.set(xlabel=names[0], ylabel=names[1], aspect=aspect(ys, is_geographic) if 0.2 < shape < 5 else "auto")
