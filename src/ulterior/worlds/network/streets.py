"""What a network is made of: links, the turns between them, and their features."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl

from ...choice.ways import Routing
from ...data.expressions import mentioned
from ...data.labels import Ids, encode, find, labels_at
from ...data.lookup import find_sorted
from ...data.scope import condition
from ...data.sources import ZERO, BuiltIn, Source
from ...data.tables import key
from ...errors import InputError, listing
from ...kernels.histories import Histories, histories
from ...kernels.jit import Array, pointers
from ..base import BaseWorld
from .geometry import Shapes
from .names import Place, place_names, turned_round
from .routings import Arcs, Graph, between_links, between_nodes, over_nodes, turn_arcs, turns_through

_STRUCTURE = ("turns", "_histories", "turn_of", "link_of", "_by_ends", "angles", "_by_links", "_by_nodes")
_TURN_FEATURES = ("u_turn", "left_turn", "right_turn", "revisit")


class Junctions(NamedTuple):
    """The nodes, and where the links meet them."""

    labels: pl.Series
    ends: Array  # 2 × links: the nodes at each link's tail and head


class Loops(NamedTuple):
    """Clusters of short links, entering any of which costs more than its features say."""

    links: Array
    cluster: Array  # of each of those
    damping: Array  # by cluster
    traversals: Array  # by cluster: those observed, if its damping was fitted to them, and else 0


@dataclass(frozen=True, eq=False, repr=False)
class Streets(BaseWorld):
    """Its *moves* are the turns, then each link entered as the first of a trip that starts at a node.

    If it is not `turning`, it needs no turns to tell rewards apart, and its moves are its links.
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
    crs: str | None = None  # their system, if it is known and not WGS 84
    shapes: Shapes | None = None
    node_features: Source | None = None
    mode: str | None = None  # the use that it was read for
    closed: Array | None = None  # links
    loops: Loops | None = None
    losses: Array | None = None  # if trips have gaps: the chance that 0, 1, … places in a row go unrecorded
    available: str | None = None  # a condition on moves
    turning: bool = True
    history: int = 0
    notes: tuple[str, ...] = ()

    name = "network"
    where = "on a network"
    units = ("turn", "link")
    constant = "link_constant"

    def __post_init__(self) -> None:
        # Kernels do not check their indices, so a damaged file must stop here.
        for codes, labels in ((self.ends, self.nodes), (self.listed_turns, self.links)):
            if codes is not None and codes.size and (labels is None or codes.min() < 0 or codes.max() >= len(labels)):
                raise ValueError("a link or a turn leads nowhere")
        if self.ends is not None and self.ends.shape != (2, len(self.links)):
            raise ValueError("the links do not match their ends")
        if self.losses is not None and not (self.losses.ndim == 1 and len(self.losses) and (self.losses > 0).all()):
            raise ValueError("the losses are no probabilities")

    def alike(self, **changes: Any) -> Self:
        """With changes that leave its links and turns as they are, so that its graphs need not be made again."""
        other = replace(self, **changes)
        kept = _STRUCTURE if self.available is None else _STRUCTURE[:-2]
        vars(other).update({name: value for name, value in vars(self).items() if name in kept})
        return other

    @property
    def outline(self) -> str:
        parts = [f"{len(self.links):,} links"]
        if self.nodes is not None:
            parts.append(f"{len(self.nodes):,} nodes")
        if self.coordinates is not None:
            parts.append("longitude and latitude" if self.geographic else "projected coordinates")
        if self.history:
            parts.append(f"history {self.history}")
        return ", ".join(parts)

    def junctions(self, need: str = "A trip between nodes") -> Junctions:
        if self.ends is None or self.nodes is None:
            raise InputError(f"{need} needs the columns from_node and to_node in the links table.")
        return Junctions(self.nodes, self.ends)

    def labels(self, unit: str) -> pl.Series:
        return self.links if unit == "link" else self.junctions().labels

    def codes(self, ids: Ids, unit: str) -> Array:
        """Of links or nodes; −1 for those that it lacks. An undirected edge may be named from either end."""
        codes = ids.among(self.labels(unit))
        if unit == "node" or self.opposite is None or codes.min(initial=0) >= 0:
            return codes
        nodes, ends = self.junctions()
        names = turned_round(self.links, *(nodes.gather(end) for end in ends))
        edges = np.flatnonzero((names.is_not_null() & names.is_first_distinct()).to_numpy() & (self.opposite >= 0))
        others = np.append(self.opposite[edges], -1)[np.append(find(ids.labels, names.gather(edges)), -1)[ids.codes]]
        return np.where(codes < 0, others, codes).astype(np.int32)

    def locate(self, places: Place | Iterable[Place], unit: str) -> Array:
        """The codes of places that a caller passed; an unknown one is an error."""
        names = place_names(places)
        codes = self.codes(encode(pl.Series(names, dtype=pl.String)), unit)
        if (codes < 0).any():
            raise InputError(
                f"There is no {unit} {names[codes.argmin()]!r}. Known: {listing(self.labels(unit).head(6))}, …."
            )
        return codes.astype(np.int64)

    @property
    def damping(self) -> Array:
        """By link."""
        damping = np.zeros(len(self.links))
        if self.loops is not None:
            damping[self.loops.links] = self.loops.damping[self.loops.cluster]
        return damping

    @property
    def lines(self) -> Shapes:
        """Each link's shape, or else the straight line between its nodes."""
        if self.coordinates is None:
            raise InputError("That needs a network with coordinates. Give them with `nodes`.")
        straight = Shapes.straight(self.coordinates[self.junctions().ends.T])
        return straight if self.shapes is None else self.shapes.filled(straight)

    @cached_property
    def turns(self) -> Array:
        """2 × turns: from and to, sorted."""
        return turns_through(self.junctions().ends, self.zones) if self.listed_turns is None else self.listed_turns

    @cached_property
    def _histories(self) -> Histories:
        return histories(pointers(self.turns[0], len(self.links)), self.turns[1], self.history)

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
    def place_labels(self) -> pl.Series:
        return self.links

    @property
    def moves(self) -> int:
        return len(self.link_of)

    def _links_before(self) -> Array:
        """By turning move: the links that it remembers and the one that it leaves, oldest first."""
        return np.repeat(self._histories.paths, np.diff(self._histories.start), axis=0)

    @property
    def pairs(self) -> pl.DataFrame:
        """The link that each move enters and the one that it leaves, if any. Arrays by move follow its rows.

        Examples:
            >>> network.pairs.columns
            ['from_link', 'to_link']
        """
        entered = self.links.gather(self.link_of)
        if not self.turning:
            return pl.DataFrame({"link": entered})
        before = self._links_before()
        before = np.pad(before, ((0, self.moves - len(before)), (0, 0)), constant_values=-1)
        names = [f"link_{back}_before" for back in range(self.history, 0, -1)] + ["from_link"]
        columns = [labels_at(self.links, codes).alias(name) for name, codes in zip(names, before.T, strict=True)]
        return pl.DataFrame([*columns, entered.alias("to_link")])

    @cached_property
    def sources(self) -> Sequence[Source]:
        """A node's columns are those of the links that end there, unless a link or a turn has the name."""
        sources = [self.link_features.through(self.link_of)]
        if self.turn_features is not None and self.turn_features.rows is not None:
            rows = np.append(self.turn_features.rows, [ZERO, ZERO])[self.turn_of]
            sources.append(Source(self.turn_features.table, rows))
        if self.node_features is not None:
            taken = [*(name for source in sources for name in source.table.frame.columns), *self.built_in()]
            by_node = self.node_features._replace(table=self.node_features.table.without(*taken))
            sources.append(by_node.through(self.junctions().ends[1, self.link_of]))
        return sources

    @property
    def out_degree(self) -> Array:
        """By link: the turns that leave it."""
        if self.listed_turns is not None:
            return np.bincount(self.listed_turns[0], minlength=len(self.links))
        nodes, (tail, head) = self.junctions()
        leaving = np.bincount(tail, minlength=len(nodes))
        return (leaving if self.zones is None else leaving * ~self.zones)[head]

    @cached_property
    def angles(self) -> Array:
        """Each turn's angle at its junction, in degrees, positive to the left."""
        if self.coordinates is None:
            raise InputError("left_turn and right_turn need the nodes' coordinates. Give them with `nodes`.")
        nodes, ends = self.junctions("A turn's angle")
        points = self.coordinates[ends]
        unknown = np.isnan(points).any(axis=2)
        if unknown.any():
            node = str(nodes[int(ends[unknown][0])])
            raise InputError(f"Node {node!r} has no coordinates, which left_turn and right_turn need.")
        leaving, arriving = self.lines.headings(self.geographic)
        return np.angle(leaving[self.turns[1]] * arriving[self.turns[0]].conj() + 0.0, deg=True)

    def built_in(self) -> BuiltIn:
        def u_turn() -> Source:
            tail, head = self.junctions("u_turn").ends
            return Source.built_in("u_turn", tail[self.turns[0]] == head[self.turns[1]], self.turn_of)

        def turn(name: str, sign: int) -> Source:
            angles = sign * self.angles
            return Source.built_in(name, (angles >= 40) & (angles <= 177), self.turn_of)

        def revisit() -> Source:
            again = (self._links_before() == self.turns[1, self._histories.arc, None]).any(axis=1)
            return Source.built_in("revisit", again, np.where(self.turn_of < 0, ZERO, np.arange(self.moves)))

        features = {
            "link_constant": lambda: Source.built_in("link_constant", np.ones(1), np.zeros(self.moves, np.int32)),
            "out_degree": lambda: Source.built_in("out_degree", self.out_degree, self.link_of),
            "u_turn": u_turn,
            "left_turn": lambda: turn("left_turn", 1),
            "right_turn": lambda: turn("right_turn", -1),
        }
        return {**features, "revisit": revisit} if self.history else features

    def describe(self, move: int) -> str:
        entered = f"link {str(self.links[int(self.link_of[move])])!r}"
        if self.turn_features is None or self.turn_of[move] < 0:
            return entered
        return f"the turn from link {str(self.links[int(self.turns[0, self.turn_of[move]])])!r} to {entered}"

    @property
    def _shapes(self) -> str:
        return f"an array of {len(self.links)} links or {self.moves} moves"

    def _by_move(self, values: Array) -> Array:
        by_link = values.shape == (len(self.links),) and len(values) != self.moves
        return values[self.link_of] if by_link else super()._by_move(values)

    def simplest_for(self, columns: Sequence[str]) -> Self:
        """Without its turns, if these features do not need them. A graph with hubs has millions."""
        names = mentioned([*columns, self.available or ""])
        by_turn = any(key(name) in _TURN_FEATURES and name not in self.link_features.table for name in names)
        return self.with_turning(by_turn or self.listed_turns is not None or self.history > 0)

    def with_turning(self, turning: bool) -> Self:
        return self if turning == self.turning else self._other_turning

    @cached_property
    def _other_turning(self) -> Self:
        return replace(self, turning=not self.turning)

    def both_ways(self, links: Array) -> tuple[Array, Array]:
        """The links and the other directions of the undirected ones, and which of `links` each came from."""
        others = np.full(len(links), -1) if self.opposite is None else self.opposite[links]
        extra = np.flatnonzero((others >= 0) & ~np.isin(others, links))
        return np.append(links, others[extra]), np.append(np.arange(len(links)), extra)

    @cached_property
    def lengths(self) -> Array | None:
        """The `length` column, if every link has a usable one."""
        table, rows = self.link_features[:2]
        try:
            lengths = table.amounts("length")
        except InputError:
            return None
        return lengths if rows is None else lengths[rows]

    @property
    def lengths_or_ones(self) -> Array:
        return np.ones(len(self.links)) if self.lengths is None else self.lengths

    @cached_property
    def _by_ends(self) -> tuple[Array, Array, Array]:
        tail, head = self.junctions().ends
        return np.unique(tail << 32 | head, return_index=True, return_inverse=True)

    @property
    def first_parallel(self) -> Array:
        """By link: the first link between the same two nodes."""
        _, first, group_of = self._by_ends
        return first[group_of]

    def link_between(self, tails: Array, heads: Array) -> Array:
        """The first link from each tail to each head, or −1."""
        known, first, _ = self._by_ends
        found = find_sorted(tails.astype(np.int64) << 32 | heads, known)
        return np.where(found >= 0, first[found], -1)

    def routing(self, unit: str) -> Routing:
        return self._by_links if unit == "link" else self._by_nodes

    def _routing(self, graph: Graph) -> Routing:
        is_available = None if self.available is None else condition(self, self.available)
        return graph.routing(self.moves, self.closed, is_available)

    @property
    def link_at(self) -> Array:
        """For each of the first vertices of a graph of turns: the link at whose end it stands."""
        return self._histories.paths[:, -1]

    @property
    def _turn_arcs(self) -> Arcs:
        return turn_arcs(self._histories, self.turns, self.turning)

    @cached_property
    def _by_links(self) -> Routing:
        return self._routing(between_links(self._turn_arcs, self.link_at, len(self.links), self.history > 0))

    @cached_property
    def _by_nodes(self) -> Routing:
        labels, ends = self.junctions()
        if not self.turning:
            return self._routing(over_nodes(ends, len(labels), self.zones))
        return self._routing(between_nodes(self._turn_arcs, self.link_at, ends, len(labels)))
