"""What a reward predicts on a network: routes, their probabilities, flows and destinations."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import polars as pl

from ..data.features import reward_vector
from ..data.labels import locate
from ..data.tables import Reader, Table
from ..errors import FitError, InputError, require_memory
from ..interfaces import Starts
from ..kernels import lattice
from ..kernels.jit import Array
from ..kernels.paths import Pairs, Paths
from .formats import read_demand
from .network import Network
from .trips import Trips, lattices, read_trips

T = TypeVar("T")


def _finite(result: T | None) -> T:
    if result is None:
        raise FitError("The sums over routes are infinite for this reward: going round in circles costs too little.")
    return result


def as_reward(network: Network, reward: Any) -> Array:
    """One reward a move, from weights by name or an array by move or by link."""
    values = reward_vector(network, reward) if isinstance(reward, Mapping) else np.array(reward, float)
    if values.shape == (len(network.links),) and len(values) != network.moves:
        values = values[network.link_of]
    if values.shape != (network.moves,) or not np.isfinite(values).all():
        raise InputError(
            f"Give weights by name, or a finite reward for each of {len(network.links)} links or {network.moves} moves."
        )
    return values


class Routes:
    """Predictions between places, which are nodes or links as `by` says.

    `reward` is weights by feature name, or an array by link or by move. Travellers choose a route
    with probability exp r(τ) / Z or, if not `soft`, always take the best.
    """

    def __init__(
        self, network: Network, reward: Any, *, by: str | None = None, soft: bool = True, starts: Starts | None = None
    ) -> None:
        self.by = by or (starts.unit if starts else "link" if network.nodes is None else "node")
        if self.by not in ("link", "node"):
            raise InputError(f"Places are given by 'link' or by 'node', not by {by!r}.")
        self._by_default = by is None
        self.network = network.simplest_for(list(reward)) if isinstance(reward, Mapping) else network
        self.soft, self.reward, self._starts = soft, as_reward(self.network, reward), starts
        self._routing, self._places = self.network.routing(self.by), network.places(self.by)
        self._paths = Paths(self._routing)
        self.load(self.reward)

    def load(self, reward: Array) -> None:
        """Take another reward by move."""
        self.reward = reward
        self._paths.load(self._routing.rewards(reward))

    def _pairs(self, origins: Array, destinations: Array) -> Pairs:
        pairs = Pairs(self._routing.source[origins], self._routing.sink[destinations])
        if not (connected := self._paths.connected(pairs)[pairs.of]).all():
            here, there = (str(self._places[int(ends[connected.argmin()])]) for ends in (origins, destinations))
            raise InputError(f"No route leads from {self.by} {here!r} to {self.by} {there!r}.")
        return pairs

    def _walk(self, origins: Array, destinations: Array, soft: bool, seed: int | None = None) -> tuple[Array, Array]:
        """The links that each route enters, and the route that each belongs to."""
        pairs = self._pairs(origins, destinations)
        arcs, bounds = _finite(self._paths.sample(pairs, seed) if soft else self._paths.best(pairs))
        links, trip = self._routing.link[arcs], np.repeat(np.arange(len(origins)), np.diff(bounds))
        return links[links >= 0], trip[links >= 0]

    def _table(self, origins: Array, links: Array, trip: Array) -> pl.DataFrame:
        """A trips table. Between nodes, each row is a node; `via` is the link that led to it."""
        first = np.searchsorted(trip, np.arange(len(origins)))
        frame = pl.DataFrame({"trip": np.insert(trip, first, np.arange(len(origins)))})
        if self.by == "link":
            return frame.with_columns(link=self._places.gather(np.insert(links, first, origins)))
        nodes = self._places.gather(np.insert(self.network.ends[1, links], first, origins))  # type: ignore[index]
        return frame.with_columns(
            node=nodes, via=self.network.links.gather(pl.Series(np.insert(links, first, -1)).replace(-1, None))
        )

    def _locate(self, origin: Any, destination: Any) -> tuple[Array, Array]:
        origins, destinations = (locate(places, self._places, self.by) for places in (origin, destination))
        if len(origins) != len(destinations) or not len(origins):
            raise InputError("Give one destination for each origin.")
        return origins, destinations

    def best(self, origin: Any, destination: Any) -> pl.DataFrame:
        """The most likely route, as a trips table. Lists of places give one trip for each pair."""
        origins, destinations = self._locate(origin, destination)
        return self._table(origins, *self._walk(origins, destinations, soft=False))

    def sample(self, origin: Any, destination: Any, count: int = 1, *, seed: int | None = None) -> pl.DataFrame:
        """`count` routes drawn for each pair, as a trips table."""
        if count < 1:
            raise InputError("Ask for at least one route.")
        require_memory(2000.0 * count, f"{count:,} routes", "Ask for fewer.")
        origins, destinations = (np.repeat(places, count) for places in self._locate(origin, destination))
        return self._table(origins, *self._walk(origins, destinations, self.soft, seed))

    def simulate(self, trips: int, *, seed: int | None = None) -> pl.DataFrame:
        """Trips between the demonstrations' own ends or, for a reward with none, between random places."""
        if trips < 1:
            raise InputError("Simulate at least one trip.")
        require_memory(2000.0 * trips, f"{trips:,} trips", "Ask for fewer.")
        rng = np.random.default_rng(seed)
        if self._starts is None or self._starts.unit != self.by:
            origins, destinations = rng.integers(len(self._places), size=(2, 4 * trips + 100))
            pairs = Pairs(self._routing.source[origins], self._routing.sink[destinations])
            usable = np.flatnonzero(self._paths.connected(pairs)[pairs.of] & (origins != destinations))
            if not len(usable):
                raise InputError("Hardly any two places of this network are joined by a route.")
            drawn = np.resize(usable, trips)
        else:
            origins, destinations, weights, _ = self._starts.checked()
            drawn = rng.choice(len(weights), trips, p=weights / weights.sum())
        return self._table(
            origins[drawn], *self._walk(origins[drawn], destinations[drawn], self.soft, int(rng.integers(2**62)))
        )

    def _one_trip(self, route: Sequence[Any]) -> Trips:
        if not self.soft:
            raise InputError("A margin method gives no probabilities. Fit with --method causal.")
        places = self._places.gather(locate(route, self._places, self.by))
        if not len(places):
            raise InputError("The route is empty.")
        trip = read_trips(Table("The route", pl.DataFrame({self.by: places}).with_columns(trip=0)), self.network)
        if trip.gaps:
            raise InputError(
                f"The route has {trip.gaps} gaps: some {self.by}s do not follow the one before. Give it whole."
            )
        return trip

    def log_probability(self, route: Sequence[Any]) -> float:
        """The log probability of a whole route, given its two ends."""
        trip = self._one_trip(route)
        return float(trip.ways.totals(self._paths.rewards)[0] - _finite(self._paths.log_sums(trip.pairs))[0][0])

    def probability(self, route: Sequence[Any]) -> float:
        return float(np.exp(self.log_probability(route)))

    def demand(self, demand: Any = None) -> tuple[Array, Array, Array]:
        """Origins, destinations and amounts, from a table of origin, destination and [demand]."""
        if demand is None:
            if self._starts is None or self._starts.unit != self.by:
                raise InputError("Give a demand table: origin, destination, demand.")
            return self._starts.checked()[:3]
        table, ends = read_demand(demand, Reader()), []
        if self.by != "node" and table.name.lower().endswith(".tntp"):
            raise InputError(f"{table.name} is demand between nodes, and the places here are links. Give --by node.")
        nodes = self.network.nodes if self._by_default and self.by == "link" else None
        if nodes is not None and all(table.ids(end).among(nodes).min() >= 0 for end in ("origin", "destination")):
            raise InputError(
                f"{table.name} may name nodes, but the trips were links. Say which it is: --by node, or --by link."
            )
        for column in ("origin", "destination"):
            ends.append((ids := table.ids(column)).among(self._places))
            if ends[-1].min() < 0:
                raise table.error(
                    ends[-1].argmin(), f"{column} {ids(ends[-1].argmin())} is not a {self.by} of the network."
                )
        # Another column may well be the amounts under another name, so it is not passed over.
        others = table.other_than("origin", "destination")
        amounts = table.amounts("weight" if "weight" in table else "demand") if others else np.ones(len(table))
        if not amounts.any():
            raise InputError(f"{table.name}: every demand is 0.")
        return ends[0][amounts > 0], ends[1][amounts > 0], amounts[amounts > 0]

    def assign(self, origins: Array, destinations: Array, amounts: Array) -> tuple[Array, Array]:
        """Each pair's value (log Z, or the best reward), and the expected count of each move."""
        pairs, paths = self._pairs(origins, destinations), self._paths
        if self.soft:
            values, flows = _finite(paths.log_sums(pairs, np.bincount(pairs.of, amounts)))
            return values[pairs.of], self._routing.by_move(flows, self.network.moves)
        arcs, bounds = _finite(paths.best(pairs))
        trip = np.repeat(np.arange(len(origins)), np.diff(bounds))
        flows = np.bincount(arcs, amounts[trip], len(paths.rewards))
        return np.bincount(trip, paths.rewards[arcs], len(origins)), self._routing.by_move(flows, self.network.moves)

    def link_flows(self, origins: Array, amounts: Array, by_move: Array) -> Array:
        flows = np.bincount(self.network.link_of, by_move, len(self.network.links))
        return flows + np.bincount(origins, amounts, len(flows)) if self.by == "link" else flows

    def flows(self, demand: Any = None) -> pl.DataFrame:
        """Each link's expected flow, for all pairs in one pass. The demand defaults to the fitted trips."""
        origins, destinations, amounts = self.demand(demand)
        flows = self.link_flows(origins, amounts, self.assign(origins, destinations, amounts)[1])
        return pl.DataFrame({"link": self.network.links, "flow": flows})

    def destinations(self, route: Sequence[Any], prior: Mapping[Any, float] | None = None) -> pl.DataFrame:
        """Where a trip that began like this is going, most likely first.

        `prior` is {place: weight}; by default the fitted trips' destinations, or else every place alike.
        """
        trip, routing, size = self._one_trip(route), self._routing, len(self._places)
        if prior is not None:
            belief = np.bincount(locate(prior, self._places, self.by), list(prior.values()), size)
        else:
            starts = self._starts.checked() if self._starts is not None and self._starts.unit == self.by else None
            belief = np.bincount(starts.last, starts.weights, size) if starts else np.bincount(np.arange(size))
        vertices, *edges, marks, _ = lattices(routing, False, trip.bounds, trip.places)(0, 1)
        alpha, places = np.empty(len(vertices)), np.flatnonzero(belief > 0)
        lattice.forward(tuple(edges), marks, self._paths.rewards, alpha, np.empty(1))
        sums = [
            _finite(self._paths.log_sums_from(vertex))[routing.sink[places]]
            for vertex in vertices[[0, *range(marks[2, 0], len(vertices))]]
        ]
        onward = np.logaddexp.reduce(alpha[marks[2, 0] :, None] + sums[1:], axis=0)
        if not (reached := onward > -np.inf).any():
            raise InputError("None of the possible destinations can be reached from the end of this route.")
        odds = np.log(belief[places[reached]]) + onward[reached] - sums[0][reached]
        frame = pl.DataFrame(
            {self.by: self._places.gather(places[reached]), "probability": np.exp(odds - np.logaddexp.reduce(odds))}
        )
        return frame.sort("probability", descending=True, maintain_order=True)

    def matched_shares(self, trips: Trips) -> Array:
        """The share of each trip's length that lies on the best route between its ends; NaN if it has none."""
        origins, destinations, *_ = trips.starts()
        links, trip = self._walk(origins, destinations, soft=False)
        driven, driver, lengths = trips.driven
        size = len(self.network.links)
        # Between nodes, a parallel link matches too.
        same = np.arange(size) if self.by == "link" else self.network.first_parallel
        keys = np.sort(
            np.append(
                trip * size + same[links], (np.arange(len(origins)) * size + origins) if self.by == "link" else []
            ).astype(np.int64)
        )
        wanted = driver * size + same[driven]
        matched = keys[np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)] == wanted if len(keys) else wanted < 0
        whole = np.bincount(driver, lengths, len(origins))
        return np.bincount(driver, lengths * matched, len(origins)) / np.where(whole > 0, whole, np.nan)
