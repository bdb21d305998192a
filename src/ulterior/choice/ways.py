"""The graph that trips move on, and every way through it that a recorded trip allows."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..data.labels import encode_integers
from ..kernels import lattice, tallies
from ..kernels.jit import Array, in_parallel, pointers, ranges
from ..kernels.paths import Graph, Pairs


class Lattice(NamedTuple):
    """What `kernels.lattice.build` returns."""

    vertices: Array
    sources: Array
    targets: Array
    keys: Array
    marks: Array
    log_choices: Array

    @property
    def edges(self) -> tuple[Array, Array, Array]:
        return self.sources, self.targets, self.keys

    def forward(self, weights: Array) -> tuple[Array, Array]:
        """The log weight of all ways to each node, and through each trip."""
        alpha, totals = np.empty(len(self.vertices)), np.empty(len(self.log_choices))
        if len(totals):
            lattice.forward(self.edges, self.marks, weights, alpha, totals)
        return alpha, totals


@dataclass(frozen=True, eq=False)
class Routing(Graph):
    """The graph for trips given as links, or as nodes; those are its *places*."""

    moves: int
    move: Array  # by arc: whose reward it earns, or −1
    link: Array  # by arc: the link that it enters, or −1
    symbol: Array  # by vertex: the place that a trip records there, or −1
    source: Array  # by place: the vertex where a trip starts
    sink: Array  # and where it ends

    def rewards(self, by_move: Array) -> Array:
        return np.append(by_move, 0.0)[self.move]

    def by_move(self, by_arc: Array) -> Array:
        return np.bincount(self.move + 1, by_arc, self.moves + 1)[1:]

    def pairs(self, origins: Array, destinations: Array) -> Pairs:
        return Pairs(self.source[origins], self.sink[destinations])

    @cached_property
    def _vertices_by_place(self) -> tuple[Array, Array]:
        shown = np.flatnonzero(self.symbol >= 0)
        return pointers(self.symbol[shown], len(self.source)), shown[np.argsort(self.symbol[shown], kind="stable")]

    def lattice(self, bounds: Array, places: Array, bridging: bool) -> Lattice:
        """For the trips that recorded places[bounds[t] : bounds[t + 1]]."""
        graph = (self.indptr, self.head, self.symbol, *self._vertices_by_place)
        return Lattice(*lattice.build(graph, bridging, self.source[places[bounds[:-1]]], bounds, places))


class Ways(NamedTuple):
    """A trip's steps are *keys*: arcs or, where there are gaps, the `bridges` between recorded vertices.

    A trip with one way is a list of keys. The others, `open`, have a lattice.
    """

    keys: Array
    bounds: Array
    open: Array
    lattice: Lattice
    bridges: Pairs | None
    gaps: int  # steps that no arc makes
    log_choices: Array  # by trip: the log of the number of routes that it could have turned into

    @classmethod
    def through(cls, routing: Routing, bounds: Array, places: Array, bridging: bool) -> "Ways":
        steps = np.diff(bounds) - 1

        def certain(span: tuple[int, int]) -> tuple[Array, Array, Array, Array]:
            start, stop = span
            part = routing.lattice(bounds[start : stop + 1], places, bridging)
            edges = np.diff(part.marks[1])
            single = (edges == steps[start:stop]) & (np.diff(part.marks[0]) == edges + 1)
            keys = part.keys[np.repeat(single, edges)].astype(np.int64 if bridging else np.int32)
            return keys, single, part.marks[3, :-1], part.log_choices

        # A part at a time, since lattices are far larger than the lists of keys that most trips come down to.
        cuts = np.searchsorted(bounds[:-1], np.arange(0, bounds[-1], 500_000))
        parts = in_parallel(certain, pairwise(np.unique(np.append(cuts, len(steps)))))
        keys, single, gaps, log_choices = map(np.concatenate, zip(*parts, strict=True))
        rest = np.flatnonzero(~single)
        lengths = steps[rest] + 1
        branching = routing.lattice(np.append(0, np.cumsum(lengths)), places[ranges(bounds[rest], lengths)], bridging)
        open_keys, bridges = branching.keys, None
        if bridging:
            distinct = encode_integers(np.append(keys, open_keys))
            bridges = Pairs(*np.divmod(distinct.labels.to_numpy(), routing.size))
            keys, open_keys = np.split(bridges.of.astype(np.int32)[distinct.codes], [len(keys)])
        branching = branching._replace(keys=open_keys.astype(np.int32))
        return cls(
            keys, np.append(0, np.cumsum(steps * single)), rest, branching, bridges, int(gaps.sum()), log_choices
        )

    def only(self, keys: Array, bounds: Array) -> "Ways":
        """Other trips, each of which has one way."""
        lattice = Lattice(*(array[..., :0] for array in self.lattice))
        return Ways(keys, bounds, self.open[:0], lattice, None, 0, np.zeros(len(bounds) - 1))

    def totals(self, weights: Array) -> Array:
        """The log of each trip's total weight, given the log weight of each key."""
        totals = np.empty(len(self.bounds) - 1)
        tallies.add_up(self.keys, self.bounds, weights, totals)
        totals[self.open] = self.lattice.forward(weights)[1]
        return totals

    def certain_counts(self, frequency: Array, routing: Routing) -> Array:
        """How often the trips with one way take each key."""
        return self.key_counts(frequency, len(routing.tail if self.bridges is None else self.bridges))

    def key_counts(self, frequency: Array, size: int) -> Array:
        """The same, where there are `size` keys."""
        return tallies.count(self.keys, self.bounds, frequency, size)

    def steps(self) -> tuple[Array, Array]:
        """The trip and the key of each step: first the certain ones, then the lattice's edges."""
        certain = np.repeat(np.arange(len(self.bounds) - 1), np.diff(self.bounds))
        branching = np.repeat(self.open, np.diff(self.lattice.marks[1]))
        return np.append(certain, branching), np.append(self.keys, self.lattice.keys)

    def expect(self, weights: Array, frequency: Array, certain: Array) -> tuple[float, Array]:
        """The weighted sum of `totals` and each key's expected count, given the `certain_counts`."""
        alpha, totals = self.lattice.forward(weights)
        counts = certain.copy()
        if len(self.open):
            lattice.backward(
                self.lattice.edges, self.lattice.marks, weights, alpha, totals, frequency[self.open], counts
            )
        used = certain != 0
        return float(certain[used] @ weights[used] + frequency[self.open] @ totals), counts
