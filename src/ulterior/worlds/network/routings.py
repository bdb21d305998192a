"""The graphs that trips move on, from a network's plain arrays. `ends` has the nodes at each link's tail and head."""

from typing import NamedTuple

import numpy as np

from ...choice.ways import Routing
from ...errors import InputError
from ...kernels.histories import Histories
from ...kernels.jit import Array, pointers, ranges
from ...machine import require_memory


class Arcs(NamedTuple):
    """Some arcs of a `Routing`. An arc that only starts or ends a trip has no move and no link."""

    tail: Array
    head: Array
    move: Array | int = -1
    link: Array | int = -1


class Graph(NamedTuple):
    """A `Routing` with all of its arcs, in parts."""

    parts: list[Arcs]
    symbol: Array
    source: Array
    sink: Array

    def routing(self, moves: int, closed: Array | None, is_available: Array | None) -> Routing:
        """Without the arcs that enter `closed` links, or whose move is not available."""
        arcs = np.concatenate([np.broadcast_arrays(*part) for part in self.parts], axis=1).astype(np.int64)
        if closed is not None:
            arcs = arcs[:, ~np.isin(arcs[3], closed)]
        if is_available is not None:
            arcs = arcs[:, np.append(is_available, True)[arcs[2]]]
        if not arcs.size:
            raise InputError("The network has no turns: no link starts where another ends.")
        tail, head, move, link = np.take(arcs, np.argsort(arcs[0], kind="stable"), axis=1)
        symbol = self.symbol.astype(np.int64)
        return Routing(tail, head, len(symbol), moves, move, link, symbol, self.source, self.sink)


def turns_through(ends: Array, closed: Array | None) -> Array:
    """Every turn from a link to one that leaves its head, except at `closed` nodes."""
    tail, head = ends
    start = pointers(tail, ends.max() + 1)
    counts = np.diff(start)[head]
    if closed is not None:
        counts[closed[head]] = 0
    job = f"The {counts.sum():,} turns of this network"
    require_memory(300.0 * counts.sum(), job, "Give trips as nodes and use no turn feature, so that none is needed.")
    onward = np.argsort(tail, kind="stable")[ranges(start[head], counts)]
    return np.stack([np.repeat(np.arange(len(tail)), counts), onward])


def turn_arcs(histories: Histories, turns: Array, turning: bool) -> Arcs:
    """Between links, or between histories of links. Unless it is `turning`, a move is the link that is entered."""
    paths, start, turn, head = histories
    entered = turns[1, turn]
    tail = np.repeat(np.arange(len(paths)), np.diff(start))
    return Arcs(tail, head, np.arange(len(turn)) if turning else entered, entered)


def between_links(turns: Arcs, link_at: Array, link_count: int, has_history: bool) -> Graph:
    """For trips from link to link. `link_at` has the link at whose end each vertex of the `turns` stands."""
    links = np.arange(link_count)
    if not has_history:
        return Graph([turns], link_at, links, links)
    sink = len(link_at) + links
    exits = Arcs(np.arange(len(link_at)), sink[link_at])
    return Graph([turns, exits], np.append(link_at, np.full(link_count, -1)), links, sink)


def between_nodes(turns: Arcs, link_at: Array, ends: Array, node_count: int) -> Graph:
    """For trips from node to node. Entering a first link is a move, which comes after all the turns."""
    tail, head = ends
    links = np.arange(len(tail))
    source = len(link_at) + np.arange(node_count)
    sink = source + node_count
    entries = Arcs(source[tail], links, len(turns.tail) + links, links)
    exits = Arcs(np.arange(len(link_at)), sink[head[link_at]])
    symbol = np.append(head[link_at], np.full(2 * node_count, -1))
    return Graph([turns, entries, exits, Arcs(source, sink)], symbol, source, sink)


def over_nodes(ends: Array, node_count: int, is_zone: Array | None) -> Graph:
    """For trips from node to node where turns do not matter, so that the vertices are the nodes themselves."""
    tail, head = ends
    links, nodes = np.arange(len(tail)), np.arange(node_count)
    # A zone's outgoing links leave from a copy of it, which nothing enters.
    zones = nodes[:0] if is_zone is None else np.flatnonzero(is_zone)
    source = nodes.copy()
    source[zones] = node_count + np.arange(len(zones))
    arcs = [Arcs(source[tail], head, links, links), Arcs(source[zones], zones)]
    return Graph(arcs, np.append(nodes, np.full(len(zones), -1)), source, nodes)
