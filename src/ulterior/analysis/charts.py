"""The charts of a fit."""

from collections.abc import Sequence

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ..data.episodes import DemosLike
from ..errors import InputError
from ..kernels.jit import Array
from ..results.fit import Fit
from ..worlds.drawing import BLUE, GREY, ORANGE
from ..worlds.measures import Cells
from . import evidence
from .canvas import drawing, figure_of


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
    with drawing(ax) as ax:
        rows = _rows(ax, table["feature"].gather(shown).to_list())
        ax.axvline(0, color=GREY, lw=0.8)
        ax.hlines(rows, low, high, color=BLUE, lw=2)
        ax.plot(weight, rows, "o", color=BLUE, ms=4)
        ax.set_xlabel("reward for one standard\ndeviation of the feature")
    return figure_of(ax)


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
    with drawing(ax) as ax:
        rows = _rows(ax, table["feature"].to_list())
        for name, colour, shift in (("expert", BLUE, -0.2), ("model", ORANGE, 0.2)):
            ax.barh(rows + shift, table[name].to_numpy() / scale, 0.38, color=colour, label=name)
        ax.set_xlabel("total an episode, in standard\ndeviations of the feature")
        ax.legend(frameon=False)
    return figure_of(ax)


def _against(ax: Axes | None, predicted: Array, observed: Array, what: str, size: float, opacity: float) -> Figure:
    top = 1.05 * max(predicted.max(), observed.max())
    with drawing(ax) as ax:
        ax.plot([0, top], [0, top], color=GREY, lw=0.8)
        ax.plot(predicted, observed, "o", color=BLUE, mew=0, ms=size, alpha=opacity)
        ax.set(xlabel=f"predicted {what}", ylabel=f"observed {what}", xlim=(0, top), ylim=(0, top))
    return figure_of(ax)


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
    with drawing(ax) as ax:
        for line, colour in zip(lines, (BLUE, ORANGE), strict=False):
            marker = "o" if len(line) == 1 else None
            ax.plot(across, line.to_numpy(), color=colour, marker=marker, label=line.name.replace("_", " "))
        ax.set_xlabel(across.name)
        if across.name == "penalty":
            ax.set_xscale("log")
            ax.set_xticks(across.to_list(), [f"{value:.2g}" for value in across])
            ax.minorticks_off()
        ax.legend(frameon=False)
    return figure_of(ax)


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
    with drawing(ax) as ax:
        ax.imshow(image, aspect="auto", interpolation="nearest")
        ax.set(xlabel="step", ylabel="episode, in the table's order")
        handles = [Patch(color=colour, label=str(k)) for k, colour in enumerate(colours, 1)]
        ax.legend(handles=handles, title="intention", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure_of(ax)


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
    with drawing(ax) as ax:
        if value.dtype == pl.String:
            ax.plot(reward, _rows(ax, value.to_list()), "o", color=BLUE)
            ax.set(xlabel="mean reward", title=column)
        else:
            ax.plot(value, reward, ".-", color=BLUE)
            ax.set(xlabel=column, ylabel="mean reward")
    return figure_of(ax)
