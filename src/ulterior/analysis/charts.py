"""The pictures of a fit. Maps are drawn by their worlds."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ..data.episodes import DemosLike
from ..data.files import FilePath, replacing, write_text
from ..data.formats import TableLike
from ..data.reader import Reader
from ..errors import InputError
from ..kernels.jit import Array
from ..results.fit import Fit
from ..worlds.base import BaseWorld, RewardLike
from ..worlds.drawing import BLUE, GREY, ORANGE
from ..worlds.measures import Cells
from . import evidence

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A label with dollar signs is still only text.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}


@contextmanager
def _drawing(ax: Axes | None) -> Iterator[Axes]:
    with matplotlib.rc_context(STYLE):
        ax = Figure(figsize=(5.4, 4), layout="constrained").subplots() if ax is None else ax
        yield ax
        # Ticks are made lazily, and must be made in this style.
        ax.get_xticklabels()
        ax.get_yticklabels()


def _figure(ax: Axes) -> Figure:
    return ax.figure.figure  # A subfigure's is the whole figure, and so is the whole figure's own.


def save(figure: Figure, path: FilePath) -> None:
    """Write a figure to a file.

    Args:
        figure: Any of Matplotlib's.
        path: Its ending says how: .png, .svg or .pdf.

    Examples:
        >>> ulterior.figures.save(ulterior.figures.weights(model), "weights.svg")
    """
    kind = Path(path).suffix.lower()[1:]
    if kind not in ("png", "svg", "pdf"):
        raise InputError(f"{path}: a picture's name must end in .png, .svg or .pdf.")
    with replacing(path) as file:
        figure.savefig(file, format=kind, dpi=160)


def _rows(ax: Axes, names: Sequence[str]) -> Array:
    rows = np.arange(len(names))
    ax.set_yticks(rows, [name[:40] for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    return rows


def weights(fit: Fit, *, ax: Axes | None = None) -> Figure:
    """The 25 largest weights with their intervals, each times its feature's standard deviation.

    Args:
        fit: Of a tabular world or a network.
        ax: Where to draw.

    Returns:
        The figure.

    Examples:
        >>> ulterior.figures.weights(model)
        <Figure ...>
    """
    table, reward = fit.intervals(), fit.model.reward
    scaled = table[["weight", "low", "high"]].to_numpy().T * np.tile(reward.scale[: len(reward.names)], len(fit.kinds))
    shown = np.sort(np.argsort(-np.abs(scaled[0]))[:25])
    weight, low, high = scaled[:, shown]
    with _drawing(ax) as ax:
        rows = _rows(ax, table["feature"].gather(shown).to_list())
        ax.axvline(0, color=GREY, lw=0.8)
        ax.hlines(rows, low, high, color=BLUE, lw=2)
        ax.plot(weight, rows, "o", color=BLUE, ms=4)
        ax.set_xlabel("reward for one standard\ndeviation of the feature")
    return _figure(ax)


def feature_counts(fit: Fit, *, ax: Axes | None = None) -> Figure:
    """The expert's feature totals beside the model's.

    Args:
        fit: Of a tabular world or a network.
        ax: Where to draw.

    Returns:
        The figure.

    Examples:
        >>> ulterior.figures.feature_counts(model)
        <Figure ...>
    """
    table, scale = fit.feature_counts.head(25), fit.features.scale[:25]
    with _drawing(ax) as ax:
        rows = _rows(ax, table["feature"].to_list())
        for name, colour, shift in (("expert", BLUE, -0.2), ("model", ORANGE, 0.2)):
            ax.barh(rows + shift, table[name].to_numpy() / scale, 0.38, color=colour, label=name)
        ax.set_xlabel("total an episode, in standard\ndeviations of the feature")
        ax.legend(frameon=False)
    return _figure(ax)


def _against(ax: Axes | None, predicted: Array, observed: Array, what: str, size: float, opacity: float) -> Figure:
    top = 1.05 * max(predicted.max(), observed.max())
    with _drawing(ax) as ax:
        ax.plot([0, top], [0, top], color=GREY, lw=0.8)
        ax.plot(predicted, observed, "o", color=BLUE, mew=0, ms=size, alpha=opacity)
        ax.set(xlabel=f"predicted {what}", ylabel=f"observed {what}", xlim=(0, top), ylim=(0, top))
    return _figure(ax)


def observed_against_predicted(fit: Fit, *, ax: Axes | None = None, cells: Cells | None = None) -> Figure:
    """How often each pair was chosen, or each link driven, against the model's expectation.

    Args:
        fit: By a likelihood.
        ax: Where to draw.
        cells: The counts, if they are at hand already.

    Returns:
        The figure.

    Examples:
        >>> ulterior.figures.observed_against_predicted(driving)
        <Figure ...>
    """
    cells = cells or evidence.cells(fit)
    counts = np.array([np.bincount(cells.move, column) for column in (cells.predicted, cells.observed)])
    # Points closer than a pixel are drawn once.
    _, shown = np.unique(np.array([1, 1000]) @ (400 * counts / counts.max()).round(), return_index=True)
    return _against(ax, counts[0, shown], counts[1, shown], cells.counted, size=4, opacity=0.5)


def calibration(fit: Fit, *, ax: Axes | None = None, cells: Cells | None = None) -> Figure:
    """Whether what is given a probability p happens a share p of the time.

    Args:
        fit: By a likelihood.
        ax: Where to draw.
        cells: The counts, if they are at hand already.

    Returns:
        The figure.

    Examples:
        >>> ulterior.figures.calibration(model)
        <Figure ...>
    """
    cells = cells or evidence.cells(fit)
    return _against(ax, *evidence.calibration(cells), cells.rated, size=6, opacity=1)


def rounds(fit: Fit, *, ax: Axes | None = None) -> Figure:
    """A method's progress: its bounds, held-out scores, or the discount's profile likelihood.

    Args:
        fit: One that has `rounds`.
        ax: Where to draw.

    Returns:
        The figure.

    Examples:
        >>> ulterior.figures.rounds(ulterior.fit(demos, world, method="max-margin"))
        <Figure ...>
    """
    if fit.rounds is None:
        raise InputError("This fit has no rounds to show.")
    across, *lines = (column for column in fit.rounds if column.name not in ("training", "parameters"))
    with _drawing(ax) as ax:
        for line, colour in zip(lines, (BLUE, ORANGE), strict=False):
            marker = "o" if len(line) == 1 else None
            ax.plot(across, line.to_numpy(), color=colour, marker=marker, label=line.name.replace("_", " "))
        ax.set_xlabel(across.name)
        if across.name == "penalty":
            ax.set_xscale("log")
            ax.set_xticks(across.to_list(), [f"{value:.2g}" for value in across])
            ax.minorticks_off()
        ax.legend(frameon=False)
    return _figure(ax)


def intentions(fit: Fit, demos: "DemosLike | None" = None, *, ax: Axes | None = None) -> Figure:
    """The first 60 episodes, one a row, with each of their first 1,000 decisions coloured by its intention.

    Args:
        fit: One with several `intentions`.
        demos: By default the fitted ones.
        ax: Where to draw.

    Returns:
        The figure. A decision is paler where its intention is less sure.

    Examples:
        >>> ulterior.figures.intentions(fickle)
        <Figure ...>
    """
    table, count = fit.intentions(demos), len(fit.kinds)
    table = table.with_columns(row=pl.col("episode").rle_id()).filter(pl.col("row") < 60, pl.col("step") < 1000)
    row, step, intention = table["row", "step", "intention"].to_numpy().T
    colours = matplotlib.colormaps["tab10"](np.arange(count))
    image = np.zeros((row.max() + 1, step.max() + 1, 4))
    image[row, step] = colours[intention - 1]
    image[row, step, 3] = table.select(pl.max_horizontal("^intention_.*$")).to_series().clip(0, 1)
    with _drawing(ax) as ax:
        ax.imshow(image, aspect="auto", interpolation="nearest")
        ax.set(xlabel="step", ylabel="episode, in the table's order")
        handles = [Patch(color=colour, label=str(k)) for k, colour in enumerate(colours, 1)]
        ax.legend(handles=handles, title="intention", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return _figure(ax)


def partial_dependence(fit: Fit, column: str, *, ax: Axes | None = None) -> Figure:
    """The mean reward as one column varies.

    Args:
        fit: Of a tabular world or a network.
        column: One of those in use.
        ax: Where to draw.

    Returns:
        The figure.

    Examples:
        >>> ulterior.figures.partial_dependence(model, "f0")
        <Figure ...>
    """
    value, reward = fit.partial_dependence(column)
    with _drawing(ax) as ax:
        if value.dtype == pl.String:
            ax.plot(reward, _rows(ax, value.to_list()), "o", color=BLUE)
            ax.set(xlabel="mean reward", title=column)
        else:
            ax.plot(value, reward, ".-", color=BLUE)
            ax.set(xlabel=column, ylabel="mean reward")
    return _figure(ax)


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
    with _drawing(ax) as ax:
        if isinstance(fit, Fit) and reward is None:
            fit.behaviour.draw(ax)
        elif isinstance(fit, BaseWorld) and reward is not None:
            fit.draw(ax, fit.as_reward(reward))
        else:
            raise InputError("Give a fit alone, or a world and a reward.")
    return _figure(ax)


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
    with _drawing(ax) as ax:
        fit.behaviour.draw_occupancy(ax)
    return _figure(ax)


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
    with _drawing(ax) as ax:
        network.draw_table(ax, Reader()(table, "map"), column)
    return _figure(ax)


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
