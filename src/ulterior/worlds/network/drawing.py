"""Values by link, and routes, as lines on a map."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ...data.tables import Table
from ...errors import InputError
from ...kernels.jit import Array
from ..drawing import BLUE, aspect, colour_bar
from .geometry import Shapes
from .names import standard
from .streets import Streets

if TYPE_CHECKING:
    from matplotlib.axes import Axes


_DIFFERENCES = ("change", "observed_less_predicted")  # columns whose sign matters


def segments(network: Streets, table: Table) -> tuple[pl.DataFrame, Shapes]:
    """The rows of a table by `link` (or `via`, for routes between nodes), and each one's line."""
    if network.coordinates is None:
        raise InputError("A map needs a network with coordinates. Fit the model with `nodes`.")
    table = standard(table)
    column = "via" if "via" in table else "link"
    ids = table.ids(column, optional=True)
    links = network.codes(ids, "link")
    unknown = (links < 0) & (ids.codes >= 0)
    if unknown.any():
        raise table.error(unknown.argmax(), f"{column} {ids(unknown.argmax())} is not in the network.")
    return table.frame.filter(links >= 0), network.lines.take(links[links >= 0])


def _usual_range(values: Array, lines: Sequence[Array]) -> Array:
    """Of what the eye sees, so that tiny links with extreme values do not wash out the others' colours."""
    lengths = np.nan_to_num([np.hypot(*(line[-1] - line[0])) for line in lines]) + 1e-300
    is_known = ~np.isnan(values)
    return np.quantile(values[is_known], [0.05, 0.98], weights=lengths[is_known], method="inverted_cdf")


def _draw_values(ax: "Axes", lines: Sequence[Array], values: Array, column: str, thin: float) -> None:
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection
    from matplotlib.colors import ListedColormap

    sizes = np.abs(np.nan_to_num(values))
    widths = np.full(len(sizes), 3.0 if column == "damping" else 1.6 * thin)  # Damped links are few and short.
    if column in ("flow", *_DIFFERENCES):
        widths = thin * (0.4 + 3 * sizes / (sizes.max() or 1))
    order = np.argsort(widths)
    marks = LineCollection([lines[link] for link in order], array=values[order], lw=widths[order], capstyle="round")
    if column in _DIFFERENCES:
        marks.set(cmap="coolwarm", clim=(-sizes.max(), sizes.max()))
    else:  # Its last yellows could hardly be seen as thin lines on white.
        colours = ListedColormap(colormaps["viridis"](np.linspace(0, 0.9, 256)))
        marks.set(cmap=colours, clim=tuple(_usual_range(values, lines)))
    ax.add_collection(marks)
    colour_bar(ax, marks, column.replace("_", " "))


def draw_table(network: Streets, ax: "Axes", table: Table, column: str | None) -> None:
    from matplotlib.collections import LineCollection

    frame, shapes = segments(network, table)
    streets, lines = network.lines, shapes.lines()
    thin = float(np.clip(25 / np.sqrt(len(network.links)), 0.1, 1.2))
    x, y = np.insert(streets.points, streets.bounds[1:], np.nan, axis=0).T
    ax.plot(x, y, color="#d5dae0", lw=thin, zorder=0)
    if "trip" in frame.columns and column is None:
        opacity = max(0.04, 1 / frame["trip"].n_unique() ** 0.7)
        ax.add_collection(LineCollection(lines, color=BLUE, lw=2.2, alpha=opacity))
    else:
        column = column or frame.columns[-1]
        _draw_values(ax, lines, Table(table.name, frame).numbers(column, optional=True), column, thin)
    ax.set_aspect(aspect(y, network.geographic))
    ax.set_axis_off()
