"""The places that trips recorded, checked against a network."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ...choice.ways import Routing, Ways
from ...data.episodes import Episodes, group
from ...data.tables import Table
from ...kernels.jit import Array, ranges
from ...kernels.paths import Pairs, Paths
from .names import standard
from .streets import Streets


class Driven(NamedTuple):
    """Each link known to be driven."""

    link: Array
    trip: Array
    length: Array  # 1 if the network has none


@dataclass(frozen=True, eq=False)
class Records:
    """Trip t recorded places[bounds[t] : bounds[t + 1]], which are links or nodes as `unit` says."""

    network: Streets
    unit: str
    bounds: Array
    places: Array
    ways: Ways

    @property
    def routing(self) -> Routing:
        return self.network.routing(self.unit)

    @cached_property
    def lengths(self) -> Array:
        return np.diff(self.bounds) - 1

    @property
    def origins(self) -> Array:
        return self.places[self.bounds[:-1]]

    @property
    def destinations(self) -> Array:
        return self.places[self.bounds[1:] - 1]

    @cached_property
    def pairs(self) -> Pairs:
        return self.routing.pairs(self.origins, self.destinations)

    @cached_property
    def driven(self) -> Driven:
        links = self.places.astype(np.int64)
        trip = np.repeat(np.arange(len(self.lengths)), np.diff(self.bounds))
        if self.unit == "node":
            links = self.network.link_between(links[:-1], links[1:])
            known = (links >= 0) & (trip[:-1] == trip[1:])
            links, trip = links[known], trip[1:][known]
        lengths = self.network.lengths
        return Driven(links, trip, np.ones(len(links)) if lengths is None else lengths[links])


def _orient(network: Streets, opposite: Array, links: Array, bounds: Array) -> Array:
    """Turn each undirected link round where that fits its neighbours in the trip better."""
    tail, head = network.junctions().ends[:, links]
    two_way = opposite[links] >= 0
    joined = ~np.isin(np.arange(1, len(links)), bounds)

    def neighbours_met(start: Array, stop: Array) -> Array:
        before = (start[1:] == head[:-1]) | (two_way[:-1] & (start[1:] == tail[:-1]))
        after = (stop[:-1] == tail[1:]) | (two_way[1:] & (stop[:-1] == head[1:]))
        return np.append(0, before & joined) + np.append(after & joined, 0)

    turned = two_way & (neighbours_met(head, tail) > neighbours_met(tail, head))
    return np.where(turned, opposite[links], links).astype(np.int32)


def _possible(routing: Routing, ways: Ways) -> Array:
    """By trip: whether it has any way through the network."""
    if ways.bridges is None:
        return ways.totals(np.zeros(len(routing.tail))) > -np.inf
    return ways.totals(np.where(Paths(routing).connected(ways.bridges), 0.0, -np.inf)) > -np.inf


def _refuse_impossible(episodes: Episodes, records: Records, rows: Array) -> None:
    """Name the first trip that has no way through the network, and where it breaks off."""
    routing, unit = records.routing, records.unit
    possible = _possible(routing, records.ways)
    if possible.all():
        return
    start, stop = records.bounds[possible.argmin() :][:2]
    lengths = np.arange(1, stop - start + 1)
    beginnings = records.places[ranges(np.full(len(lengths), start), lengths)]
    ways = Ways.through(routing, np.append(0, np.cumsum(lengths)), beginnings, bridging=True)
    broken = start + _possible(routing, ways).argmin()
    here, there = map(str, records.network.labels(unit).gather(records.places[broken - 1 : broken + 1]))
    raise episodes.error(rows[broken], f"no path in the network leads from {unit} {here!r} to {unit} {there!r}.")


def _coded(episodes: Episodes, network: Streets, unit: str) -> Array:
    ids = episodes.table.ids(unit)
    places = ids.among(network.labels(unit))
    if places.min() >= 0:
        return places
    problem = f"{unit} {ids(places.argmin())} is not in the network."
    if network.nodes is not None and ids.among(network.nodes).min() >= 0:
        problem += " These are nodes: name the column 'node', or in a list give each trip as {'node': […]}."
    raise episodes.error(places.argmin(), problem)


def read_records(table: Table, network: Streets, bridging: bool = False) -> tuple[Episodes, Records]:
    """With `bridging`, they are modelled as having gaps even if these trips have none."""
    table = standard(table)
    unit = "node" if "node" in table and "link" not in table else "link"
    episodes = group(table, "trip")
    places = _coded(episodes, network, unit)
    is_new = np.append(True, places[1:] != places[:-1])
    is_new[episodes.first] = True
    rows = np.flatnonzero(is_new)
    bounds, places = np.searchsorted(rows, episodes.starts), places[rows]
    if not is_new.all():
        repeats = len(is_new) - len(rows)
        episodes = episodes.noting(f"{repeats:,} rows repeat the {unit} before them, and count as one visit with it.")
    single = np.flatnonzero(np.diff(bounds) == 1)
    if len(single):
        first = str(episodes.labels[int(single[0])])
        episodes = episodes.noting(f"{len(single):,} trips have a single {unit}, the first being trip {first!r}.")
    if unit == "link" and network.opposite is not None:
        places = _orient(network, network.opposite, places, bounds)
    ways = Ways.through(network.routing(unit), bounds, places, bridging=False)
    if ways.gaps or bridging:
        bridged = Ways.through(network.routing(unit), bounds, places, bridging=True)
        ways = bridged._replace(gaps=ways.gaps, log_choices=ways.log_choices)
    if ways.gaps:
        episodes = episodes.noting(f"The trips have {ways.gaps:,} gaps. Every way of filling them is summed over.")
    records = Records(network, unit, bounds, places, ways)
    if ways.gaps or len(ways.open):
        _refuse_impossible(episodes, records, rows)
    return episodes, records
