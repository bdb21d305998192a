"""NetworkX and OSMnx graphs, and GraphML files, as tables."""

from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...errors import InputError, needs_extra
from .names import place_name

if TYPE_CHECKING:
    import networkx


class GraphTables(NamedTuple):
    links: dict[str, object]
    nodes: dict[str, object] | None  # if they have coordinates
    coordinates: str | None  # "lonlat", if the graph says so


def read_graphml(path: Path) -> "networkx.Graph":
    with needs_extra("graphs", "Reading GraphML"):
        import networkx
    try:
        return networkx.read_graphml(path, force_multigraph=True)
    except (OSError, SyntaxError, ValueError, LookupError, TypeError, networkx.NetworkXError) as error:
        raise InputError(f"{path} cannot be read as GraphML: {error}.") from None


def _attribute(value: object) -> str | None:
    """An edge's attribute as text. OSMnx merges ways into lists, in no fixed order, which GraphML spells out."""
    if isinstance(value, str) and value.startswith("[") and value.endswith("]"):
        value = [part.strip(" '\"") for part in value[1:-1].split(",")]
    if isinstance(value, list | tuple | set):
        return "|".join(sorted(set(map(str, value))))
    return None if value is None or value != value else str(value)


def graph_tables(graph: "networkx.Graph") -> GraphTables:
    edges = list(graph.edges(keys=True, data=True) if graph.is_multigraph() else graph.edges(data=True))
    names = dict.fromkeys(str(name) for *_, data in edges for name in data if name != "geometry")
    links: dict[str, object] = {name: [_attribute(data.get(name)) for *_, data in edges] for name in names}
    links |= {
        "link": [place_name(edge[:-1]) for edge in edges],
        "from_node": [str(edge[0]) for edge in edges],
        "to_node": [str(edge[1]) for edge in edges],
        "directed": [graph.is_directed()] * len(edges),
    }
    x, y = ([_attribute(data.get(axis)) for data in graph.nodes.values()] for axis in "xy")
    nodes: dict[str, object] = {"node": list(map(str, graph.nodes)), "x": x, "y": y}
    crs = str(graph.graph.get("crs", "")).lower()
    return GraphTables(
        links, nodes if any(x) else None, "lonlat" if crs.endswith(":4326") or "longlat" in crs else None
    )
