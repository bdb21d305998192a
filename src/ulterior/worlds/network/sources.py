"""A network from its tables of links, turns and nodes."""

from dataclasses import replace
from typing import TypeVar

import numpy as np
import polars as pl

from ...data.formats import TableLike
from ...data.labels import union
from ...data.reader import Reader
from ...data.sources import ABSENT, ZERO, Source
from ...data.tables import Table, key
from ...errors import InputError, listing
from ...kernels.jit import Array
from . import geometry
from .geometry import Shapes
from .names import REVERSE, standard
from .published import LinksLike, Published, read_published
from .routings import turns_through
from .streets import Streets

S = TypeVar("S", bound=Streets)


def read_network(
    cls: type[S],
    links: LinksLike,
    turns: "TableLike | None",
    nodes: "TableLike | None",
    coordinates: str | None,
    reader: Reader,
    mode: str | None = None,
) -> S:
    published = read_published(links, turns, nodes, reader)
    shapes = geometry.read_shapes(published.links)
    network = _from_links(cls, _named(published.links, shapes), published.turns is not None, shapes)
    if published.first_through > 1:
        numbers = network.junctions().labels.cast(pl.Float64, strict=False).to_numpy()
        network = replace(network, zones=numbers < published.first_through)
    if published.nodes is not None:
        network = _with_nodes(network, published.nodes)
    if published.turns is not None:
        network = _with_turns(network, standard(published.turns), movements="ib_link_id" in published.turns)
    return _located(_for_mode(network, published, mode), coordinates, published.crs)


def _named(table: Table, shapes: Shapes | None) -> Table:
    """Lines from a GIS may have no names, and meet only in that their ends coincide."""
    if shapes is None:
        return table
    if "link" not in table:
        table = table.with_columns(link=table["id"] if "id" in table else np.arange(len(table)))
    if "from_node" in table or "to_node" in table:
        return table
    if shapes.sizes.min() == 0:
        raise table.error(shapes.sizes.argmin(), "this link has no geometry, and no from_node and to_node either.")
    tail, head = np.unique(shapes.ends.reshape(-1, 2), axis=0, return_inverse=True)[1].reshape(2, -1)
    return table.with_columns(from_node=tail, to_node=head)


def _directions(table: Table) -> Array | None:
    """By link: 0 for both ways, 1 for its own, and −1 for the other. Another sort of `direction` is a feature."""
    if "directed" in table or not table.plays("direction"):
        return None
    values = table.text("direction").cast(pl.Float64, strict=False)
    return values.to_numpy() if not values.null_count() and values.is_in([0.0, 1.0, -1.0]).all() else None


def _one_order(column: pl.Series) -> pl.Series:
    """OSMnx merges ways into lists, in no fixed order."""
    if column.dtype != pl.String or not column.str.starts_with("[").any():
        return column
    lists = [text for text in column.drop_nulls().unique() if text.startswith("[") and text.endswith("]")]
    items = ({item.strip(" '\"") for item in text[1:-1].split(",")} for text in lists)
    return column.replace(lists, ["|".join(sorted(distinct)) for distinct in items]) if lists else column


def _from_links(cls: type[S], table: Table, has_turns: bool, shapes: Shapes | None) -> S:
    ids = table.ids("link")
    table.distinct(ids.codes, "link")
    links, directions = ids.labels.gather(ids.codes).alias("link"), _directions(table)
    features = table.without("link", "from_node", "to_node", "directed")
    if shapes is not None:
        features = features.without("geometry")
    features = replace(features, frame=pl.DataFrame(list(map(_one_order, features.frame))))
    two_way = np.flatnonzero(~table.flags("directed", default=True) if directions is None else directions == 0)
    if has_turns and "from_node" not in table and "to_node" not in table and not len(two_way):
        return cls(links, Source(features))

    tail, head = table.ids("from_node"), table.ids("to_node")
    table.one_spelling("node", tail, head, trust_both=True)
    nodes = union(tail.labels, head.labels).alias("node")
    ends, notes = np.stack([tail.among(nodes), head.among(nodes)]).astype(np.int64), []
    rows = np.append(np.arange(len(links)), two_way)
    is_reversed = np.arange(len(rows)) >= len(links)
    if directions is not None:
        is_reversed[: len(links)] = directions < 0
        notes.append(
            f"{table.name}: a 'direction' of 0 is taken as two-way, and −1 as against the link's own. "
            "To turn that off, give `columns={'direction': ''}`."
        )
    ends = np.where(is_reversed, ends[::-1, rows], ends[:, rows])
    network = cls(links, Source(features), nodes, ends[:, : len(links)], notes=tuple(notes))
    if len(two_way):
        names = pl.concat([links.cast(pl.String), links.gather(two_way).cast(pl.String) + REVERSE])
        if not names.is_unique().all():
            raise InputError(
                f"{table.name}: a link's name ends in {REVERSE!r}, which names an undirected link's other direction."
            )
        opposite = np.full(len(names), -1)
        opposite[two_way] = np.arange(len(links), len(names))
        network = replace(network, links=names, link_features=Source(features, rows), ends=ends, opposite=opposite)
    return network if shapes is None else replace(network, shapes=shapes.take(rows, is_reversed))


def link_codes(network: Streets, table: Table, column: str) -> Array:
    ids = table.ids(column)
    codes = network.codes(ids, "link").astype(np.int64)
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
    of_links, of_turns = _told_apart(network.link_features.table, table.without("from_link", "to_link", "node"))
    features = {
        "link_features": network.link_features._replace(table=of_links),
        "turn_features": Source(of_turns, rows[first]),
    }
    return replace(network, listed_turns=np.stack(np.divmod(keys, size)), **features)  # type: ignore[arg-type]


def _told_apart(links: Table, turns: Table) -> tuple[Table, Table]:
    """A name that both have also stands as link_NAME and turn_NAME. If no turn has a value, it is the links' own."""
    for name in [name for name in map(key, turns.frame.columns) if name in links]:
        if f"link_{name}" not in links and f"turn_{name}" not in turns:
            links, turns = (
                links.with_columns(**{f"link_{name}": links[name]}),
                turns.with_columns(**{f"turn_{name}": turns[name]}),
            )
        if turns[name].null_count() == len(turns):
            turns = turns.without(name)
    return links, turns


def _with_nodes(network: S, table: Table) -> S:
    nodes, _ = network.junctions(table.name)
    ids = table.ids("node")
    table.distinct(ids.codes, "node")
    rows = np.full(len(nodes) + 1, ABSENT, np.int32)  # The last takes the nodes that no link has.
    rows[ids.among(nodes)] = np.arange(len(table))
    features = Source(table.without("node"), rows[:-1])
    if rows[:-1].max() < 0:
        raise InputError(f"{table.name} has none of the links' nodes.")
    if "node_type" in table:
        is_zone = features.spread((table.text("node_type") == "centroid").fill_null(False).to_numpy() * 1, 0, 0) > 0
        network = replace(network, zones=is_zone) if is_zone.any() else network
    if "x" not in table and "y" not in table and table.frame.width > 1:
        return replace(network, node_features=features)
    points = np.column_stack([features.spread(table.numbers(axis, optional=True), np.nan, np.nan) for axis in "xy"])
    if np.isnan(points).all():
        raise InputError(f"{table.name} has coordinates for none of the links' nodes.")
    return replace(network, coordinates=points, node_features=features)


def _allowing(source: Source, size: int, mode: str | None, groups: Table | None) -> tuple[Array, set[str]]:
    """By link or turn: whether its `allowed_uses` take in a mode; and every use that is named. A blank allows all."""
    if not source.table.plays("allowed_uses"):
        return np.ones(size, bool), set()
    members = {} if groups is None else dict(zip(groups.text("use_group"), groups.text("uses"), strict=True))

    def uses(text: str | None, seen: frozenset[str] = frozenset()) -> set[str]:
        names = set(filter(None, map(str.strip, (text or "").replace(";", ",").replace("|", ",").split(",")))) - seen
        return names.union(*(uses(members.get(name), seen | names) for name in names))

    text = source.table.text("allowed_uses").fill_null("")
    listed = {value: uses(value) for value in text.unique()}
    allows = text.is_in([value for value, names in listed.items() if not names or "all" in names or mode in names])
    named = set().union(*listed.values()) if len({frozenset(names) for names in listed.values()}) > 1 or mode else set()
    return source.spread(allows.to_numpy() * 1, 1, 1) > 0, named


def _for_mode(network: S, published: Published, mode: str | None) -> S:
    mode = mode and mode.strip().lower()
    is_open, named = _allowing(network.link_features, len(network.links), mode, published.use_groups)
    turns, listed = network.turn_features, network.listed_turns
    if turns is not None and turns.rows is not None and listed is not None:
        kept, more = _allowing(turns, listed.shape[1], mode, published.use_groups)
        network = replace(network, listed_turns=listed[:, kept], turn_features=turns._replace(rows=turns.rows[kept]))
        named |= more
    if mode is None and named - {"all"}:
        raise InputError(
            f"{published.links.name}: 'allowed_uses' differ, so say who travels, with `mode`: {listing(sorted(named))}."
        )
    if mode is not None and mode not in named:
        known = f"They are {listing(sorted(named))}" if named else "No link or turn has any"
        raise InputError(f"`mode` is {mode!r}, which is not among the 'allowed_uses'. {known}.")
    return replace(network, mode=mode, closed=None if is_open.all() else np.flatnonzero(~is_open))


def _looks_geographic(points: Array, ends: Array) -> bool:
    """In range, not whole numbers, with short links, and not laid out from the origin."""
    known = points[~np.isnan(points).any(axis=1)]
    east, north = ((points[ends[1]] - points[ends[0]] + 180) % 360 - 180).T
    steps = np.hypot(east, north)
    if np.isnan(steps).all() or (np.abs(known) > [180, 90]).any() or (known == known.round()).all():
        return False
    return bool(np.nanmedian(steps) < 0.5 and np.hypot(*np.abs(known).min(axis=0)) > 1)


def _aligned(shapes: Shapes, points: Array | None, ends: Array) -> tuple[Shapes, Array]:
    """Shapes that run from tail to head, since two directions often share one; and the nodes' coordinates."""
    if points is None:
        # Whichever way the lines were drawn, a node lies at the end that most of its links have.
        nodes, tips = np.tile(ends.ravel(), 2), np.vstack([*shapes.ends, *shapes.ends[::-1]])
        votes = pl.DataFrame({"node": nodes, "x": tips[:, 0], "y": tips[:, 1], "vote": np.repeat([1.01, 1], ends.size)})
        best = votes.drop_nans().group_by("node", "x", "y").agg(pl.sum("vote")).sort("vote", "x", "y")
        points = np.full((ends.max() + 1, 2), np.nan)
        points[best["node"].to_numpy()] = best["x", "y"].to_numpy()
    forward, backward = (
        np.linalg.norm(shapes.ends - points[order], axis=2).sum(axis=0) for order in (ends, ends[::-1])
    )
    return shapes.take(np.arange(ends.shape[1]), backward < forward), points


def _located(network: S, stated: str | None, crs: str | None) -> S:
    points, shapes = network.coordinates, network.shapes
    if shapes is not None:
        shapes, points = _aligned(shapes, points, network.junctions().ends)
    if points is None:
        if stated is not None:
            raise InputError("`coordinates` has no effect without a table of nodes.")
        return network
    is_in_range = not (np.abs(points) > [360, 90]).any()
    if stated in ("lonlat", "projected"):
        is_geographic, crs = stated == "lonlat", None
    elif stated is not None:
        is_geographic, crs = geometry.is_geographic(stated), stated
    elif crs is not None and crs.upper().endswith(":4326") and is_in_range:
        is_geographic, crs = True, None
    else:  # The numbers decide, so that only a conversion needs the extra. GeoJSON claims degrees for any numbers.
        is_geographic = _looks_geographic(points, network.junctions().ends)
        crs = None if crs is None or crs.upper().endswith(":4326") else crs
    if is_geographic and not is_in_range:
        raise InputError("The nodes' x and y are not longitude and latitude, in that order.")
    return replace(network, coordinates=points, shapes=shapes, geographic=is_geographic, crs=crs)
