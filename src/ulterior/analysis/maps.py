"""Maps of a fit, which its world draws, and the same for a GIS."""

import json

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..data.files import FilePath, write_text
from ..data.formats import TableLike
from ..data.reader import Reader
from ..errors import InputError
from ..results.fit import Fit
from ..worlds.base import BaseWorld, RewardLike
from ..worlds.measures import Cells
from . import evidence
from .canvas import drawing, figure_of


def reward_map(fit: Fit | BaseWorld, reward: RewardLike | None = None, *, ax: Axes | None = None) -> Figure:
    """A reward over its map. A state shows its actions' mean.

    Args:
        fit: A fit; or a world, with a reward.
        reward: Weights by name, or an array.
        ax: Where to draw.

    Returns:
        The figure.

    Examples:
        >>> ulterior.figures.reward_map(world, truth)
        <Figure ...>
    """
    with drawing(ax) as ax:
        if isinstance(fit, Fit) and reward is None:
            fit.behaviour.draw(ax)
        elif isinstance(fit, BaseWorld) and reward is not None:
            fit.draw(ax, fit.as_reward(reward))
        else:
            raise InputError("Give a fit alone, or a world and a reward.")
    return figure_of(ax)


def occupancy_map(fit: Fit, *, ax: Axes | None = None) -> Figure:
    """Predicted use: `fit.occupancy()` over its map.

    Args:
        fit: Of a tabular world whose states have an x and a y.
        ax: Where to draw.

    Returns:
        The figure.

    Examples:
        >>> ulterior.figures.occupancy_map(model)
        <Figure ...>
    """
    with drawing(ax) as ax:
        fit.behaviour.draw_occupancy(ax)
    return figure_of(ax)


def network_map(network: BaseWorld, table: TableLike, column: str | None = None, *, ax: Axes | None = None) -> Figure:
    """A table by link, such as flows or rewards, or a table of routes, over a network.

    Args:
        network: One with coordinates.
        table: With a column `link`, or `via` for routes between nodes.
        column: What to colour by; by default the last.
        ax: Where to draw.

    Returns:
        The figure.

    Examples:
        >>> ulterior.figures.network_map(network, driving.flows())
        <Figure ...>
    """
    with drawing(ax) as ax:
        network.draw_table(ax, Reader()(table, "map"), column)
    return figure_of(ax)


def error_map(fit: Fit, *, ax: Axes | None = None, cells: Cells | None = None) -> Figure:
    """How many more trips used each link than the model predicts.

    Args:
        fit: By a likelihood, on a network with coordinates.
        ax: Where to draw.
        cells: The counts, if they are at hand already.

    Returns:
        The figure.

    Examples:
        >>> ulterior.figures.error_map(driving)
        <Figure ...>
    """
    errors = evidence.link_errors(fit, cells or evidence.cells(fit))
    sizes = errors[:, -1].abs()
    visible = errors.filter(sizes >= sizes.to_numpy().max() / 100)  # The others would be as grey as the streets.
    return network_map(fit.world.plain, visible, ax=ax)


def link_rewards(fit: Fit) -> pl.DataFrame:
    """The reward for entering each link with no turn made.

    Args:
        fit: Of a network whose links have nodes.

    Returns:
        Link and reward, and the same for a unit of `length` if there is one.

    Examples:
        >>> ulterior.figures.link_rewards(driving).columns
        ['link', 'reward', 'reward_per_length']
    """
    return fit.behaviour.link_rewards()


def write_geojson(network: BaseWorld, table: TableLike, path: FilePath) -> None:
    """Write one line for each row of a table, with the row as its properties.

    Args:
        network: One with coordinates, which are written as they are.
        table: As for `network_map`.
        path: The file.

    Examples:
        >>> ulterior.figures.write_geojson(network, driving.flows(), "flows.geojson")
    """
    write_text(json.dumps(network.geojson(Reader()(table, "map"))), path)
