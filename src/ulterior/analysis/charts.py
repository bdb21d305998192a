"""The charts of a fit."""

from collections.abc import Callable, Sequence
from typing import cast

import matplotlib
import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from ..data.episodes import DemosLike
from ..data.features import position
from ..errors import InputError, listing
from ..kernels.jit import Array
from ..results.fit import Fit
from ..worlds.drawing import BLUE, GREY, ORANGE
from ..worlds.measures import Cells
from . import evidence
from .canvas import drawing, figure_of

_MOST_ROWS = 25
_MEASURES = {"held_out": "held-out log-likelihood", "log_likelihood": "log-likelihood"}


def _height(rows: int) -> float:
    return 1.2 + 0.28 * rows


def _rows(ax: Axes, names: Sequence[str]) -> Array:
    rows = np.arange(len(names))
    ax.set_yticks(rows, [name if len(name) <= 40 else f"{name[:19]}…{name[-20:]}" for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    return rows


def _legend_above(ax: Axes) -> None:
    """There it hides nothing."""
    ax.legend(frameon=False, loc="lower left", bbox_to_anchor=(0, 1), ncols=3, columnspacing=1)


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
    shown = np.sort(np.argsort(-np.abs(scaled[0]))[:_MOST_ROWS])
    weight, low, high = scaled[:, shown]
    with drawing(ax, _height(len(shown))) as ax:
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
    table, scale = fit.feature_counts.head(_MOST_ROWS), fit.features.scale[:_MOST_ROWS]
    with drawing(ax, _height(len(table)) + 0.6) as ax:
        rows = _rows(ax, table["feature"].to_list())
        for name, colour, shift in (("expert", BLUE, -0.2), ("model", ORANGE, 0.2)):
            ax.barh(rows + shift, table[name].to_numpy() / scale, 0.38, color=colour, label=name)
        ax.set_xlabel("total an episode, in standard\ndeviations of the feature")
        _legend_above(ax)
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
    counts = evidence.by_move(cells)
    # Points closer than a pixel are drawn once.
    _, shown = np.unique(np.array([1, 1000]) @ (400 * counts / counts.max()).round(), return_index=True)
    observed, predicted = counts[:, shown]
    return _against(ax, predicted, observed, cells.counted, size=4, opacity=0.5)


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


def action_shares(fit: Fit, column: str, *, ax: Axes | None = None, cells: Cells | None = None) -> Figure:
    """Each action's share along a column of the state: observed as points, and predicted as a line.

    Of two actions only the rarer is shown, so that it fills the chart.

    Args:
        fit: By a likelihood, of a tabular world or of continuous logs, with up to eight actions.
        column: One that holds numbers.
        ax: Where to draw.
        cells: The counts, if they are at hand already.

    Returns:
        The figure.

    Examples:
        >>> ulterior.figures.action_shares(model, "state")
        <Figure ...>
    """
    choices = evidence.choices(fit, cells or evidence.cells(fit))
    if column not in choices.states:
        numbers = listing(choices.states.columns) or "none"
        raise InputError(f"The state has no column of numbers named {column!r}. It has {numbers}.")
    across, observed, predicted = choices.shares(column)
    shown = [int(observed.sum(axis=0).argmin())] if len(choices.actions) == 2 else range(len(choices.actions))
    with drawing(ax, 3.4) as ax:
        for action in shown:
            # A label that starts with an underscore would be left out of the legend.
            [line] = ax.plot(across, predicted[:, action], label=f" {str(choices.actions[action])[:20]}")
            ax.plot(across, observed[:, action], "o", color=line.get_color(), ms=4)
        ax.set(xlabel=column, ylabel="share of the decisions")
        _legend_above(ax)
    return figure_of(ax)


def _histograms(ax: Axes | None, samples: Sequence[Array], name: str, counted: str) -> Figure:
    edges = np.histogram_bin_edges(np.concatenate(samples), 20).tolist()
    with drawing(ax, 2.8) as ax:
        for sample in samples:
            ax.stairs(np.histogram(sample, edges)[0], edges, fill=len(samples) == 1)
        ax.set(xlabel=name, ylabel=counted)
    return figure_of(ax)


def draws(fit: Fit, name: str, *, ax: Axes | None = None) -> Figure:
    """A histogram of each chain's draws.

    Args:
        fit: One with a `posterior`.
        name: A weight or a parameter.
        ax: Where to draw.

    Returns:
        The figure.

    Examples:
        >>> ulterior.figures.draws(bayesian, "f0")
        <Figure ...>
    """
    named, posterior = fit.model.named, fit.estimate.uncertainty.posterior
    if posterior is None:
        raise InputError("Only a fit with `posterior` has draws.")
    return _histograms(ax, list(posterior[..., named.positions[position(name, named.names)]]), name, "draws")


def expected_weights(fit: Fit, name: str, *, ax: Axes | None = None) -> Figure:
    """A histogram of the weight to expect of each person, given their choices.

    Args:
        fit: One with `random` weights.
        name: One of those.
        ax: Where to draw.

    Returns:
        The figure.

    Examples:
        >>> ulterior.figures.expected_weights(varied, "f0")
        <Figure ...>
    """
    table = fit.expected_weights
    weights = table[:, position(name, table.columns)].to_numpy()
    return _histograms(ax, [weights], f"expected weight of {name}", "people" if "person" in table else "episodes")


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
            ax.set_xticks(across.to_list(), [f"{value:.3g}" for value in across])
            ax.minorticks_off()
        if len(lines) > 1:
            _legend_above(ax)
        else:
            ax.set_ylabel(_MEASURES.get(lines[0].name, lines[0].name.replace("_", " ")))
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
        ax.locator_params(integer=True)
        handles = [Patch(color=colour, label=str(k)) for k, colour in enumerate(colours, 1)]
        ax.legend(handles=handles, title="intention", frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure_of(ax)


def observed_rewards(fit: Fit, index: int, *, ax: Axes | None = None) -> Figure:
    """The reward of each held-out decision, against one number of its observation.

    Args:
        fit: In a simulator, to demonstrations with actions.
        index: Of that number in the flattened observation.
        ax: Where to draw.

    Returns:
        The figure.

    Examples:
        >>> with warnings.catch_warnings(action="ignore"):
        ...     pole = ulterior.fit(5 * upright, env="CartPole-v1", steps=300)
        >>> ulterior.figures.observed_rewards(pole, 2)
        <Figure ...>
    """
    world, held = fit.actor.world, fit.actor.pilot.evidence
    if held is None or held.observations is None or held.actions is None:
        raise InputError("This model holds no held-out decisions.")
    if index not in range(world.spaces.observations):
        raise InputError(f"An observation's numbers run from 0 to {world.spaces.observations - 1}, not to {index!r}.")
    actions = world.spaces.decode(held.actions) if world.with_actions else None
    rewards = cast(Callable[..., Array], fit.reward)(held.observations, actions)
    with drawing(ax, 3.0) as ax:
        ax.plot(held.observations[:, index], rewards, "o", color=BLUE, mew=0, ms=3, alpha=0.3)
        ax.set(xlabel=f"obs_{index}", ylabel="reward")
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
    with drawing(ax, 3.0) as ax:
        if value.dtype == pl.String:
            ax.plot(reward, _rows(ax, value.to_list()), "o", color=BLUE)
            ax.set(xlabel="mean reward", title=column)
        else:
            ax.plot(value, reward, ".-", color=BLUE)
            ax.set(xlabel=column, ylabel="mean reward")
    return figure_of(ax)
