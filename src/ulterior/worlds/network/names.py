"""Other people's names for columns and for links, as ours."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeAlias

import polars as pl

from ...data.labels import Label
from ...data.tables import Table

Place: TypeAlias = Label | tuple[Label, ...]  # a node, a link, or a graph's edge (u, v, key)

_ALIASES = {
    "link": ["link_id"],
    "node": ["node_id", "nodeid"],
    "from_node": ["from_node_id", "init_node"],
    "to_node": ["to_node_id", "term_node"],
    "x": ["x_coord", "xcoord", "lon", "longitude"],
    "y": ["y_coord", "ycoord", "lat", "latitude"],
    "from_link": ["ib_link_id"],
    "to_link": ["ob_link_id"],
}
_EDGE = ("u", "v", "key")
_JOIN = "-"
REVERSE = ":reverse"  # ends the name of an undirected link's other direction


def place_name(place: Place) -> str:
    """A graph's edge (u, v, key) is the link `u-v-key`."""
    return _JOIN.join(map(str, place)) if isinstance(place, tuple | list) else str(place)


def place_names(places: Place | Iterable[Place]) -> list[str]:
    many = isinstance(places, Iterable) and not isinstance(places, str)
    return list(map(place_name, places if many else [places]))  # type: ignore[arg-type]


def turned_round(names: pl.Series, tails: pl.Series, heads: pl.Series) -> pl.Series:
    """`v-u-key` for each link that is named `u-v-key` after its ends, and null for the others."""
    name, tail, head = pl.col("name"), pl.col("tail"), pl.col("head")
    rest = name.str.strip_prefix(tail + _JOIN + head)
    is_edge = (rest != name) & ((rest == "") | rest.str.starts_with(_JOIN))
    frame = pl.DataFrame({"name": names, "tail": tails, "head": heads}).cast(pl.String)
    return frame.select(pl.when(is_edge).then(head + _JOIN + tail + rest)).to_series()


def renamed(table: Table, aliases: Mapping[str, Sequence[str]] = _ALIASES) -> Table:
    """With other people's names for columns changed to ours, where the table lacks those."""
    renames = {}
    for ours, names in aliases.items():
        theirs = next((name for name in names if name in table), None)
        if theirs is not None and ours not in table:
            renames[table[theirs].name] = ours
    return replace(table, frame=table.frame.rename(renames))


def standard(table: Table, with_ends: bool = False) -> Table:
    """With our names for its columns, and a graph's edges named as links. `with_ends`, their u and v are nodes."""
    table = renamed(table)
    if with_ends and "u" in table and "v" in table and "from_node" not in table and "to_node" not in table:
        table = table.with_columns(from_node=table["u"], to_node=table["v"])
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
