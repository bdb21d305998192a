"""From a table of trips to their records, refusing or leaving out those that cannot be made."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import polars as pl

from ...choice.ways import Routing, Ways
from ...data.episodes import Episodes, group
from ...data.tables import Table
from ...errors import InputError, listing, number_of
from ...kernels.jit import Array, ranges
from ...kernels.paths import Paths
from .matched import one_place_a_row, oriented
from .records import IRREGULAR, Records
from .streets import Streets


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
