"""Trips as map matchers write them: a whole trip in one cell, and two-way streets with no direction."""

import numpy as np
import polars as pl

from ...data.tables import Table
from ...errors import InputError, number_of
from ...kernels.jit import Array, kernel
from .names import renamed, standard
from .streets import Streets

_MATCHERS = {"trip": ["trip_id", "id"], "link": ["cpath", "links"], "node": ["nodes"]}
_GAP = 10**6  # what it costs a reading of a trip that two links do not meet


def _as_lists(table: Table, unit: str, network: Streets) -> pl.Series | None:
    """Each row's places, if every row is a whole trip."""
    cells = table[unit]
    if "trip" in table and not table["trip"].head(100).is_unique().all():
        return None
    if isinstance(cells.dtype, pl.List | pl.Array):
        is_edge = network.codes(standard(table.take(np.arange(1))).ids(unit, optional=True), unit)[0] >= 0
        return None if is_edge and cells.list.len()[0] > 1 else cells.cast(pl.List(pl.String))
    if cells.dtype != pl.String:
        return None
    text = cells.str.strip_chars(" []()")
    marks = [mark for mark in ",;| " if text.str.contains(mark, literal=True).any()]
    if not marks or (network.codes(table.ids(unit, optional=True), unit) >= 0).sum() == cells.count():
        return None
    places = text.str.split(marks[0]).list.eval(pl.element().str.strip_chars(" '\""))
    return places.list.eval(pl.element().filter(pl.element() != ""))


def one_place_a_row(table: Table, network: Streets) -> tuple[Table, str, tuple[str, ...]]:
    """With whether those are links or nodes, and a note on any trips that have none."""
    table = renamed(renamed(table), _MATCHERS)
    unit = "node" if "node" in table and "link" not in table else "link"
    lists = _as_lists(table, unit, network) if unit in table else None
    if lists is None:
        return standard(table), unit, ()
    table = table if "trip" in table else table.with_columns(trip=np.arange(len(table)))
    table.distinct(table.ids("trip").codes, "trip", " A row whose cell lists places is a whole trip.")
    sizes = lists.list.len().fill_null(0).to_numpy().astype(np.int64)
    if not sizes.any():
        raise InputError(f"{table.name}: every trip is empty.")
    places = lists.filter(sizes > 0).explode(empty_as_null=False)
    rows = table.without(unit, "step").take(np.repeat(np.arange(len(table)), sizes))
    empty = number_of(np.count_nonzero(sizes == 0), "such trip is", "such trips are")
    note = table.error(sizes.argmin(), f"this trip is empty. {empty} left out.")
    return rows.with_columns(**{unit: places}), unit, () if sizes.all() else (str(note),)


@kernel
def _read(ways: Array, tail: Array, head: Array, starts: Array, staying: int, turning: int) -> tuple[Array, int]:
    """By Viterbi's method: which of its two `ways` each row takes, and what the cheapest reading costs.

    A row that names the street before it again may be `staying` on it, or `turning` back along it.
    """
    chosen, came = np.empty(len(ways), np.int32), np.zeros((len(ways), 2), np.int8)
    costs, before, total = np.zeros(2, np.int64), np.zeros(2, np.int64), 0
    for trip in range(len(starts) - 1):
        costs[:] = 0
        for i in range(starts[trip] + 1, starts[trip + 1]):
            before[:] = costs
            for way in range(2):
                costs[way] = np.iinfo(np.int64).max
                for last in range(2):
                    link, previous = ways[i, way], ways[i - 1, last]
                    cost = staying if link == previous else _GAP if head[previous] != tail[link] else 0
                    cost += turning * (cost == 0 and link != previous and ways[i, 0] == ways[i - 1, 0])
                    if before[last] + cost < costs[way]:
                        costs[way], came[i, way] = before[last] + cost, last
        way = int(costs.argmin())
        total += costs[way] % _GAP
        for i in range(starts[trip + 1] - 1, starts[trip] - 1, -1):
            chosen[i], way = ways[i, way], came[i, way]
    return chosen, total


def oriented(network: Streets, opposite: Array, links: Array, starts: Array, is_new: Array) -> tuple[Array, Array]:
    """Each two-way street in the direction that fits the trip, and whether each row is a new visit.

    Where no row need be a mere repeat, each is a traversal. Otherwise a trip turns back only where it must.
    """
    ways = np.column_stack([links, np.where(opposite[links] < 0, links, opposite[links])]).astype(np.int32)
    tail, head = network.junctions().ends
    chosen, repeats = _read(ways, tail, head, starts, 1, 0)
    if repeats:
        chosen, _ = _read(ways, tail, head, starts, 0, 1)
    return chosen, is_new | np.append(True, chosen[1:] != chosen[:-1])
