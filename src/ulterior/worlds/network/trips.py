"""Demonstrations on a network."""

import zlib
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ...choice.base import Choice, Contest, Likelihood
from ...choice.recursive import TripLikelihood, recursive
from ...choice.ways import Ways
from ...data.tables import Table
from ...kernels.jit import Array, ranges
from ..base import Demonstrations, Starts
from .contest import RouteContest
from .records import Records, read_records
from .streets import Streets


@dataclass(frozen=True, eq=False, kw_only=True)
class Trips(Demonstrations):
    world: Streets
    records: Records

    @classmethod
    def read(cls, table: Table, network: Streets, bridging: bool = False) -> Self:
        episodes, records = read_records(table, network, bridging)
        return cls(
            world=network,
            labels=episodes.labels,
            weights=episodes.weights,
            notes=episodes.notes,
            design=episodes.design,
            rows=episodes,
            records=records,
        )

    @property
    def lengths(self) -> Array:
        return self.records.lengths

    @property
    def digest(self) -> int:
        return zlib.crc32(self.records.places.data, zlib.crc32(self.records.bounds.data))

    @property
    def gaps(self) -> int:
        return self.records.ways.gaps

    def starts(self) -> Starts:
        return Starts(self.records.origins, self.records.destinations, self.weights, self.records.unit)

    def take(self, episodes: Array) -> Self:
        old = self.records
        sizes = old.lengths[episodes] + 1
        bounds, places = np.append(0, np.cumsum(sizes)), old.places[ranges(old.bounds[episodes], sizes)]
        ways = Ways.through(old.routing, bounds, places, bridging=old.ways.bridges is not None)
        return replace(self._taken(episodes), records=replace(old, bounds=bounds, places=places, ways=ways))

    def moves_made(self) -> Array:
        records = self.records
        ways = records.ways
        if ways.bridges is None:
            arcs = ways.keys if len(ways.keys) > len(ways.lattice.keys) else ways.lattice.keys
        else:  # The turn that led to a place may be lost, so any will do.
            arcs = np.flatnonzero(np.isin(records.routing.symbol[records.routing.head], records.places))
        moves = records.routing.move[arcs[:: 1 + len(arcs) // 2000]]
        return moves[moves >= 0]

    def choice(self, rule: str) -> Choice:
        return recursive(rule, self.gaps, self.lengths)

    def likelihood(self, choice: Choice) -> Likelihood:
        records = self.records
        return TripLikelihood(records.routing, records.ways, records.pairs, records.lengths)

    def uniform_log_likelihood(self) -> float:
        return float(-self.weights @ self.records.ways.log_choices)

    def cloning(self, counts: Array, onward: float) -> tuple[Self, Array]:
        """A turn's share of its link's traffic, times a chance of going on that keeps the sums finite."""
        routing = self.records.routing
        arcs = np.flatnonzero(routing.move >= 0)
        tail, move = routing.tail[arcs], routing.move[arcs]
        traffic = counts.copy()
        np.maximum.at(traffic, move, np.bincount(tail, counts[move])[tail])
        return self, np.log(onward * counts / traffic)

    def contest(self, divergence: str | None) -> Contest:
        return RouteContest(self.records, self.labels, self.weights, divergence)
