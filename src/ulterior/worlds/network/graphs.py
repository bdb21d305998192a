"""NetworkX and OSMnx graphs, and GraphML files, as tables."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...errors import InputError, needs_extra
from .names import place_name

if TYPE_CHECKING:
    import networkx


class GraphTables(NamedTuple):
    links: dict[str, object]
    nodes: dict[str, object] | None  # if they have attributes
    crs: str | None


def read_graphml(path: Path) -> "networkx.Graph":
    with needs_extra("graphs", "Reading GraphML"):
        import networkx
    try:
        return networkx.read_graphml(path, force_multigraph=True)
    except (OSError, SyntaxError, ValueError, LookupError, TypeError, networkx.NetworkXError) as error:
        raise InputError(f"{path} cannot be read as GraphML: {error}.") from None


def _attribute(value: object) -> str | None:
    """As text. OSMnx merges ways into lists, which GraphML spells out in the same way."""
    if isinstance(value, list | tuple | set):
        return str(list(map(str, value)))
    return None if value is None or value != value else str(value)


def _columns(items: list[dict[str, object]], defaults: dict[str, object]) -> dict[str, object]:
    names = dict.fromkeys(name for data in [defaults, *items] for name in data)
    return {str(name): [_attribute(data.get(name, defaults.get(name))) for data in items] for name in names}


def graph_tables(graph: "networkx.Graph") -> GraphTables:
    edges = list(graph.edges(keys=True, data=True) if graph.is_multigraph() else graph.edges(data=True))
    links = _columns([data for *_, data in edges], graph.graph.get("edge_default", {})) | {
        "link": [place_name(edge[:-1]) for edge in edges],
        "from_node": [str(edge[0]) for edge in edges],
        "to_node": [str(edge[1]) for edge in edges],
        "directed": [graph.is_directed()] * len(edges),
    }
    nodes = _columns(list(graph.nodes.values()), graph.graph.get("node_default", {}))
    crs = str(graph.graph.get("crs", ""))
    crs = "EPSG:4326" if "longlat" in crs.lower() else crs
    return GraphTables(links, nodes | {"node": list(map(str, graph.nodes))} if nodes else None, crs or None)
