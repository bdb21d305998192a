"""The places that trips recorded, checked against a network."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from ...choice.losses import Stretches
from ...choice.ways import Routing, Ways
from ...errors import FitError
from ...kernels.jit import Array
from ...kernels.paths import Pairs, Paths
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
        return Driven(links, trip, self.network.lengths_or_ones[links])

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
        lengths = self.network.lengths_or_ones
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
