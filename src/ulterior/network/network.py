"""A network: links, the turns between them, their features, and the graphs that trips move on."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from ..data.features import ZERO, Selection, Source
from ..data.labels import locate
from ..data.tables import Names, Reader, Table, key
from ..errors import InputError, listing, require_memory
from ..kernels.histories import Histories, histories
from ..kernels.jit import Array, pointers, ranges
from ..kernels.paths import Graph

TURN_FEATURES = ("u_turn", "left_turn", "right_turn", "revisit")


@dataclass(frozen=True, eq=False)
class Routing(Graph):
    """The graph for trips given as links, or as nodes; those are its *places*."""

    move: Array  # by arc: whose reward it earns, or −1
    link: Array  # by arc: the link that it enters, or −1
    symbol: Array  # by vertex: the place that a trip records there, or −1
    source: Array  # by place: the vertex where a trip starts
    sink: Array  # and where it ends

    def rewards(self, by_move: Array) -> Array:
        return np.append(by_move, 0.0)[self.move]

    def by_move(self, by_arc: Array, moves: int) -> Array:
        return np.bincount(self.move + 1, by_arc, moves + 1)[1:]


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Directed links and the turns allowed between them. Build one with `from_tables` or `from_graph`.

    Its *moves* are the turns, then each link entered as the first of a trip that starts at a node.
    A network that is not `turning` needs no turns to tell rewards apart, and its moves are its links.
    """

    links: pl.Series
    link_features: Source
    nodes: pl.Series | None = None
    ends: Array | None = None  # 2 × links: the nodes at each link's tail and head
    listed_turns: Array | None = None  # 2 × turns, sorted; None allows every turn through a node
    turn_features: Source | None = None
    zones: Array | None = None  # by node: whether a trip may only start or end there
    opposite: Array | None = None  # by link: its other direction, if the two share one name; else −1
    coordinates: Array | None = None  # nodes × 2
    geographic: bool = False  # whether those are longitude and latitude
    closed: Array | None = None  # links
    turning: bool = True
    history: int = 0
    notes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        # Kernels do not check their indices, so a damaged file must stop here.
        for codes, labels in ((self.ends, self.nodes), (self.listed_turns, self.links)):
            if (
                codes is not None
                and codes.size
                and (labels is None or not 0 <= codes.min() <= codes.max() < len(labels))
            ):
                raise ValueError("a link or a turn leads nowhere")

    def __repr__(self) -> str:
        parts = [f"{len(self.links):,} links"] + [f"{len(self.nodes):,} nodes" for _ in [0] if self.nodes is not None]
        if self.coordinates is not None:
            parts.append("longitude and latitude" if self.geographic else "projected coordinates")
        return f"Network({', '.join(parts + [f'history {self.history}'] * bool(self.history))})"

    @classmethod
    def from_tables(
        cls,
        links: Any,
        turns: Any = None,
        nodes: Any = None,
        *,
        coordinates: str | None = None,
        columns: Names | Reader | None = None,
    ) -> "Network":
        """From tables of links, turns and nodes; TNTP files; a GMNS folder or its tables; or a GraphML file.

        `coordinates` is "lonlat" or "projected"; by default the numbers decide.
        """
        from .formats import read_network

        return read_network(
            links, turns, nodes, coordinates, columns if isinstance(columns, Reader) else Reader(columns)
        )

    @classmethod
    def from_graph(cls, graph: Any, *, coordinates: str | None = None) -> "Network":
        """From a NetworkX or OSMnx graph. The link for edge (u, v, key) is named `u-v-key`."""
        return cls.from_tables(graph, coordinates=coordinates)

    @cached_property
    def turns(self) -> Array:
        """2 × turns: from and to, sorted."""
        return self.listed_turns if self.listed_turns is not None else turns_through(self._ends(), self.zones)

    @cached_property
    def _histories(self) -> Histories:
        return histories(pointers(self.turns[0], len(self.links)), self.turns[1], self.history)

    def _ends(self, need: str = "A trip between nodes") -> Array:
        if self.ends is None:
            raise InputError(f"{need} needs the columns from_node and to_node in the links table.")
        return self.ends

    @cached_property
    def turn_of(self) -> Array:
        """By move: its turn, or ZERO for a trip's first link."""
        entries = np.full(0 if self.ends is None else len(self.links), ZERO)
        return np.concatenate([self._histories.arc, entries]) if self.turning else entries

    @cached_property
    def link_of(self) -> Array:
        """By move: the link that it enters."""
        entries = np.arange(0 if self.ends is None else len(self.links))
        return np.concatenate([self.turns[1, self._histories.arc], entries]) if self.turning else entries

    @property
    def place_of(self) -> Array:
        return self.link_of

    @property
    def moves(self) -> int:
        return len(self.link_of)

    @property
    def pairs(self) -> pl.DataFrame:
        """The link that each move enters and the one that it leaves, if any."""
        frame = pl.DataFrame({"link": self.links.gather(self.link_of)})
        if not self.turning:
            return frame
        past = np.repeat(self._histories.paths, np.diff(self._histories.start), axis=0)
        past = np.pad(past, ((0, self.moves - len(past)), (0, 0)), constant_values=-1)
        names = [f"link_{back}_before" for back in range(self.history, 0, -1)] + ["from_link"]
        columns = (
            self.links.gather(pl.Series(codes).replace(-1, None)).alias(name)
            for name, codes in zip(names, past.T, strict=True)
        )
        return pl.DataFrame([*columns, frame["link"].alias("to_link")])

    @cached_property
    def sources(self) -> tuple[Source, ...]:
        by_link = self.link_features.through(self.link_of)
        if self.turn_features is None:
            return (by_link,)
        return by_link, Source(self.turn_features.table, np.append(self.turn_features.rows, [ZERO, ZERO])[self.turn_of])  # type: ignore[arg-type]

    def _angles(self) -> Array:
        """Each turn's angle in degrees, positive to the left."""
        if self.coordinates is None:
            raise InputError("left_turn and right_turn need the nodes' coordinates. Give them with --nodes.")
        start, stop = self.coordinates[ends := self._ends("A turn's angle")]
        if (unknown := np.isnan(self.coordinates[ends]).any(axis=2)).any():
            node = self.nodes[int(ends[unknown][0])]  # type: ignore[index]
            raise InputError(f"Node {str(node)!r} has no coordinates, which left_turn and right_turn need.")
        east, north = (stop - start).T
        if self.geographic:
            east = ((east + 180) % 360 - 180) * np.cos(np.radians((start + stop)[:, 1] / 2))
        heading = east + 1j * north
        return np.angle(heading[self.turns[1]] * heading[self.turns[0]].conj() + 0.0, deg=True)

    def built_in(self) -> Mapping[str, Callable[[], Source]]:
        def source(name: str, values: Any, rows: Array) -> Source:
            return Source(Table("The built-in features", pl.DataFrame({name: values})), rows)

        def u_turn() -> Source:
            tail, head = self._ends("u_turn")
            return source("u_turn", tail[self.turns[0]] == head[self.turns[1]], self.turn_of)

        def turn(name: str, sign: int) -> Source:
            angles = sign * self._angles()
            return source(name, (angles >= 40) & (angles <= 177), self.turn_of)

        def revisit() -> Source:
            paths, start, arc, _ = self._histories
            again = (np.repeat(paths, np.diff(start), axis=0) == self.turns[1, arc, None]).any(axis=1)
            return source("revisit", again, np.where(self.turn_of < 0, ZERO, np.arange(self.moves)))

        return {
            "link_constant": lambda: source("link_constant", [1.0], np.zeros(self.moves, np.int32)),
            "u_turn": u_turn,
            "left_turn": lambda: turn("left_turn", 1),
            "right_turn": lambda: turn("right_turn", -1),
            **({"revisit": revisit} if self.history else {}),
        }

    def describe(self, move: int) -> str:
        entered = f"link {str(self.links[int(self.link_of[move])])!r}"
        if self.turn_features is None or self.turn_of[move] < 0:
            return entered
        return f"the turn from link {str(self.links[int(self.turns[0, self.turn_of[move]])])!r} to {entered}"

    def simplest_for(self, columns: Sequence[str]) -> "Network":
        """Without its turns, if these features do not need them. A graph with hubs has millions."""
        by_turn = any(key(name) in TURN_FEATURES and name not in self.link_features.table for name in columns)
        return self if by_turn or self.listed_turns is not None or self.history else self._unturned

    @cached_property
    def _unturned(self) -> "Network":
        return replace(self, turning=False)

    def keeping(self, selection: Selection) -> "Network":
        """The network with only these feature columns and its lengths, as a model file holds it."""
        by_turn = self.turn_features and self.turn_features.keeping(selection)
        length = ["length"] * (self.lengths is not None)
        return replace(self, link_features=self.link_features.keeping(selection, *length), turn_features=by_turn)

    def with_features(self, links: Any) -> "Network":
        """The same network with the values in a table of `link` and feature columns, for the links listed."""
        table, (own, rows) = Reader()(links, "changed links"), self.link_features
        codes, frame = ((ids := table.ids("link")).among(self.links), own.frame if rows is None else own.frame[rows])
        if codes.min() < 0:
            raise table.error(codes.argmin(), f"link {ids(codes.argmin())} is not in the network.")
        table.distinct(codes, "link")
        codes, rows = self._both_ways(codes)
        for name in table.other_than("link"):
            if name not in own:
                raise InputError(
                    f"{table.name} has a column {name!r}, and the network has only {listing(own.frame.columns)}."
                )
            old = frame[own[name].name].cast(pl.String).clone()
            frame = frame.with_columns(
                old.scatter(np.sort(codes), table[name].cast(pl.String).gather(rows[np.argsort(codes)]))
            )
        return replace(self, link_features=Source(Table(f"{own.name} with {table.name}", frame)))

    def _both_ways(self, links: Array) -> tuple[Array, Array]:
        """The links and the other directions of the undirected ones, and which of `links` each came from."""
        others = np.full(len(links), -1) if self.opposite is None else self.opposite[links]
        extra = np.flatnonzero((others >= 0) & ~np.isin(others, links))
        return np.append(links, others[extra]), np.append(np.arange(len(links)), extra)

    def closing(self, links: Any) -> "Network":
        """The same network with no way into these links."""
        return replace(
            self,
            closed=np.union1d(
                self._both_ways(locate(links, self.links, "link"))[0], [] if self.closed is None else self.closed
            ).astype(int),
        )

    @cached_property
    def lengths(self) -> Array | None:
        """The `length` column, if every link has a usable one."""
        table, rows = self.link_features
        try:
            return table.amounts("length")[slice(None) if rows is None else rows]
        except InputError:
            return None

    @cached_property
    def _by_ends(self) -> tuple[Array, Array, Array]:
        tail, head = self._ends()
        return np.unique(tail << 32 | head, return_index=True, return_inverse=True)

    @property
    def first_parallel(self) -> Array:
        """By link: the first link between the same two nodes."""
        return self._by_ends[1][self._by_ends[2]]

    def link_between(self, tails: Array, heads: Array) -> Array:
        """The first link from each tail to each head, or −1."""
        known, first, _ = self._by_ends
        places = np.minimum(np.searchsorted(known, wanted := tails.astype(np.int64) << 32 | heads), len(known) - 1)
        return np.where(known[places] == wanted, first[places], -1)

    def places(self, unit: str) -> pl.Series:
        if unit == "link":
            return self.links
        self._ends()
        assert self.nodes is not None
        return self.nodes

    def routing(self, unit: str) -> Routing:
        return self._by_links if unit == "link" else self._by_nodes

    def _routing(self, parts: list[tuple[Any, ...]], symbol: Array, source: Array, sink: Array) -> Routing:
        """From arcs given in parts, each of tail, head, move and link."""
        arcs = np.concatenate([np.broadcast_arrays(*part) for part in parts], axis=1).astype(np.int64)
        arcs = arcs if self.closed is None else arcs[:, ~np.isin(arcs[3], self.closed)]
        if not arcs.size:
            raise InputError("The network has no turns: no link starts where another ends.")
        tail, head, move, link = np.take(arcs, np.argsort(arcs[0], kind="stable"), axis=1)
        return Routing(tail, head, len(symbol), move, link, symbol.astype(np.int64), source, sink)

    def _turn_arcs(self) -> tuple[tuple[Array, ...], Array]:
        """The arcs between links, or between histories of links, and each vertex's link."""
        paths, start, arc, head = self._histories
        entered = self.turns[1, arc]
        tail = np.repeat(np.arange(len(paths)), np.diff(start))
        return (tail, head, np.arange(len(arc)) if self.turning else entered, entered), paths[:, -1]

    @cached_property
    def _by_links(self) -> Routing:
        (arcs, link), own = self._turn_arcs(), np.arange(len(self.links))
        if not self.history:
            return self._routing([arcs], link, own, own)
        sink = len(link) + own
        return self._routing(
            [arcs, (np.arange(len(link)), sink[link], -1, -1)], np.append(link, 0 * own - 1), own, sink
        )

    @cached_property
    def _by_nodes(self) -> Routing:
        (tail, head), links, nodes = (self._ends(), np.arange(len(self.links)), np.arange(len(self.places("node"))))
        if not self.turning:
            # A zone's outgoing links leave from a copy of it, which nothing enters.
            zones, source = nodes[:0] if self.zones is None else np.flatnonzero(self.zones), nodes.copy()
            source[zones] = len(nodes) + np.arange(len(zones))
            inside = np.append(nodes, 0 * zones - 1)
            return self._routing(
                [(source[tail], head, links, links), (source[zones], zones, -1, -1)], inside, source, nodes
            )
        arcs, link = self._turn_arcs()
        source, sink = len(link) + nodes, len(link) + len(nodes) + nodes
        entries = source[tail], links, self.moves - len(links) + links, links
        exits = np.arange(len(link)), sink[head[link]], -1, -1
        symbol = np.append(head[link], np.full(2 * len(nodes), -1))
        return self._routing([arcs, entries, exits, (source, sink, -1, -1)], symbol, source, sink)


def turns_through(ends: Array, closed: Array | None) -> Array:
    """Every turn from a link to one that leaves its head, except at `closed` nodes."""
    tail, head = ends
    start = pointers(tail, ends.max() + 1)
    counts = np.diff(start)[head] * (True if closed is None else ~closed[head])
    job = f"The {counts.sum():,} turns of this network"
    require_memory(300.0 * counts.sum(), job, "Give trips as nodes and use no turn feature, so that none is needed.")
    return np.stack(
        [np.repeat(np.arange(len(tail)), counts), np.argsort(tail, kind="stable")[ranges(start[head], counts)]]
    )
