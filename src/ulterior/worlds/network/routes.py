"""What a reward predicts on a network: routes, their probabilities, flows and destinations."""

import copy
import warnings
from collections.abc import Iterable, Mapping
from functools import partial
from numbers import Integral
from typing import Self, TypeVar

import numpy as np
import polars as pl

from ...data.expressions import mentioned
from ...data.features import Features
from ...data.formats import TableLike
from ...data.labels import labels_at
from ...data.reader import Reader
from ...data.tables import Table
from ...errors import FitError, FitWarning, InputError
from ...kernels.jit import Array, PerThread
from ...kernels.paths import Pairs, Paths
from ...machine import require_memory, require_unforked
from ..base import Parameters, RewardLike, Starts
from . import tntp
from .congestion import TOLERANCE, Equilibrium, check_laws, congested_table, settle
from .demand import Demand, demand_in, notes_on
from .names import Place
from .records import Records, read_records
from .streets import Streets

T = TypeVar("T")
_FORBIDDING = 40.0


def finite(result: T | None) -> T:
    if result is None:
        raise FitError("The sums over routes are infinite for this reward: going round in circles costs too little.")
    return result


def _require_count(count: int, what: str) -> None:
    if not isinstance(count, Integral) or count < 1:
        raise InputError(f"Ask for a whole number of {what}, at least 1.")
    require_memory(2000.0 * count, f"{count:,} {what}", "Ask for fewer.")


class Routes:
    """Predictions between places on a network. Threads may share one, and it may be copied and pickled.

    Args:
        network: The network.
        reward: Weights by feature name, or an array by link or by move.
        by: Whether places are "link"s or "node"s. By default nodes, if the network has any.
        soft: Travellers choose a route with probability exp r(τ) / Z or, if this is false, always take the best.
        starts: The fitted trips, which `Fit.routes` supplies.

    Example:
        >>> routes = ulterior.Routes(network, {"minutes": -2, "link_constant": -1})
        >>> routes.best(0, 2)["node"].to_list()
        [0, 1, 2]
    """

    def __init__(
        self,
        network: Streets,
        reward: RewardLike,
        *,
        by: str | None = None,
        soft: bool = True,
        starts: Starts | None = None,
    ) -> None:
        if not isinstance(network, Streets):
            raise InputError(f"Routes need a Network, not a {type(network).__name__}.")
        self.by = by or (starts.unit if starts else "link" if network.nodes is None else "node")
        if self.by not in ("link", "node"):
            raise InputError(f"Places are given by 'link' or by 'node', not by {by!r}.")
        self.network = network.simplest_for(list(reward)) if isinstance(reward, Mapping) else network
        self.soft = soft
        self._weights = reward if isinstance(reward, Mapping) else None
        self._known: list[tuple[Array, Pairs] | None] = [None]
        self._by_default = by is None
        self._starts = starts if starts is not None and starts.unit == self.by else None
        self._routing = self.network.routing(self.by)
        self._labels = network.labels(self.by)
        self._planners = PerThread(partial(Paths, self._routing))
        self._take(reward)

    def _take(self, reward: RewardLike, parameters: Parameters | None = None) -> None:
        self.reward = self.network.as_reward(reward)
        self.reward.flags.writeable = False
        self._by_arc = self._routing.rewards(self.reward) - np.append(self.network.damping, 0.0)[self._routing.link]

    def under(self, reward: Array, parameters: Parameters | None = None) -> Self:
        """The same for another reward. The two share their working memory."""
        other = copy.copy(self)
        other._take(reward, parameters)
        return other

    def avoiding(self, links: Array) -> Self:
        """With so high a cost on some links that only those use them who have no other way."""
        other = copy.copy(self)
        other._by_arc = self._by_arc - _FORBIDDING * np.isin(self._routing.link, links)
        return other

    @property
    def _paths(self) -> Paths:
        require_unforked()
        paths = self._planners.get()
        paths.load(self._by_arc)
        return paths

    def connected(self, origins: Array, destinations: Array) -> Array:
        pairs = self._routing.pairs(origins, destinations)
        return self._paths.connected(pairs)[pairs.of]

    def _pairs(self, origins: Array, destinations: Array) -> Pairs:
        """Checked. The last ones are kept, since an equilibrium asks for them again and again."""
        known, ends = self._known[0], np.stack([origins, destinations])
        if known is not None and np.array_equal(known[0], ends):
            return known[1]
        pairs = self._routing.pairs(origins, destinations)
        connected = self._paths.connected(pairs)[pairs.of]
        if not connected.all():
            here, there = (str(self._labels[int(ends[connected.argmin()])]) for ends in (origins, destinations))
            raise InputError(f"No route leads from {self.by} {here!r} to {self.by} {there!r}.")
        self._known[0] = ends, pairs
        return pairs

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

        Example:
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

        Example:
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

        Example:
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
                f"The route has {trip.ways.gaps} gaps: some {self.by}s do not follow the one before. Give it whole."
            )
        return trip

    def log_probability(self, route: Iterable[Place]) -> float:
        """The log probability of a whole route, given its two ends.

        Args:
            route: Its places in travel order.

        Returns:
            The logarithm, which stays exact where the probability would round to 0.

        Example:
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

        Example:
            >>> ulterior.Routes(network, tastes).probability([0, 1, 2]) > 0.5
            True
        """
        return float(np.exp(self.log_probability(route)))

    def demand(self, demand: "TableLike | None" = None, reader: Reader | None = None) -> Demand:
        """From a table of origin, destination and [demand]; by default the fitted trips."""
        if demand is None:
            if self._starts is None:
                raise InputError("Give a demand table: origin, destination, demand.")
            starts = self._starts.checked()
            return Demand(starts.first, starts.last, starts.weights)
        if self.by != "node" and tntp.file_ending(demand, ".tntp"):
            raise InputError(f"{demand} is demand between nodes, and the places here are links. Give `by='node'`.")
        return demand_in(tntp.read_demand(demand, reader or Reader()), self.network, self.by, self._by_default)

    def served(self, demand: Demand) -> tuple[Demand, float, float]:
        """The demand that travels; how much is stranded; and how much ends at the node where it starts."""
        is_within = (demand.origins == demand.destinations) & (demand.is_table and self.by == "node")
        is_stranded = ~self.connected(demand.origins, demand.destinations) & ~is_within
        if is_stranded.all():
            self._pairs(demand.origins, demand.destinations)
        stranded, within = (float(demand.amounts[rows].sum()) for rows in (is_stranded, is_within))
        return demand.take(~is_stranded & ~is_within), stranded, within

    def load(self, demand: Demand) -> tuple[Array, Array]:
        """Each pair's value (log Z, or the best reward), and each arc's flow."""
        pairs = self._pairs(demand.origins, demand.destinations)
        if self.soft:
            log_z, flows = finite(self._paths.log_sums(pairs, np.bincount(pairs.of, demand.amounts)))
            return log_z[pairs.of], flows
        arcs, bounds = finite(self._paths.best(pairs))
        trip = np.repeat(np.arange(len(pairs.of)), np.diff(bounds))
        flows = np.bincount(arcs, demand.amounts[trip], len(self._by_arc))
        return np.bincount(trip, self._by_arc[arcs], len(pairs.of)), flows

    def entered(self, by_arc: Array) -> Array:
        """By link."""
        return np.bincount(self._routing.link + 1, by_arc, len(self.network.links) + 1)[1:]

    def turned(self, by_arc: Array) -> Array:
        """By turn."""
        turns = np.append(self.network.turn_of, -1)[self._routing.move]
        return np.bincount(turns[turns >= 0], by_arc[turns >= 0], self.network.turns.shape[1])

    def assign(self, demand: Demand, using: Array | None = None, by_turn: bool = False) -> tuple[Array, Array]:
        """Each pair's value, and the flows of all trips or of those `using` any of some links.

        A trip between links also counts on its first, which it never entered.
        """
        if not len(demand.amounts):
            return np.empty(0), np.zeros(self.network.turns.shape[1] if by_turn else len(self.network.links))
        values, by_arc = self.load(demand)
        flows = self.turned(by_arc) if by_turn else self.entered(by_arc)
        if self.by == "link" and not by_turn:
            flows += np.bincount(demand.origins, demand.amounts, len(flows))
        if using is None:
            return values, flows
        others = self.avoiding(using)
        avoids = np.exp(others.load(demand)[0] - values)
        avoids = (avoids if self.soft else avoids > 1 - 1e-9) * (self.by != "link" or ~np.isin(demand.origins, using))
        rest = flows - others.assign(demand._replace(amounts=demand.amounts * avoids), by_turn=by_turn)[1]
        return values, np.where(rest > 1e-11 * flows, rest, 0.0)

    def _travelling(self, demand: "TableLike | None") -> Demand:
        travelling, stranded, _ = self.served(self.demand(demand))
        for note in notes_on(stranded):
            warnings.warn(note, FitWarning, stacklevel=3)
        return travelling

    def flows(self, demand: "TableLike | None" = None) -> pl.DataFrame:
        """Each link's expected flow, for all pairs in one pass. Stranded demand gets a `FitWarning`.

        Args:
            demand: Origin, destination and [demand], or a TNTP file; by default the fitted trips.

        Returns:
            Link and flow.

        Example:
            >>> flows = ulterior.Routes(network, tastes).flows({"origin": [0], "destination": [2], "demand": [100]})
            >>> flows["flow"].max() > 50
            True
        """
        _, flows = self.assign(self._travelling(demand))
        return pl.DataFrame({"link": self.network.links, "flow": flows})

    def equilibrium(
        self, congestion: Mapping[str, str], demand: "TableLike | None" = None, *, tolerance: float = TOLERANCE
    ) -> Equilibrium:
        """The flows at which no traveller would change, for weights by name. A fit has its own `equilibrium`.

        Args:
            congestion: {column: expression in `flow` and the links' columns}.
            demand: As for `flows`.
            tolerance: The relative gap at which to stop.

        Returns:
            The table and its gap.

        Example:
            >>> jam = {"origin": [0], "destination": [30], "demand": [900]}
            >>> ulterior.Routes(network, tastes).equilibrium({"minutes": "minutes + flow / 500"}, jam).table.columns
            ['link', 'flow', 'minutes']
        """
        network, weights = self.network, self._weights
        if weights is None:
            raise InputError("`congestion` needs weights by name. For a fitted model, call its own `equilibrium`.")
        check_laws(congestion, mentioned(weights), self.soft)
        travelling = self._travelling(demand)

        def load(flows: Array) -> Array:
            return self.under(network.congested(congestion, flows).as_reward(weights)).assign(travelling)[1]

        flows, gap = settle(load, np.zeros(len(network.links)), tolerance)
        return Equilibrium(congested_table(network, congestion, flows), gap)

    def skim(self, demand: Demand, features: Features) -> pl.DataFrame:
        """Each pair's value, and its slope along each feature, which is that feature's expected total."""
        is_joined = self.connected(demand.origins, demand.destinations)
        is_within = (demand.origins == demand.destinations) & (demand.is_table and self.by == "node")
        travelling = demand.take(is_joined & ~is_within)

        def values(change: Array | float) -> Array:
            found = np.where(is_within, 0.0, np.nan)
            found[is_joined & ~is_within] = self.under(self.reward + change).assign(travelling)[0]
            return found

        columns = [
            self._labels.gather(demand.origins).alias("origin"),
            self._labels.gather(demand.destinations).alias("destination"),
            pl.Series("demand", demand.amounts),
            pl.Series("logsum" if self.soft else "reward", values(0.0)),
        ]
        for name, feature, step in zip(features.selection.names, features.values, 1e-5 / features.scale, strict=True):
            taken = name in (column.name for column in columns)
            totals = (values(step * feature) - values(-step * feature)) / (2 * step)
            columns.append(pl.Series(f"total({name})" if taken else name, totals))
        return pl.DataFrame(columns).fill_nan(None)

    def _belief(self, prior: Mapping[Place, float] | None) -> Array:
        size = len(self._labels)
        if prior is None and self._starts is None:
            return np.ones(size)
        if prior is None:
            return np.bincount(self.demand().destinations, self.demand().amounts, size)
        return np.bincount(self._locate(prior), list(prior.values()), size)

    def destinations(self, route: Iterable[Place], prior: Mapping[Place, float] | None = None) -> pl.DataFrame:
        """Where a trip that began like this is going.

        Args:
            route: Its places so far, in travel order.
            prior: {place: weight}. By default the fitted trips' destinations, or else every place alike.

        Returns:
            Each place with its probability, most likely first.

        Example:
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
        best = np.append(np.sort(trip * size + same[links]), np.iinfo(np.int64).max)
        driven = trips.driven
        wanted = driven.trip * size + same[driven.link]
        matched = best[np.searchsorted(best, wanted)] == wanted
        whole = np.bincount(driven.trip, driven.length, count)
        return np.bincount(driven.trip, driven.length * matched, count) / np.where(whole > 0, whole, np.nan)
