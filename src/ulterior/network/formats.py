"""Networks from tables, TNTP, GMNS, NetworkX and GraphML. Each format becomes the same three tables."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ..data.features import ZERO, Source
from ..data.labels import union
from ..data.tables import Reader, Table, key
from ..errors import InputError, needs_extra
from ..kernels.jit import Array
from .network import Network, turns_through

REVERSE = ":reverse"  # ends the name of an undirected link's other direction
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


def standard_names(table: Table) -> Table:
    """With GMNS's and TNTP's column names changed to ours."""
    names = {
        ours: table[name].name
        for ours, theirs in _ALIASES.items()
        for name in theirs
        if name in table and ours not in table
    }
    return replace(table, frame=table.frame.rename({theirs: ours for ours, theirs in names.items()}))


def _suffix(source: Any) -> str:
    return Path(source).suffix.lower() if isinstance(source, str | os.PathLike) else ""


def _tntp_lines(path: Any) -> tuple[list[str], dict[str, str]]:
    """A TNTP file's lines, and its <TAGS>."""
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise InputError(f"{path} cannot be read: {getattr(error, 'strerror', None) or error}.") from None
    return text.splitlines(), {tag.upper(): value.strip() for tag, value in re.findall(r"<(.+?)>(.*)", text)}


def _read_tntp(path: Any) -> tuple[Table, dict[str, str]]:
    """A TNTP file's table, and its <TAGS>. The header is its last line before the numbers."""
    lines, tags = _tntp_lines(path)
    kept = [i for i, line in enumerate(lines) if line.strip(" \t;") and line.lstrip()[0] != "<"]
    data = [i for i in kept if lines[i].lstrip()[0].isdigit()]
    if not data or kept[0] == data[0]:
        raise InputError(f"{path} is not in TNTP format: it needs a line of column names, then rows of numbers.")
    header = lines[kept[kept.index(data[0]) - 1]].strip("~; \t")
    names = [key(name) for name in (header.split("\t") if "\t" in header else header.split()) if name.strip()]
    numbered = np.array([i for i in kept if i >= data[0] and lines[i].lstrip()[0] != "~"])
    fields = pl.Series([lines[i] for i in numbered]).str.extract_all(r"[^\s;]+")
    table = Table(str(path), pl.DataFrame(), header, numbered + 1)
    if (wrong := fields.list.len() != len(set(names))).any():
        raise table.error(
            wrong.arg_max(), f"the row does not have the {len(names)} distinct fields of the header {header!r}."
        )
    return replace(table, frame=pl.DataFrame({name: fields.list.get(i) for i, name in enumerate(names)})), tags


def _tntp_links(path: Any) -> tuple[Table, int]:
    table, tags = _read_tntp(path)
    if tags.get("NUMBER OF LINKS", str(len(table))) != str(len(table)):
        raise InputError(f"{path} says that it has {tags['NUMBER OF LINKS']} links, but has {len(table)}.")
    if not (first_through := tags.get("FIRST THRU NODE", "0")).isdigit():
        raise InputError(f"{path}: <FIRST THRU NODE> is {first_through!r}, not a node's number.")
    frame = table.frame.rename(dict(zip(table.frame.columns, ["from_node", "to_node"], strict=False)))
    return replace(table, frame=frame.with_columns(link=np.arange(1, len(table) + 1))), int(first_through)


def read_demand(source: Any, reader: Reader) -> Table:
    """A demand table, or TNTP's: a line `Origin 1`, then entries `destination : demand;`."""
    if _suffix(source) != ".tntp":
        return reader(source, "demand")
    (lines, tags), text = _tntp_lines(source), pl.col("text")
    origin = text.str.extract(r"(?i)^\s*origin\s+(\S+)\s*$")
    entries = (
        pl.DataFrame({"text": lines}, {"text": pl.String})
        .with_row_index("line", 1)
        .with_columns(origin=origin.forward_fill())
        .filter(origin.is_null() & ~text.str.contains(r"^\s*[<~]"))
        .with_columns(text.str.split(";"))
        .explode("text", empty_as_null=False)
        .filter(text.str.strip_chars() != "")
    )
    parts = entries["text"].str.splitn(":", 2).struct.rename_fields(["destination", "demand"]).struct.unnest()
    table = reader(
        Table(str(source), parts.hstack([entries["origin"]]), "Origin", entries["line"].to_numpy()), "demand"
    )
    stated = pl.Series([tags.get("TOTAL OD FLOW")], dtype=pl.String).cast(pl.Float64, strict=False)[0]
    if abs((total := table.amounts("demand").sum()) - (stated or total)) > 0.01 * total:
        raise InputError(f"{source} says that its demand totals {stated:,g}, but it totals {total:,g}.")
    return table


def edge_links(table: Table) -> Table:
    """A table of a graph's edges, in columns u, v and [key], with the names that its links have."""
    if "link" in table or "node" in table or "u" not in table or "v" not in table:
        return table
    parts = (table.ids(name) for name in ("u", "v", "key") if name in table)
    link = pl.concat_str([ids.labels.gather(ids.codes) for ids in parts], separator="-")
    return replace(table, frame=table.frame.with_columns(link=link)[["link", *table.other_than("u", "v", "key")]])


def _attribute(value: Any) -> str | None:
    """An edge's attribute as text. OSMnx merges ways into lists, in no fixed order, which GraphML spells out."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        value = [part.strip(" '\"") for part in value[1:-1].split(",")]
    if isinstance(value, list | tuple | set):
        return "|".join(sorted(set(map(str, value))))
    return None if value is None or value != value else str(value)


def _graph_tables(graph: Any) -> tuple[dict[str, Any], dict[str, Any], str | None]:
    if not hasattr(graph, "edges"):
        with needs_extra("graphs", "Reading GraphML"):
            import networkx
        try:
            graph = networkx.read_graphml(graph, force_multigraph=True)
        except (OSError, SyntaxError, ValueError, KeyError, networkx.NetworkXError) as error:
            raise InputError(f"{graph} cannot be read as GraphML: {error}.") from None
    edges = list(graph.edges(keys=True, data=True) if graph.is_multigraph() else graph.edges(data=True))
    names = dict.fromkeys(str(name) for *_, data in edges for name in data if name != "geometry")
    links: dict[str, Any] = {name: [_attribute(data.get(name)) for *_, data in edges] for name in names}
    links |= {
        "link": ["-".join(map(str, edge[:-1])) for edge in edges],
        "from_node": [str(edge[0]) for edge in edges],
        "to_node": [str(edge[1]) for edge in edges],
        "directed": [graph.is_directed()] * len(edges),
    }
    nodes = {axis: [_attribute(data.get(axis)) for data in graph.nodes.values()] for axis in "xy"}
    crs = str(graph.graph.get("crs", "")).lower()
    kind = "lonlat" if crs.endswith(":4326") or "longlat" in crs else None
    return links, {"node": list(map(str, graph.nodes)), **nodes}, kind


def read_network(links: Any, turns: Any, nodes: Any, coordinates: str | None, reader: Reader) -> Network:
    if coordinates not in (None, "lonlat", "projected"):
        raise InputError(f"--coordinates is {coordinates!r}; it must be 'lonlat' or 'projected'.")
    first_through = 0
    if _suffix(links) == ".graphml" or hasattr(links, "is_multigraph"):
        links, own_nodes, kind = _graph_tables(links)
        if nodes is None and any(own_nodes["x"]):
            nodes, coordinates = own_nodes, coordinates or kind
    elif _suffix(links) == ".tntp":
        links, first_through = _tntp_links(links)
    elif isinstance(links, str | os.PathLike) and (Path(links) / "link.csv").is_file():
        found = {name: path for name in ("link", "movement", "node") if (path := Path(links) / f"{name}.csv").is_file()}
        links, turns, nodes = (
            found["link"],
            found.get("movement") if turns is None else turns,
            found.get("node") if nodes is None else nodes,
        )
    network = _with_links(standard_names(reader(links, "links")), turns is not None)
    if first_through > 1:
        network = replace(
            network, zones=network.places("node").cast(pl.Float64, strict=False).to_numpy() < first_through
        )
    if turns is not None:
        table = reader(turns, "turns")
        network = _with_turns(network, standard_names(table), movements="ib_link_id" in table)
    if nodes is not None:
        table = standard_names(reader(_read_tntp(nodes)[0] if _suffix(nodes) == ".tntp" else nodes, "nodes"))
        return _with_nodes(network, table, coordinates)
    if coordinates is not None:
        raise InputError("--coordinates has no effect without a table of nodes.")
    return network


def _with_links(table: Table, has_turns: bool) -> Network:
    ids = table.ids("link")
    table.distinct(ids.codes, "link")
    links = ids.labels.gather(ids.codes).alias("link")
    features = replace(table, frame=table.frame[table.other_than("link", "from_node", "to_node", "directed")])
    both_ways = np.flatnonzero(~table.flags("directed", default=True))
    if has_turns and "from_node" not in table and "to_node" not in table and not len(both_ways):
        return Network(links, Source(features))
    tail, head = table.ids("from_node"), table.ids("to_node")
    nodes = union(tail.labels, head.labels).alias("node")
    ends = np.stack([tail.among(nodes), head.among(nodes)]).astype(np.int64)
    if not len(both_ways):
        return Network(links, Source(features), nodes, ends)
    names = pl.concat([links.cast(pl.String), links.gather(both_ways).cast(pl.String) + REVERSE])
    if not names.is_unique().all():
        raise InputError(
            f"{table.name}: a link's name ends in {REVERSE!r}, which names an undirected link's other direction."
        )
    opposite = np.full(len(names), -1)
    opposite[both_ways] = np.arange(len(links), len(names))
    rows = np.append(np.arange(len(links)), both_ways)
    return Network(names, Source(features, rows), nodes, np.hstack([ends, ends[::-1, both_ways]]), opposite=opposite)


def _with_turns(network: Network, table: Table, movements: bool) -> Network:
    """GMNS `movements` may repeat, and restrict only the nodes that have any."""
    sides, ends, size = [], network.ends, len(network.links)
    for column in ("from_link", "to_link"):
        sides.append((ids := table.ids(column)).among(network.links).astype(np.int64))
        if sides[-1].min() < 0:
            raise table.error(sides[-1].argmin(), f"{column} {ids(sides[-1].argmin())} is not among the links.")
    (before, after), rows = sides, np.arange(len(table))
    if ends is not None:
        # An undirected link takes part in whichever directions meet.
        other = np.full(size, -1) if network.opposite is None else network.opposite
        before, after = (
            np.concatenate([before, before, other[before], other[before]]),
            np.tile(np.append(after, other[after]), 2),
        )
        rows = np.tile(rows, 4)
        meets = (before >= 0) & (after >= 0) & (ends[1, before] == ends[0, after])
        if movements and "node" in table:
            meets &= ends[1, before] == table.ids("node").among(network.places("node"))[rows]
        before, after, rows = before[meets], after[meets], rows[meets]
        if (found := np.bincount(rows, minlength=len(table))).min() == 0:
            raise table.error(found.argmin(), "the first link does not end at the node where the second starts.")
    if not movements:
        table.distinct(sides[0] * size + sides[1], "turn")
    elif ends is not None:
        free = turns_through(ends, np.isin(np.arange(ends.max() + 1), ends[1, before]))
        before, after, rows = (
            np.append(before, free[0]),
            np.append(after, free[1]),
            np.append(rows, np.full(free.shape[1], ZERO)),
        )
    if ends is not None and network.zones is not None:
        before, after, rows = (part[~network.zones[ends[1, before]]] for part in (before, after, rows))
    keys, first = np.unique(before * size + after, return_index=True)
    features = replace(table, frame=table.frame[table.other_than("from_link", "to_link", "node")])
    return replace(network, listed_turns=np.stack(np.divmod(keys, size)), turn_features=Source(features, rows[first]))


def _looks_geographic(points: Array, ends: Array) -> bool:
    """In range, not whole numbers, with short links, and not laid out from the origin."""
    known, steps = (
        points[~np.isnan(points).any(axis=1)],
        np.hypot(*((points[ends[1]] - points[ends[0]] + 180) % 360 - 180).T),
    )
    if np.isnan(steps).all() or (np.abs(known) > [180, 90]).any() or (known == known.round()).all():
        return False
    return bool(np.nanmedian(steps) < 0.5 and np.hypot(*np.abs(known).min(axis=0)) > 1)


def _with_nodes(network: Network, table: Table, coordinates: str | None) -> Network:
    if network.ends is None:
        raise InputError(f"{table.name} has no effect unless the links have the columns from_node and to_node.")
    ids, points = table.ids("node"), np.full((len(network.places("node")) + 1, 2), np.nan)
    table.distinct(ids.codes, "node")
    points[ids.among(network.places("node"))] = np.column_stack([table.numbers(axis, optional=True) for axis in "xy"])
    if np.isnan(points := points[:-1]).all():
        raise InputError(f"{table.name} has coordinates for none of the links' nodes.")
    if coordinates == "lonlat" and (np.abs(points) > [360, 90]).any():
        raise InputError(f"{table.name}: x and y are not longitude and latitude, in that order.")
    geographic = _looks_geographic(points, network.ends) if coordinates is None else coordinates == "lonlat"
    return replace(network, coordinates=points, geographic=geographic)
