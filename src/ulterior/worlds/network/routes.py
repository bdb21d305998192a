"""What a reward predicts on a network: routes, their probabilities, and destinations."""

from collections.abc import Iterable, Mapping
from numbers import Integral, Real

import numpy as np
import polars as pl

from ...data.labels import labels_at
from ...data.lookup import find_sorted
from ...data.tables import Table
from ...errors import InputError, number_of
from ...forks import require_unforked
from ...kernels.jit import Array
from ...machine import require_memory
from .assignment import Assignment
from .names import Place
from .planning import finite
from .reading import read_records
from .records import Records


def _require_count(count: int, what: str) -> None:
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"Ask for a whole number of {what}, at least 1.")
    require_memory(2000.0 * count, f"{count:,} {what}", "Ask for fewer.")


class Routes(Assignment):
    """Predictions between places on a network. Threads may share one, and it may be copied and pickled.

    Args:
        network: The network.
        reward: Weights by feature name, or an array by link or by move.
        by: Whether places are "link"s or "node"s. By default nodes, if the network has any.
        soft: Travellers choose a route with probability exp r(τ) / Z or, if this is false, always take the best.
        starts: The fitted trips, which `Fit.routes` supplies.

    Examples:
        >>> routes = ulterior.Routes(network, {"minutes": -2, "link_constant": -1})
        >>> routes.best(0, 2)["node"].to_list()
        [0, 1, 2]
    """

    def _routes(self, origins: Array, destinations: Array, soft: bool, seed: int | None) -> tuple[Array, Array]:
        """Their arcs, and the bounds of each route's."""
        pairs = self._pairs(origins, destinations)
        return finite(self._paths.sample(pairs, seed) if soft else self._paths.best(pairs))

    def _walk(self, origins: Array, destinations: Array, soft: bool, seed: int | None = None) -> tuple[Array, Array]:
        """The links that each route enters, and the route that each belongs to."""
        arcs, bounds = self._routes(origins, destinations, soft, seed)
        links = self._routing.link[arcs]
        trip = np.repeat(np.arange(len(origins)), np.diff(bounds))
        return links[links >= 0], trip[links >= 0]

    def _table(self, origins: Array, destinations: Array, soft: bool, seed: int | None = None) -> pl.DataFrame:
        """A trips table. Between nodes, each row is a node; `via` is the link that led to it."""
        links, trip = self._walk(origins, destinations, soft, seed)
        trips = np.arange(len(origins))
        first = np.searchsorted(trip, trips)
        frame = pl.DataFrame({"trip": np.insert(trip, first, trips)})
        if self.by == "link":
            return frame.with_columns(link=self._labels.gather(np.insert(links, first, origins)))
        heads = self.network.junctions().ends[1, links]
        nodes = self._labels.gather(np.insert(heads, first, origins))
        return frame.with_columns(node=nodes, via=labels_at(self.network.links, np.insert(links, first, -1)))

    def _locate(self, places: Place | Iterable[Place]) -> Array:
        require_unforked()
        return self.network.locate(places, self.by)

    def _ends(self, origin: Place | Iterable[Place], destination: Place | Iterable[Place]) -> tuple[Array, Array]:
        origins, destinations = self._locate(origin), self._locate(destination)
        if len(origins) != len(destinations) or not len(origins):
            raise InputError("Give one destination for each origin.")
        return origins, destinations

    def best(self, origin: Place | Iterable[Place], destination: Place | Iterable[Place]) -> pl.DataFrame:
        """The most likely route.

        Args:
            origin: A place, or a list of them.
            destination: As many.

        Returns:
            A trips table, with one trip for each pair. Between nodes, `via` is the link that led to each.

        Examples:
            >>> ulterior.Routes(network, tastes).best([0, 0], [2, 30]).columns
            ['trip', 'node', 'via']
        """
        return self._table(*self._ends(origin, destination), soft=False)

    def sample(
        self,
        origin: Place | Iterable[Place],
        destination: Place | Iterable[Place],
        count: int = 1,
        *,
        seed: int | None = None,
    ) -> pl.DataFrame:
        """Draw routes.

        Args:
            origin: A place, or a list of them.
            destination: As many.
            count: How many routes for each pair.
            seed: Makes the draws repeatable.

        Returns:
            A trips table.

        Examples:
            >>> ulterior.Routes(network, tastes).sample(0, 30, 5, seed=0)["trip"].n_unique()
            5
        """
        _require_count(count, "routes")
        origins, destinations = self._ends(origin, destination)
        return self._table(np.repeat(origins, count), np.repeat(destinations, count), self.soft, seed)

    def simulate(self, trips: int, *, seed: int | None = None) -> pl.DataFrame:
        """Draw trips between the fitted trips' own ends or, for a reward with none, between random places.

        Args:
            trips: How many.
            seed: Makes the draws repeatable.

        Returns:
            A trips table.

        Examples:
            >>> ulterior.Routes(network, tastes, by="link").simulate(10, seed=0).columns
            ['trip', 'link']
        """
        _require_count(trips, "trips")
        rng = np.random.default_rng(seed)
        if self._starts is None:
            origins, destinations = rng.integers(len(self._labels), size=(2, 4 * trips + 100))
            usable = np.flatnonzero(self.connected(origins, destinations) & (origins != destinations))
            if not len(usable):
                raise InputError("Hardly any two places of this network are joined by a route.")
            drawn = np.resize(usable, trips)
        else:
            origins, destinations, amounts, _ = self.demand()
            drawn = rng.choice(len(amounts), trips, p=amounts / amounts.sum())
        return self._table(origins[drawn], destinations[drawn], self.soft, int(rng.integers(2**62)))

    def _one_trip(self, route: Iterable[Place]) -> Records:
        if not self.soft:
            raise InputError("A margin method gives no probabilities. Fit with `method='causal'`.")
        labels = self._labels.gather(self._locate(route))
        if not len(labels):
            raise InputError("The route is empty.")
        table = Table("The route", pl.DataFrame({self.by: labels}).with_columns(trip=0))
        _, trip, _ = read_records(table, self.network)
        if trip.ways.gaps:
            raise InputError(
                f"The route has {number_of(trip.ways.gaps, 'gap')}, where a {self.by} does not follow the one before. "
                "Give it whole."
            )
        return trip

    def log_probability(self, route: Iterable[Place]) -> float:
        """The log probability of a whole route, given its two ends.

        Args:
            route: Its places in travel order.

        Returns:
            The logarithm, which stays exact where the probability would round to 0.

        Examples:
            >>> ulterior.Routes(network, tastes).log_probability([0, 1, 2]) < 0
            True
        """
        trip = self._one_trip(route)
        log_z, _ = finite(self._paths.log_sums(trip.pairs))
        return float(trip.ways.totals(self._by_arc)[0] - log_z[0])

    def probability(self, route: Iterable[Place]) -> float:
        """The probability of a whole route, given its two ends.

        Args:
            route: Its places in travel order.

        Returns:
            A number from 0 to 1.

        Examples:
            >>> ulterior.Routes(network, tastes).probability([0, 1, 2]) > 0.5
            True
        """
        return float(np.exp(self.log_probability(route)))

    def _belief(self, prior: Mapping[Place, float] | None) -> Array:
        size = len(self._labels)
        if prior is None and self._starts is None:
            return np.ones(size)
        if prior is None:
            return np.bincount(self.demand().destinations, self.demand().amounts, size)
        weights = list(prior.values()) if isinstance(prior, Mapping) else []
        if not all(isinstance(weight, Real) and 0 <= float(weight) < np.inf for weight in weights) or not any(weights):
            raise InputError(f"`prior` takes {{{self.by}: weight}}, with weights that are not negative and not all 0.")
        return np.bincount(self._locate(prior), weights, size)

    def destinations(self, route: Iterable[Place], prior: Mapping[Place, float] | None = None) -> pl.DataFrame:
        """Where a trip that began like this is going.

        Args:
            route: Its places so far, in travel order.
            prior: {place: weight}. By default the fitted trips' destinations, or else every place alike.

        Returns:
            Each place with its probability, most likely first.

        Examples:
            >>> ulterior.Routes(network, tastes).destinations([0, 1], prior={2: 1, 7: 1})["node"].to_list()
            [2, 7]
        """
        trip, belief = self._one_trip(route), self._belief(prior)
        candidates = np.flatnonzero(belief > 0)
        sinks = self._routing.sink[candidates]
        ways = self._routing.lattice(trip.bounds, trip.places, bridging=False)
        so_far, _ = ways.forward(self._by_arc)
        last_step = slice(ways.marks[2, 0], None)
        whole, *rest = (
            finite(self._paths.log_sums_from(vertex))[sinks] for vertex in [ways.vertices[0], *ways.vertices[last_step]]
        )
        onward = np.logaddexp.reduce(so_far[last_step, None] + rest, axis=0)
        reached = onward > -np.inf
        if not reached.any():
            raise InputError("None of the possible destinations can be reached from the end of this route.")
        odds = np.log(belief[candidates[reached]]) + onward[reached] - whole[reached]
        probability = np.exp(odds - np.logaddexp.reduce(odds))
        frame = pl.DataFrame({self.by: self._labels.gather(candidates[reached]), "probability": probability})
        return frame.sort("probability", descending=True, maintain_order=True)

    def matched_shares(self, trips: Records) -> Array:
        """The share of each trip's length that lies on the best route between its ends; NaN if it has none."""
        count, size = len(trips.lengths), len(self.network.links)
        links, trip = self._walk(trips.origins, trips.destinations, soft=False)
        if self.by == "link":
            same = np.arange(size)
            links, trip = np.append(links, trips.origins), np.append(trip, np.arange(count))
        else:  # Between nodes, a parallel link matches too.
            same = self.network.first_parallel
        best = np.sort(trip * size + same[links])
        driven = trips.driven
        matched = find_sorted(driven.trip * size + same[driven.link], best) >= 0
        whole = np.bincount(driven.trip, driven.length, count)
        return np.bincount(driven.trip, driven.length * matched, count) / np.where(whole > 0, whole, np.nan)
