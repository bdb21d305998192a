"""Trips on a network: the places recorded, and every way through the network that they allow."""

import zlib
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from ..data.episodes import Episodes, group
from ..data.labels import encode_integers
from ..data.tables import Table
from ..interfaces import Contest, Likelihood, Starts
from ..kernels import lattice, tallies
from ..kernels.jit import Array, in_parallel, pointers, ranges
from ..kernels.paths import Pairs, Paths
from .contest import RouteContest
from .formats import edge_links, standard_names
from .likelihood import TripLikelihood
from .network import Network, Routing


class Ways(NamedTuple):
    """A trip's steps are *keys*: arcs or, where there are gaps, the `bridges` between recorded vertices.

    A trip with one way is a list of keys. The others, `open`, have a lattice.
    """

    keys: Array
    bounds: Array
    open: Array
    vertices: Array
    edges: tuple[Array, Array, Array]
    marks: Array
    bridges: Pairs | None

    def _forward(self, weights: Array) -> tuple[Array, Array]:
        alpha, totals = np.empty(len(self.vertices)), np.empty(len(self.open))
        if len(self.open):
            lattice.forward(self.edges, self.marks, weights, alpha, totals)
        return alpha, totals

    def totals(self, weights: Array) -> Array:
        """The log of each trip's total weight, given the log weight of each key."""
        totals = np.empty(len(self.bounds) - 1)
        tallies.add_up(self.keys, self.bounds, weights, totals)
        totals[self.open] = self._forward(weights)[1]
        return totals

    def expect(self, weights: Array, frequency: Array, certain: Array) -> tuple[float, Array]:
        """The weighted sum of `totals` and each key's expected count, given the counts in trips with one way."""
        (alpha, totals), counts, used = self._forward(weights), certain.copy(), certain > 0
        if len(self.open):
            lattice.backward(self.edges, self.marks, weights, alpha, totals, frequency[self.open], counts)
        return float(certain[used] @ weights[used] + frequency[self.open] @ totals), counts


@dataclass(frozen=True, eq=False)
class Trips:
    """Trip t recorded places[bounds[t] : bounds[t + 1]], which are links or nodes as `unit` says."""

    world: Network
    unit: str
    labels: pl.Series
    weights: Array
    bounds: Array
    places: Array
    ways: Ways
    gaps: int  # steps that no turn makes
    log_choices: Array
    notes: tuple[str, ...] = ()

    @property
    def routing(self) -> Routing:
        return self.world.routing(self.unit)

    @cached_property
    def decisions(self) -> Array:
        return np.diff(self.bounds) - 1

    @cached_property
    def pairs(self) -> Pairs:
        first, last, *_ = self.starts()
        return Pairs(self.routing.source[first], self.routing.sink[last])

    @cached_property
    def driven(self) -> tuple[Array, Array, Array]:
        """Each link known to be driven, its trip, and its length (1 if the network has none)."""
        links, trip = (self.places.astype(np.int64), np.repeat(np.arange(len(self.weights)), np.diff(self.bounds)))
        if self.unit == "node":
            links = self.world.link_between(links[:-1], links[1:])
            known = (links >= 0) & (trip[:-1] == trip[1:])
            links, trip = links[known], trip[1:][known]
        return links, trip, np.ones(len(links)) if self.world.lengths is None else self.world.lengths[links]

    @property
    def digest(self) -> int:
        return zlib.crc32(self.places.data, zlib.crc32(self.bounds.data))

    def likelihood(self, method: str) -> Likelihood:
        return TripLikelihood(self)

    def contest(self, divergence: str | None) -> Contest:
        return RouteContest(self, divergence)

    def weighted(self, weights: Array) -> "Trips":
        return replace(self, weights=weights)

    def uniform_log_likelihood(self) -> float:
        return float(-self.weights @ self.log_choices)

    def starts(self) -> Starts:
        return Starts(self.places[self.bounds[:-1]], self.places[self.bounds[1:] - 1], self.weights, self.unit)


def lattices(routing: Routing, bridging: bool, bounds: Array, places: Array) -> Any:
    """`lattice.build` for these trips."""
    shown = np.flatnonzero(routing.symbol >= 0)
    members = shown[np.argsort(routing.symbol[shown], kind="stable")]
    graph = (
        routing.indptr,
        routing.head,
        routing.symbol,
        pointers(routing.symbol[shown], len(routing.source)),
        members,
    )
    return lambda start, stop: lattice.build(
        graph, bridging, routing.source[places[bounds[start:stop]]], bounds[start : stop + 1], places
    )


def _ways(routing: Routing, bridging: bool, bounds: Array, places: Array) -> tuple[Ways, int, Array]:
    build, steps = lattices(routing, bridging, bounds, places), np.diff(bounds) - 1

    def certain(span: Array) -> tuple[Array, Array, Array, Array]:
        _, _, _, keys, marks, choices = build(*span)
        sizes = np.diff(marks[1])
        single = (sizes == steps[span[0] : span[1]]) & (np.diff(marks[0]) == sizes + 1)
        return (
            keys[np.repeat(single, sizes)].astype(np.int64 if bridging else np.int32),
            single,
            marks[3, :-1],
            choices,
        )

    # A part at a time, since lattices are far larger than the lists of keys that most trips come down to.
    cuts = np.unique(np.append(np.searchsorted(bounds[:-1], np.arange(0, bounds[-1], 500_000)), len(steps)))
    keys, single, gaps, choices = map(np.concatenate, zip(*in_parallel(certain, pairwise(cuts)), strict=True))
    rest, lengths = np.flatnonzero(~single), steps[~single] + 1
    own = np.concatenate([[0], np.cumsum(lengths)]), places[ranges(bounds[rest], lengths)]
    vertices, sources, targets, open_keys, marks, _ = lattices(routing, bridging, *own)(0, len(rest))
    bridges = None
    if bridging:
        distinct = encode_integers(np.append(keys, open_keys))
        bridges = Pairs(*np.divmod(distinct.labels.to_numpy(), routing.size))
        keys, open_keys = np.split(bridges.of.astype(np.int32)[distinct.codes], [len(keys)])
    starts = np.concatenate([[0], np.cumsum(steps * single)])
    edges = sources, targets, open_keys.astype(np.int32)
    return Ways(keys, starts, rest, vertices, edges, marks, bridges), int(gaps.sum()), choices


def _orient(network: Network, links: Array, joined: Array) -> Array:
    """Turn each undirected link round where that fits its neighbours in the trip better."""
    assert network.ends is not None and network.opposite is not None
    (tail, head), two_way = network.ends[:, links], network.opposite[links] >= 0

    def fit(start: Array, stop: Array) -> Array:
        before = (start[1:] == head[:-1]) | (two_way[:-1] & (start[1:] == tail[:-1]))
        after = (stop[:-1] == tail[1:]) | (two_way[1:] & (stop[:-1] == head[1:]))
        return np.append(0, before & joined) + np.append(after & joined, 0)

    return np.where(two_way & (fit(head, tail) > fit(tail, head)), network.opposite[links], links)


def _refuse_unmade(episodes: Episodes, trips: Trips, rows: Array) -> None:
    """Name the first trip that has no way through the network, and where it breaks off."""
    ways, routing = trips.ways, trips.routing
    with np.errstate(divide="ignore"):
        weights = (
            np.zeros(len(routing.tail))
            if ways.bridges is None
            else np.log(1.0 * Paths(routing).connected(ways.bridges))
        )
    if (made := ways.totals(weights) > -np.inf).all():
        return
    start, stop = trips.bounds[made.argmin() :][:2]
    lengths = np.arange(1, stop - start + 1)
    prefixes = np.append(0, np.cumsum(lengths)), trips.places[ranges(0 * lengths + start, lengths)]
    partial = _ways(routing, True, *prefixes)[0]
    with np.errstate(divide="ignore"):
        broken = start + (partial.totals(np.log(1.0 * Paths(routing).connected(partial.bridges))) > -np.inf).argmin()  # type: ignore[arg-type]
    here, there = (
        repr(str(label)) for label in trips.world.places(trips.unit).gather(trips.places[broken - 1 : broken + 1])
    )
    raise episodes.error(
        rows[broken], f"no path in the network leads from {trips.unit} {here} to {trips.unit} {there}."
    )


def read_trips(table: Table, network: Network, bridging: bool = False) -> Trips:
    """With `bridging`, they are modelled as having gaps even if these trips have none."""
    table = edge_links(standard_names(table))
    episodes, unit = group(table, "trip"), "node" if "node" in table and "link" not in table else "link"
    ids = episodes.table.ids(unit)
    places = ids.among(network.places(unit))
    if places.min() < 0:
        nodes = network.nodes is not None and bool(ids.among(network.nodes).min() >= 0)
        hint = " These are nodes: name the column 'node', or in a list give each trip as {'node': […]}." * nodes
        raise episodes.error(places.argmin(), f"{unit} {ids(places.argmin())} is not in the network.{hint}")
    new = np.append(True, places[1:] != places[:-1])
    new[episodes.starts[:-1]] = True
    rows = np.flatnonzero(new)
    bounds, places, notes = np.searchsorted(rows, episodes.starts), places[new], list(episodes.notes)
    if len(rows) < len(new):
        notes.append(f"{len(new) - len(rows):,} rows repeat the {unit} before them, and count as one visit with it.")
    if (single := np.diff(bounds) == 1).any():
        first = str(episodes.labels[int(single.argmax())])
        notes.append(f"{np.count_nonzero(single):,} trips have a single {unit}, the first being trip {first!r}.")
    if unit == "link" and network.opposite is not None:
        places = _orient(network, places, ~np.isin(np.arange(1, len(places)), bounds)).astype(np.int32)
    ways, gaps, choices = _ways(network.routing(unit), False, bounds, places)
    if gaps or bridging:
        ways = _ways(network.routing(unit), True, bounds, places)[0]
    if gaps:
        notes.append(f"The trips have {gaps:,} gaps. Every way of filling them is summed over.")
    trips = Trips(network, unit, episodes.labels, episodes.weights, bounds, places, ways, gaps, choices, tuple(notes))
    if gaps or len(ways.open):
        _refuse_unmade(episodes, trips, rows)
    return trips
