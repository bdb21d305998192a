"""Other people's names for columns and for links, as ours."""

from collections.abc import Iterable
from dataclasses import replace
from typing import TypeAlias

import polars as pl

from ...data.labels import Label, locate
from ...data.tables import Table
from ...kernels.jit import Array

Place: TypeAlias = Label | tuple[Label, ...]  # a node, a link, or a graph's edge (u, v, key)

_ALIASES = {
    "link": ["link_id"],
    "node": ["node_id"],
    "from_node": ["from_node_id", "init_node"],
    "to_node": ["to_node_id", "term_node"],
    "x": ["x_coord", "lon", "longitude"],
    "y": ["y_coord", "lat", "latitude"],
    "from_link": ["ib_link_id"],
    "to_link": ["ob_link_id"],
}
_EDGE = ("u", "v", "key")
_JOIN = "-"


def place_name(place: Place) -> str:
    """A graph's edge (u, v, key) is the link `u-v-key`."""
    return _JOIN.join(map(str, place)) if isinstance(place, tuple | list) else str(place)


def locate_places(places: Place | Iterable[Place], labels: pl.Series, unit: str) -> Array:
    many = isinstance(places, Iterable) and not isinstance(places, str)
    return locate(map(place_name, places if many else [places]), labels, unit)  # type: ignore[arg-type]


def standard(table: Table) -> Table:
    """With GMNS's and TNTP's column names changed to ours, and with a graph's edges named as links."""
    renames = {}
    for ours, aliases in _ALIASES.items():
        theirs = next((alias for alias in aliases if alias in table), None)
        if theirs is not None and ours not in table:
            renames[table[theirs].name] = ours
    table = replace(table, frame=table.frame.rename(renames))
    if "link" in table:
        edges = table["link"]
    elif "u" in table and "v" in table and "node" not in table:
        parts = [table.ids(column) for column in _EDGE if column in table]
        edges = pl.select(pl.concat_list([ids.labels.cast(pl.String).gather(ids.codes) for ids in parts])).to_series()
        table = table.without(*_EDGE)
    else:
        return table
    if not isinstance(edges.dtype, pl.List | pl.Array):
        return table
    return table.with_columns(link=edges.cast(pl.List(pl.String)).list.join(_JOIN))
