"""The places that trips recorded, checked against a network."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from ...choice.losses import Stretches
from ...choice.ways import Routing, Ways
from ...data.episodes import Episodes, group
from ...data.tables import Table
from ...errors import FitError, InputError, listing, number_of
from ...kernels.jit import Array, ranges
from ...kernels.paths import Pairs, Paths
from .matched import one_place_a_row, oriented
from .streets import Streets

IRREGULAR = {"problem": pl.String, "from": pl.String, "to": pl.String, "times": pl.Int64, "trip": pl.String}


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

    @classmethod
    def of(cls, network: Streets, unit: str, bounds: Array, places: Array, bridging: bool = False) -> "Records":
        """With `bridging`, they are modelled as having gaps even if these trips have none."""
        ways = Ways.through(network.routing(unit), bounds, places, bridging=False)
        if ways.gaps or bridging:
            bridged = Ways.through(network.routing(unit), bounds, places, bridging=True)
            ways = bridged._replace(gaps=ways.gaps, log_choices=ways.log_choices)
        return cls(network, unit, bounds, places, ways)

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

    @property
    def trip_of(self) -> Array:
        return np.repeat(np.arange(len(self.lengths)), np.diff(self.bounds))

    @cached_property
    def driven(self) -> Driven:
        links, trip = self.places.astype(np.int64), self.trip_of
        if self.unit == "node":
            links = self.network.link_between(links[:-1], links[1:])
            known = (links >= 0) & (trip[:-1] == trip[1:])
            links, trip = links[known], trip[1:][known]
        lengths = self.network.lengths
        return Driven(links, trip, np.ones(len(links)) if lengths is None else lengths[links])

    @cached_property
    def joins(self) -> Array:
        """By place: how many links lead to it from the one before; 1 for a trip's first."""
        routing, size = self.routing, np.int64(len(self.routing.source))
        arcs = np.flatnonzero(routing.link >= 0)
        links = routing.link[arcs]
        if self.unit == "link":
            known = np.unique(routing.symbol[routing.tail[arcs]] * size + links)
        else:
            known = np.sort(np.array([size, 1]) @ self.network.junctions().ends[:, np.unique(links)])
        steps = np.roll(self.places, 1) * size + self.places
        joins = np.searchsorted(known, steps, "right") - np.searchsorted(known, steps)
        joins[self.bounds[:-1]] = 1
        return joins

    def filled(self, rewards: Array) -> "Records":
        """With each gap filled by the best way across it, under rewards by arc."""
        after, routing = np.flatnonzero(self.joins == 0), self.routing
        paths = Paths(routing)
        paths.load(rewards)
        found = paths.best(routing.pairs(self.places[after - 1], self.places[after])) if len(after) else None
        if found is not None:
            arcs, bounds = found
            shown, gap = routing.symbol[routing.head[arcs]], np.repeat(after, np.diff(bounds))
            shown, gap = shown[shown >= 0], gap[shown >= 0]
            is_lost = np.diff(gap, append=-1) == 0  # The last of each was recorded.
            places = np.insert(self.places, gap[is_lost], shown[is_lost])
            whole = Records.of(
                self.network, self.unit, self.bounds + np.searchsorted(gap[is_lost], self.bounds), places
            )
        if found is None or whole.ways.gaps:
            raise FitError(
                "The gaps cannot be filled: some trips make a turn that is not allowed. Use `method='causal'`."
            )
        return whole

    @cached_property
    def shortest(self) -> "Records":
        """With each gap filled by the shortest way."""
        if not self.ways.gaps:
            return self
        lengths = np.ones(len(self.network.links)) if self.network.lengths is None else self.network.lengths
        return self.filled(-np.append(lengths + 1e-6 * lengths.mean(), 0.0)[self.routing.link])

    @cached_property
    def stretches(self) -> Stretches:
        return Stretches(self.routing, self.ways)

    def irregular(self, trips: pl.Series) -> pl.DataFrame | None:
        """Where there are gaps or parallel links, most often first, with the first trip that has each."""
        if not self.ways.gaps and not len(self.ways.open):
            return None
        steps, labels = np.flatnonzero(self.joins != 1), self.network.labels(self.unit).cast(pl.String)
        columns = {
            "problem": np.where(self.joins[steps] == 0, "gap", "parallel links"),
            "from": labels.gather(self.places[steps - 1]),
            "to": labels.gather(self.places[steps]),
            "trip": trips.cast(pl.String).gather(self.trip_of[steps]),
        }
        places = pl.DataFrame(columns).group_by("problem", "from", "to", maintain_order=True)
        table = places.agg(times=pl.len(), trip=pl.first("trip")).cast(IRREGULAR)  # type: ignore[arg-type]
        return table.sort("times", descending=True, maintain_order=True) if len(table) else None


class _Invalid(NamedTuple):
    """A trip's first step that cannot be made."""

    trip: Array
    row: Array
    is_unknown: Array  # whether its place is not in the network; or else no path leads there


def _possible(routing: Routing, ways: Ways) -> Array:
    """By trip: whether it has any way through the network."""
    if ways.bridges is None:
        return ways.totals(np.zeros(len(routing.tail))) > -np.inf
    return ways.totals(np.where(Paths(routing).connected(ways.bridges), 0.0, -np.inf)) > -np.inf


def _breaks(records: Records) -> Array:
    """For each trip that has no way through the network: the place at which it breaks off, by bisection."""
    if not records.ways.gaps and not len(records.ways.open):
        return np.empty(0, np.int64)
    routing = records.routing
    trips = np.flatnonzero(~_possible(routing, records.ways))
    starts, good, bad = records.bounds[trips], np.ones(len(trips), np.int64), records.lengths[trips] + 1
    while (bad - good > 1).any():
        tried = (good + bad) // 2
        ways = Ways.through(
            routing, np.append(0, np.cumsum(tried)), records.places[ranges(starts, tried)], bridging=True
        )
        is_good = _possible(routing, ways)
        good, bad = np.where(is_good, tried, good), np.where(is_good, bad, tried)
    return starts + bad - 1


def _coded(episodes: Episodes, network: Streets, unit: str, bridging: bool) -> tuple[Records, _Invalid, int]:
    """With the number of rows that only repeat the one before. A trip is cut short at a place that is unknown."""
    places = network.codes(episodes.table.ids(unit), unit)
    trip = np.repeat(np.arange(len(episodes.weights)), np.diff(episodes.starts)) if places.min() < 0 else None
    unknown = np.empty(0, np.int64)
    if trip is not None:
        unknown = np.flatnonzero(places < 0)[np.unique(trip[places < 0], return_index=True)[1]]
        places = np.where(np.isin(trip, trip[unknown]), 0, places).astype(np.int32)
    is_new = np.append(True, places[1:] != places[:-1])
    is_new[episodes.first] = True
    if unit == "link" and network.opposite is not None:
        places, is_new = oriented(network, network.opposite, places, episodes.starts, is_new)
    rows = np.flatnonzero(is_new)
    records = Records.of(network, unit, np.searchsorted(rows, episodes.starts), places[rows], bridging)
    bad = np.append(unknown, rows[_breaks(records)])
    order = np.argsort(bad)
    invalid = _Invalid(np.searchsorted(episodes.starts, bad[order], "right") - 1, bad[order], order < len(unknown))
    return records, invalid, len(is_new) - len(rows)


def _refusal(episodes: Episodes, network: Streets, unit: str, invalid: _Invalid) -> InputError:
    ids, row = episodes.table.ids(unit), invalid.row[0]
    problem = f"no path in the network leads from {unit} {ids(row - 1)} to {unit} {ids(row)}."
    if invalid.is_unknown[0]:
        problem = f"{unit} {ids(row)} is not in the network."
        if network.nodes is not None and ids.among(network.nodes).min() >= 0:
            return episodes.error(
                row,
                f"{problem} These are nodes: name the column 'node', or in a list give each trip as {{'node': […]}}.",
            )
    count, total = len(invalid.trip), len(episodes.weights)
    remedy = " To leave them out, give `drop_invalid`." if count < total else ""
    return episodes.error(row, f"{problem} {count:,} of {number_of(total, 'trip')} cannot be made.{remedy}")


def _listed(episodes: Episodes, unit: str, invalid: _Invalid) -> pl.DataFrame:
    places = episodes.table[unit].cast(pl.String)
    columns = {
        "problem": np.where(invalid.is_unknown, f"left out: unknown {unit}", "left out: no path"),
        "from": places.gather(pl.Series(np.where(invalid.is_unknown, -1, invalid.row - 1)).replace(-1, None)),
        "to": places.gather(invalid.row),
        "times": np.ones(len(invalid.row), np.int64),
        "trip": episodes.labels.gather(invalid.trip),
    }
    return pl.DataFrame(columns).cast(IRREGULAR)  # type: ignore[arg-type]


def read_records(
    table: Table, network: Streets, bridging: bool = False, drop_invalid: bool = False
) -> tuple[Episodes, Records, pl.DataFrame | None]:
    """With a table of the gaps, the parallel links and the trips that were left out, if there are any."""
    table, unit, notes = one_place_a_row(table, network)
    episodes, tables = group(table, "trip"), []
    records, invalid, repeats = _coded(episodes, network, unit, bridging)
    if len(invalid.trip):
        if not drop_invalid or len(invalid.trip) == len(episodes.weights):
            raise _refusal(episodes, network, unit, invalid)
        tables.append(_listed(episodes, unit, invalid))
        notes += (f"The trips that cannot be made are left out: {len(invalid.trip):,} of {len(episodes.weights):,}.",)
        is_valid = np.repeat(~np.isin(np.arange(len(episodes.weights)), invalid.trip), np.diff(episodes.starts))
        episodes = group(episodes.table.take(np.flatnonzero(is_valid)), "trip")
        records, _, repeats = _coded(episodes, network, unit, bridging)

    if repeats:
        notes += (f"{number_of(repeats, 'row repeats', 'rows repeat')} the {unit} before, which counts as one visit.",)
    single = np.flatnonzero(records.lengths == 0)
    if len(single):
        names = listing(episodes.labels.gather(single), 3)
        notes += (f"{number_of(len(single), 'trip has', 'trips have')} a single {unit}: {names}.",)
    if records.ways.gaps:
        notes += (f"The trips have {number_of(records.ways.gaps, 'gap')}. The table 'irregularities' says where.",)
    if (places := records.irregular(episodes.labels)) is not None:
        tables.append(places)
        if parallel := places.filter(problem="parallel links")["times"].sum():
            steps = number_of(parallel, "step joins", "steps join")
            notes += (f"{steps} nodes that parallel links join. The likelihood sums over those links.",)
    return replace(episodes, notes=episodes.notes + notes), records, pl.concat(tables) if tables else None
