"""Networks as they are published, in files, folders and graphs, as tables of links, turns and nodes."""

import os
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import polars as pl

from ...data.files import file_ending
from ...data.formats import TableLike
from ...data.reader import Reader
from ...data.tables import Table
from . import graphs, layers, tntp
from .names import renamed, standard

if TYPE_CHECKING:
    import networkx

LinksLike: TypeAlias = "TableLike | networkx.Graph"


class Published(NamedTuple):
    links: Table
    turns: Table | None
    nodes: Table | None
    crs: str | None = None
    first_through: int = 0  # nodes with lower numbers are zones
    use_groups: Table | None = None


def _crs_of(frame: object) -> str | None:
    """A GeoDataFrame's."""
    crs = getattr(frame, "crs", None) if hasattr(frame, "set_crs") else None
    return None if crs is None else str(crs)


def _gmns(folder: Path, turns: Any, nodes: Any, reader: Reader) -> Published:
    def optional(name: str) -> Table | None:
        return reader(folder / name, name) if (folder / name).is_file() else None

    links, shapes, config = reader(folder / "link.csv", "links"), optional("geometry.csv"), optional("config.csv")
    if shapes is not None and "geometry_id" in links and "geometry" in shapes:
        ids = shapes.ids("geometry_id")
        shapes.distinct(ids.codes, "geometry_id")
        rows = pl.Series(links.ids("geometry_id", optional=True).among(ids.labels.gather(ids.codes))).replace(-1, None)
        shared = shapes["geometry"].gather(rows)
        links = links.with_columns(geometry=links["geometry"].fill_null(shared) if "geometry" in links else shared)
    crs = config["crs"].cast(pl.String)[0] if config is not None and "crs" in config else None
    crs = f"EPSG:{crs.strip()}" if crs and crs.strip().isdecimal() else crs
    turns = optional("movement.csv") if turns is None else turns
    nodes = optional("node.csv") if nodes is None else nodes
    return Published(links, turns, nodes, crs or None, use_groups=optional("use_group.csv"))


def _by_format(links: Any, turns: Any, nodes: Any, reader: Reader) -> Published:
    """Its tables may still be in whatever form they were given."""
    if graphml := file_ending(links, ".graphml"):
        links = graphs.read_graphml(graphml)
    if hasattr(links, "is_multigraph"):
        tables: Any = graphs.graph_tables(links)
        return Published(tables.links, turns, tables.nodes if nodes is None else nodes, tables.crs)
    if path := file_ending(links, ".tntp"):
        table, first_through = tntp.read_links(path)
        return Published(table, turns, nodes, first_through=first_through)
    if layers.is_layer(links):
        table, crs = layers.read_layer(Path(links), "LineString")
        return Published(table, turns, nodes, crs)
    if isinstance(links, str | os.PathLike) and (Path(links) / "link.csv").is_file():
        return _gmns(Path(links), turns, nodes, reader)
    return Published(links, turns, nodes, _crs_of(links))


def read_published(links: LinksLike, turns: "TableLike | None", nodes: Any, reader: Reader) -> Published:
    """The links and the nodes have our names for their columns."""
    found = _by_format(links, turns, nodes, reader)
    is_read = isinstance(links, str | os.PathLike) and Path(links).is_dir() and isinstance(found.links, Table)

    def table(source: Any, role: str) -> Table:
        return source if is_read and isinstance(source, Table) else reader(source, role)

    nodes, crs = found.nodes, found.crs or _crs_of(nodes)
    if path := file_ending(nodes, ".tntp"):
        nodes = tntp.read_nodes(path)
    elif layers.is_layer(nodes):
        nodes, own = layers.read_layer(Path(str(nodes)), "Point")
        crs = crs or own
    return found._replace(
        links=standard(table(found.links, "links"), with_ends=True),
        turns=None if found.turns is None else table(found.turns, "turns"),
        nodes=None if nodes is None else renamed(standard(table(nodes, "nodes")), {"node": ["osmid", "id"]}),
        crs=crs,
    )
