"""Values by link, and routes, as lines on a map."""

from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from ...data.plain import plain
from ...data.tables import Table
from ...errors import InputError
from ...kernels.jit import Array
from ..drawing import BLUE, colour_bar
from .names import standard
from .streets import Streets

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def _lines(network: Streets) -> Array:
    """Links × 2 ends × (x, y)."""
    if network.coordinates is None:
        raise InputError("A map needs a network with coordinates. Fit the model with `nodes`.")
    return network.coordinates[network.junctions().ends.T]


def _segments(network: Streets, table: Table) -> tuple[pl.DataFrame, Array]:
    """The rows of a table by `link` (or `via`, for routes between nodes), and each one's line."""
    lines, table = _lines(network), standard(table)
    column = "via" if "via" in table else "link"
    ids = table.ids(column, optional=True)
    links = ids.among(network.links)
    unknown = (links < 0) & (ids.codes >= 0)
    if unknown.any():
        raise table.error(unknown.argmax(), f"{column} {ids(unknown.argmax())} is not in the network.")
    return table.frame.filter(links >= 0), lines[links[links >= 0]]


def geojson(network: Streets, table: Table) -> dict[str, object]:
    frame, lines = _segments(network, table)
    features = []
    for row, line in zip(frame.iter_rows(named=True), lines, strict=True):
        geometry = {"type": "LineString", "coordinates": line.tolist()} if np.isfinite(line).all() else None
        features.append({"type": "Feature", "geometry": geometry, "properties": plain(row)})
    return {"type": "FeatureCollection", "features": features}


def draw_table(network: Streets, ax: "Axes", table: Table, column: str | None) -> None:
    from matplotlib.collections import LineCollection

    frame, lines = _segments(network, table)
    streets = _lines(network)
    thin = float(np.clip(25 / np.sqrt(len(streets)), 0.1, 1.2))
    x, y = np.insert(streets, 2, np.nan, axis=1).reshape(-1, 2).T
    ax.plot(x, y, color="#d5dae0", lw=thin, zorder=0)
    if "trip" in frame.columns and column is None:
        opacity = max(0.04, 1 / frame["trip"].n_unique() ** 0.7)
        ax.add_collection(LineCollection(list(lines), color=BLUE, lw=2.2, alpha=opacity))
    else:
        column = column or frame.columns[-1]
        values = Table(table.name, frame).numbers(column, optional=True)
        sizes = np.abs(np.nan_to_num(values))
        widths = np.full(len(sizes), 1.6 * thin)
        if column in ("flow", "change"):
            widths = thin * (0.4 + 3 * sizes / (sizes.max() or 1))
        order = np.argsort(widths)
        marks = LineCollection(list(lines[order]), array=values[order], lw=widths[order], capstyle="round")
        marks.set_cmap("coolwarm" if column == "change" else "viridis")
        marks.set_clim(*((-sizes.max(), sizes.max()) if column == "change" else np.nanquantile(values, [0.02, 0.98])))
        ax.add_collection(marks)
        colour_bar(ax, marks, column.replace("_", " "))
    ax.set_aspect(1 / np.cos(np.radians(np.nanmean(y))) if network.geographic else 1)
    ax.set_axis_off()
