"""Values by link, and routes, as lines on a map."""

import json
from typing import Any

import numpy as np
import polars as pl

from ..data.files import FilePath, write_text
from ..data.tables import Reader
from ..errors import InputError
from ..kernels.jit import Array
from ..network.network import Network
from ..results.fit import Fit
from ..results.record import plain


def segments(network: Network, table: Any) -> tuple[pl.DataFrame, Array]:
    """The rows of a table by `link` (or `via`, for routes between nodes), and each one's two end points."""
    if not isinstance(network, Network) or network.coordinates is None or network.ends is None:
        raise InputError("A map needs a network with coordinates. Fit the model with --nodes.")
    table = Reader()(table, "map")
    ids = table.ids(column := "via" if "via" in table else "link", optional=True)
    if (unknown := ((links := ids.among(network.links)) < 0) & (ids.codes >= 0)).any():
        raise table.error(unknown.argmax(), f"{column} {ids(unknown.argmax())} is not in the network.")
    return table.frame.filter(links >= 0), network.coordinates[network.ends[:, links[links >= 0]].T]


def link_rewards(fit: Fit) -> pl.DataFrame:
    """The reward for entering each link with no turn made, and the same per unit of length."""
    network = fit.world
    if not isinstance(network, Network) or network.ends is None:
        raise InputError("Link rewards need a network whose links have from_node and to_node.")
    reward = fit.reward[-len(network.links) :].copy()
    if fit.kind != "linear":  # Then a link's worth shows in the turns into it.
        reward = np.bincount(network.link_of, fit.reward) / np.bincount(network.link_of)
    table = pl.DataFrame({"link": network.links, "reward": reward})
    if network.lengths is None:
        return table
    return table.with_columns(
        reward_per_length=reward / np.where(network.lengths > 0, network.lengths, np.nan)
    ).fill_nan(None)


def write_geojson(network: Network, table: Any, path: FilePath) -> None:
    """One line for each row, with the row as its properties, in the network's own coordinates."""
    frame, lines = segments(network, table)
    features = [
        {
            "type": "Feature",
            "geometry": {"type": "LineString", "coordinates": line.tolist()} if np.isfinite(line).all() else None,
            "properties": plain(row),
        }
        for row, line in zip(frame.iter_rows(named=True), lines, strict=True)
    ]
    write_text(json.dumps({"type": "FeatureCollection", "features": features}), path)
