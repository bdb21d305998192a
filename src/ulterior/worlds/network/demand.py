"""Tables of who travels where."""

from typing import NamedTuple, Self

import numpy as np

from ...data.files import file_ending
from ...data.formats import TableLike
from ...data.labels import Ids
from ...data.reader import Reader
from ...data.tables import Table
from ...errors import InputError
from ...kernels.jit import Array
from . import tntp
from .names import renamed
from .streets import Streets

_ALIASES = {
    "origin": ["o_zone_id", "orig_taz", "o_node_id"],
    "destination": ["d_zone_id", "dest_taz", "d_node_id"],
    "demand": ["volume", "total"],
}


class Demand(NamedTuple):
    origins: Array
    destinations: Array
    amounts: Array
    is_table: bool = False  # or else fitted trips, which may be round trips

    def take(self, rows: Array) -> Self:
        return self._replace(
            origins=self.origins[rows], destinations=self.destinations[rows], amounts=self.amounts[rows]
        )


def read_demand(source: TableLike, reader: Reader) -> Table:
    """From a table, or a TNTP file."""
    if path := file_ending(source, ".tntp"):
        return tntp.read_demand(path, reader)
    return renamed(reader(source, "demand"), _ALIASES)


def _centroids(network: Streets, places: list[Ids]) -> list[Array] | None:
    """Zones have numbers of their own, which come first if they name every place."""
    source = network.node_features
    if network.zones is None or source is None or "zone_id" not in source.table:
        return None
    labels, codes = source.table.ids("zone_id", optional=True)
    zones = np.where(network.zones, source.spread(codes, -1, -1), -1)
    centroids = np.flatnonzero(zones >= 0)
    found = [ids.among(labels.gather(zones[centroids])) for ids in places]
    is_clear = len(np.unique(zones[centroids])) == len(centroids) and all(own.min() >= 0 for own in found)
    return [centroids[own] for own in found] if is_clear else None


def demand_in(table: Table, network: Streets, unit: str, is_unit_guessed: bool) -> Demand:
    ends = {column: table.ids(column) for column in ("origin", "destination")}
    nodes = network.nodes if is_unit_guessed and unit == "link" else None
    if nodes is not None and all(ids.among(nodes).min() >= 0 for ids in ends.values()):
        raise InputError(
            f"{table.name} may name nodes, but the trips were links. Say which it is: `by='node'`, or `by='link'`."
        )
    codes = {column: network.codes(ids, unit) for column, ids in ends.items()}
    if unit == "node" and (by_zone := _centroids(network, list(ends.values()))):
        codes = dict(zip(ends, by_zone, strict=True))
    for column, found in codes.items():
        if found.min() < 0:
            row = found.argmin()
            raise table.error(row, f"{column} {ends[column](row)} is not a {unit} of the network.")
    amounts = np.ones(len(table))
    if table.other_than(*ends):  # It may well be the amounts under another name, so it is not passed over.
        amounts = table.amounts("weight" if "weight" in table else "demand")
    if not amounts.any():
        raise InputError(f"{table.name}: every demand is 0.")
    return Demand(codes["origin"], codes["destination"], amounts, True).take(amounts > 0)


def notes_on(stranded: float, within: float = 0.0) -> list[str]:
    """About the demand that is on no link."""
    reasons = {"is stranded: no route joins its ends": stranded, "ends where it starts": within}
    return [
        f"A demand of {amount:,.6g} {reason}. It is on no link." for reason, amount in reasons.items() if amount > 0
    ]
