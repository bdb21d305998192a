"""A network from its tables of links, turns and nodes. Every other format becomes those three first."""

import os
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np
import polars as pl

from ...data.formats import TableLike
from ...data.labels import union
from ...data.reader import Reader
from ...data.sources import ZERO, Source
from ...data.tables import Table
from ...errors import InputError
from ...kernels.jit import Array
from . import graphs, tntp
from .names import standard
from .streets import Streets, turns_through

if TYPE_CHECKING:
    import networkx

S = TypeVar("S", bound=Streets)
LinksLike: TypeAlias = "TableLike | networkx.Graph"
REVERSE = ":reverse"  # ends the name of an undirected link's other direction


def read_network(
    cls: type[S],
    links: LinksLike,
    turns: "TableLike | None",
    nodes: "TableLike | None",
    coordinates: str | None,
    reader: Reader,
) -> S:
    if coordinates not in (None, "lonlat", "projected"):
        raise InputError(f"`coordinates` is {coordinates!r}; it must be 'lonlat' or 'projected'.")
    first_through = 0
    if graphml := tntp.file_ending(links, ".graphml"):
        links = graphs.read_graphml(graphml)
    if hasattr(links, "is_multigraph"):
        tables = graphs.graph_tables(links)
        links = tables.links
        if nodes is None and tables.nodes is not None:
            nodes, coordinates = tables.nodes, coordinates or tables.coordinates
    elif path := tntp.file_ending(links, ".tntp"):
        links, first_through = tntp.read_links(path)
    elif isinstance(links, str | os.PathLike) and (Path(links) / "link.csv").is_file():  # GMNS
        folder = Path(links)
        links = folder / "link.csv"
        if turns is None and (folder / "movement.csv").is_file():
            turns = folder / "movement.csv"
        if nodes is None and (folder / "node.csv").is_file():
            nodes = folder / "node.csv"
    network = _from_links(cls, standard(reader(links, "links")), turns is not None)
    if first_through > 1:
        numbers = network.junctions().labels.cast(pl.Float64, strict=False).to_numpy()
        network = replace(network, zones=numbers < first_through)
    if turns is not None:
        table = reader(turns, "turns")
        network = _with_turns(network, standard(table), movements="ib_link_id" in table)
    if nodes is not None:
        if path := tntp.file_ending(nodes, ".tntp"):
            nodes, _ = tntp.read_table(path)
        return _with_nodes(network, standard(reader(nodes, "nodes")), coordinates)
    if coordinates is not None:
        raise InputError("`coordinates` has no effect without a table of nodes.")
    return network


def _from_links(cls: type[S], table: Table, has_turns: bool) -> S:
    ids = table.ids("link")
    table.distinct(ids.codes, "link")
    links = ids.labels.gather(ids.codes).alias("link")
    features = table.without("link", "from_node", "to_node", "directed")
    two_way = np.flatnonzero(~table.flags("directed", default=True))
    if has_turns and "from_node" not in table and "to_node" not in table and not len(two_way):
        return cls(links, Source(features))
    tail, head = table.ids("from_node"), table.ids("to_node")
    table.one_spelling("node", tail, head, trust_both=True)
    nodes = union(tail.labels, head.labels).alias("node")
    ends = np.stack([tail.among(nodes), head.among(nodes)]).astype(np.int64)
    if not len(two_way):
        return cls(links, Source(features), nodes, ends)
    names = pl.concat([links.cast(pl.String), links.gather(two_way).cast(pl.String) + REVERSE])
    if not names.is_unique().all():
        raise InputError(
            f"{table.name}: a link's name ends in {REVERSE!r}, which names an undirected link's other direction."
        )
    opposite = np.full(len(names), -1)
    opposite[two_way] = np.arange(len(links), len(names))
    rows = np.append(np.arange(len(links)), two_way)
    return cls(names, Source(features, rows), nodes, np.hstack([ends, ends[::-1, two_way]]), opposite=opposite)


def link_codes(network: Streets, table: Table, column: str) -> Array:
    ids = table.ids(column)
    codes = ids.among(network.links).astype(np.int64)
    if codes.min() < 0:
        raise table.error(codes.argmin(), f"{column} {ids(codes.argmin())} is not in the network.")
    return codes


def _meeting(network: Streets, table: Table, turns: Array, movements: bool) -> Array:
    """The `turns` (from, to, row) with each undirected link in whichever directions meet."""
    nodes, (tail, head) = network.junctions()
    other = np.full(len(network.links), -1) if network.opposite is None else network.opposite
    before, after, rows = turns
    turns = np.hstack([[first, second, rows] for first in (before, other[before]) for second in (after, other[after])])
    before, after, rows = turns
    meets = (before >= 0) & (after >= 0) & (head[before] == tail[after])
    if movements and "node" in table:
        meets &= head[before] == table.ids("node").among(nodes)[rows]
    found = np.bincount(rows[meets], minlength=len(table))
    if found.min() == 0:
        raise table.error(found.argmin(), "the first link does not end at the node where the second starts.")
    return turns[:, meets]


def _with_turns(network: S, table: Table, movements: bool) -> S:
    """GMNS `movements` may repeat, and restrict only the nodes that have any."""
    size = len(network.links)
    before, after = link_codes(network, table, "from_link"), link_codes(network, table, "to_link")
    if not movements:
        table.distinct(before * size + after, "turn")
    turns = np.stack([before, after, np.arange(len(table))])
    if network.ends is not None:
        head = network.ends[1]
        turns = _meeting(network, table, turns, movements)
        if movements:
            free = turns_through(network.ends, np.isin(np.arange(network.ends.max() + 1), head[turns[0]]))
            turns = np.hstack([turns, np.vstack([free, np.full(free.shape[1], ZERO)])])
        if network.zones is not None:
            turns = turns[:, ~network.zones[head[turns[0]]]]
    before, after, rows = turns
    keys, first = np.unique(before * size + after, return_index=True)
    features = Source(table.without("from_link", "to_link", "node"), rows[first])
    return replace(network, listed_turns=np.stack(np.divmod(keys, size)), turn_features=features)


def _looks_geographic(points: Array, ends: Array) -> bool:
    """In range, not whole numbers, with short links, and not laid out from the origin."""
    known = points[~np.isnan(points).any(axis=1)]
    east, north = ((points[ends[1]] - points[ends[0]] + 180) % 360 - 180).T
    steps = np.hypot(east, north)
    if np.isnan(steps).all() or (np.abs(known) > [180, 90]).any() or (known == known.round()).all():
        return False
    return bool(np.nanmedian(steps) < 0.5 and np.hypot(*np.abs(known).min(axis=0)) > 1)


def _with_nodes(network: S, table: Table, coordinates: str | None) -> S:
    nodes, ends = network.junctions(table.name)
    ids = table.ids("node")
    table.distinct(ids.codes, "node")
    points = np.full((len(nodes) + 1, 2), np.nan)  # The last row takes the nodes that no link has.
    points[ids.among(nodes)] = np.column_stack([table.numbers(axis, optional=True) for axis in "xy"])
    points = points[:-1]
    if np.isnan(points).all():
        raise InputError(f"{table.name} has coordinates for none of the links' nodes.")
    if coordinates == "lonlat" and (np.abs(points) > [360, 90]).any():
        raise InputError(f"{table.name}: x and y are not longitude and latitude, in that order.")
    geographic = _looks_geographic(points, ends) if coordinates is None else coordinates == "lonlat"
    return replace(network, coordinates=points, geographic=geographic)
