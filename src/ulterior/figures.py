"""Every picture that ulterior draws. Each function draws on `ax`, or on a new figure, and returns the figure."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import polars as pl
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from .analysis import evidence
from .analysis.maps import link_rewards, segments, write_geojson
from .data.files import FilePath, replacing
from .errors import InputError
from .network.network import Network
from .reading import as_reward
from .results.fit import Fit

__all__ = [
    "calibration", "feature_counts", "link_rewards", "network_map", "observed_against_predicted",
    "partial_dependence", "reward_map", "rounds", "save", "weights", "write_geojson",
]  # fmt: skip

BLUE, ORANGE, GREY = "#1f5fa8", "#d9701a", "#8a94a0"
STYLE: Any = {
    "text.parse_math": False,  # A label with dollar signs is still only text.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}


def _drawing(draw: Callable[..., None]) -> Callable[..., Figure]:
    @wraps(draw)
    def wrapper(*arguments: Any, ax: Any = None, **options: Any) -> Figure:
        with matplotlib.rc_context(STYLE):
            axes: Any = Figure(figsize=(5.4, 4), layout="constrained").subplots() if ax is None else ax
            draw(*arguments, ax=axes, **options)
            (axes.get_xticklabels(), axes.get_yticklabels())  # Ticks are made lazily, and must be made in this style.
        return axes.get_figure(root=True)

    return wrapper


def save(figure: Figure, path: FilePath) -> None:
    """Write a figure as PNG, SVG or PDF, by the name's ending."""
    if (kind := Path(path).suffix.lower()[1:]) not in ("png", "svg", "pdf"):
        raise InputError(f"{path}: a picture's name must end in .png, .svg or .pdf.")
    with replacing(path) as file:
        figure.savefig(file, format=kind, dpi=160)


def _rows(ax: Any, names: Any) -> Any:
    ax.set_yticks(rows := np.arange(len(names)), [name[:40] for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    return rows


@_drawing
def weights(fit: Fit, *, ax: Any = None) -> None:
    """The 25 largest weights with their intervals, each times its feature's standard deviation."""
    table, scale = fit.intervals(), fit.features.scale
    shown = np.sort(np.argsort(-np.abs(fit.estimate.weights * scale))[:25])
    weight, low, high = table[["weight", "low", "high"]].to_numpy().T[:, shown] * scale[shown]
    ax.axvline(0, color=GREY, lw=0.8)
    ax.hlines(rows := _rows(ax, table["feature"].gather(shown)), low, high, color=BLUE, lw=2)
    ax.plot(weight, rows, "o", color=BLUE, ms=4)
    ax.set_xlabel("reward for one standard deviation of the feature")


@_drawing
def feature_counts(fit: Fit, *, ax: Any = None) -> None:
    """The expert's feature totals beside the model's."""
    table, scale = fit.feature_counts.head(25), fit.features.scale[:25]
    rows = _rows(ax, table["feature"])
    for name, colour, shift in (("expert", BLUE, -0.2), ("model", ORANGE, 0.2)):
        ax.barh(rows + shift, table[name].to_numpy() / scale, 0.38, color=colour, label=name)
    ax.set_xlabel("total an episode, in standard deviations of the feature")
    ax.legend(frameon=False)


def _against(ax: Any, predicted: Any, observed: Any, what: str, **marks: Any) -> None:
    top = 1.05 * max(predicted.max(), observed.max())
    ax.plot([0, top], [0, top], color=GREY, lw=0.8)
    ax.plot(predicted, observed, "o", color=BLUE, mew=0, **marks)
    ax.set(xlabel=f"predicted {what}", ylabel=f"observed {what}", xlim=(0, top), ylim=(0, top))


@_drawing
def observed_against_predicted(fit: Fit, *, ax: Any = None, cells: evidence.Cells | None = None) -> None:
    """How often each pair was chosen, or each link driven, against the model's expectation."""
    cells = cells or evidence.cells(fit)
    counts = np.array([np.bincount(cells.move, column) for column in (cells.predicted, cells.observed)])
    # Points closer than a pixel are drawn once.
    _, shown = np.unique(np.array([1, 1000]) @ (400 * counts / counts.max()).round(), return_index=True)
    what = "trips on a link" if isinstance(fit.world, Network) else "choices of a state and action"
    _against(ax, counts[0, shown], counts[1, shown], what, ms=4, alpha=0.5)


@_drawing
def calibration(fit: Fit, *, ax: Any = None, cells: evidence.Cells | None = None) -> None:
    """Whether what is given a probability p happens a share p of the time."""
    what = "share of trips using a link" if isinstance(fit.world, Network) else "probability of an action"
    _against(ax, *evidence.calibration(cells or evidence.cells(fit)), what, ms=6)


@_drawing
def rounds(fit: Any, *, ax: Any = None) -> None:
    """A method's progress: its bounds, held-out scores, or the discount's profile likelihood."""
    if fit.rounds is None:
        raise InputError("This fit has no rounds to show.")
    across, *lines = (column for column in fit.rounds if column.name not in ("training", "parameters"))
    for line, colour in zip(lines, (BLUE, ORANGE), strict=False):
        ax.plot(across, line.to_numpy(), color=colour, label=line.name.replace("_", " "))
    ax.set(xlabel=across.name, xscale="log" if across.name == "penalty" else "linear")
    if across.name == "penalty":
        ax.set_xticks(across.to_list(), [f"{value:.2g}" for value in across])
        ax.minorticks_off()
    ax.legend(frameon=False)


@_drawing
def partial_dependence(fit: Fit, column: str, *, ax: Any = None) -> None:
    """The mean reward as one column varies."""
    value, reward = fit.partial_dependence(column)
    if value.dtype == pl.String:
        ax.plot(reward, _rows(ax, value), "o", color=BLUE)
        ax.set(xlabel="mean reward", title=column)
    else:
        ax.plot(value, reward, ".-", color=BLUE)
        ax.set(xlabel=column, ylabel="mean reward")


def _colour_bar(ax: Any, marks: Any, label: str) -> None:
    ax.figure.colorbar(marks, ax=ax, label=label, shrink=0.75).outline.set_visible(False)


@_drawing
def network_map(network: Network, table: Any, column: str | None = None, *, ax: Any = None) -> None:
    """A table by link, such as flows or rewards, coloured by `column` (its last); or a table of routes."""
    frame, lines = segments(network, table)
    streets = segments(network, {"link": network.links})[1]
    thin = float(np.clip(25 / np.sqrt(len(streets)), 0.1, 1.2))
    ax.plot(*np.insert(streets, 2, np.nan, axis=1).reshape(-1, 2).T, color="#d5dae0", lw=thin, zorder=0)
    if "trip" in frame.columns and column is None:
        ax.add_collection(
            LineCollection(list(lines), color=BLUE, lw=2.2, alpha=max(0.04, 1 / frame["trip"].n_unique() ** 0.7))
        )
    else:
        values = frame[column := column or frame.columns[-1]].cast(pl.Float64).to_numpy()
        low, high = np.nanquantile(values, [0.02, 0.98])
        signed, size = column == "change", np.abs(np.nan_to_num(values))
        widths = (
            thin * (0.4 + 3 * size / (size.max() or 1))
            if column in ("flow", "change")
            else np.full(len(size), 1.6 * thin)
        )
        order = np.argsort(widths)
        marks = LineCollection(
            list(lines[order]),
            array=values[order],
            lw=widths[order],
            cmap="coolwarm" if signed else "viridis",
            capstyle="round",
        )
        marks.set_clim((-size.max(), size.max()) if signed else (low, high))
        _colour_bar(ax, ax.add_collection(marks), column.replace("_", " "))
    ax.set_aspect(1 / np.cos(np.radians(np.nanmean(streets[..., 1]))) if network.geographic else 1)
    ax.set_axis_off()


@_drawing
def reward_map(fit: Any, reward: Any = None, *, ax: Any = None) -> None:
    """A fit's reward over its map; or give a world and any reward. A state shows its actions' mean."""
    world = fit if reward is not None else fit.world
    if isinstance(world, Network):
        by_link = (
            None if reward is None else {"link": world.links, "reward": as_reward(world, reward)[-len(world.links) :]}
        )
        network_map(world, by_link or link_rewards(fit), ax=ax)
        return
    if (places := world.places) is None:
        raise InputError("A map needs each state's x and y: feature columns with those names, or two binned columns.")
    points, values = places[world.state_of], fit.reward if reward is None else as_reward(world, reward)
    if reward is None and world.estimated == "moves":  # See `Fit.places`.
        values = values + np.log(world.dynamics.choices[world.state_of])
    known = ~np.isnan(points).any(axis=1)
    (xs, column), (ys, row) = (np.unique(axis, return_inverse=True) for axis in points[known].T)
    if len(xs) * len(ys) <= max(2500, 10 * len(places)) and min(len(xs), len(ys)) > 1:
        totals, counts = (
            np.bincount(row * len(xs) + column, part, len(xs) * len(ys)) for part in (values[known], None)
        )
        marks = ax.pcolormesh(xs, ys, (totals / np.where(counts, counts, np.nan)).reshape(len(ys), -1), rasterized=True)
    else:
        means = np.bincount(world.state_of, values) / np.maximum(np.bincount(world.state_of), 1)
        states = np.unique(world.state_of[known])
        marks = ax.scatter(
            *places[states].T, c=means[states], s=np.clip(2e4 / len(states), 1, 60), lw=0, rasterized=True
        )
    _colour_bar(ax, marks, "reward")
    ax.locator_params(nbins=4)
    x, y = [*world.coding.widths][:2] if world.coordinates is None else "xy"
    ax.set(xlabel=x, ylabel=y, aspect="equal" if 0.2 < (np.ptp(xs) + 1e-300) / (np.ptp(ys) + 1e-300) < 5 else "auto")
