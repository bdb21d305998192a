"""The margin methods on a network: the trips' own turns, and the best route for each of them."""

from collections import deque
from typing import NamedTuple

import numpy as np
import polars as pl
import scipy.sparse as sp

from ...choice.base import Response
from ...data.labels import find
from ...data.lookup import find_sorted
from ...data.tables import Table
from ...errors import FitError, InputError
from ...kernels.jit import Array, pointers
from ...kernels.paths import Paths
from .reading import read_records
from .records import Records


def _visits(records: Records, weights: Array) -> Array:
    """The mean count of each move. A trip given as nodes is spread evenly over parallel links."""
    ways, routing = records.ways, records.routing
    _, counts = ways.expect(np.zeros(len(routing.tail)), weights, ways.certain_counts(weights, routing))
    return routing.by_move(counts) / weights.sum()


class _Divergence:
    """A route's divergence is the share of the driven route's length that it does not follow.

    So it is 1, less a *toll* on each driven link: that link's share of the trip.
    """

    def __init__(self, records: Records) -> None:
        network, count = records.network, len(records.lengths)
        links, trip, lengths = records.driven
        self.link_of_arc = records.routing.link
        last_links = np.full(count, -1)
        if records.unit == "link":
            is_choice = np.append(False, np.diff(trip) == 0)  # The first link is none.
            links, trip, lengths = links[is_choice], trip[is_choice], lengths[is_choice]
            last_links = records.destinations.astype(np.int64)
        else:
            self.link_of_arc = np.append(network.first_parallel, -1)[self.link_of_arc]
        self.size = len(network.links)
        self.keys, first = np.unique(trip * self.size + links, return_index=True)
        trip, links = np.divmod(self.keys, self.size)
        whole = np.bincount(trip, lengths[first], count)
        self.most = 1.0 * (whole > 0)
        self.amounts = lengths[first] / np.where(whole > 0, whole, 1)[trip]
        self.tolls = (self.link_of_arc, pointers(trip, count), links, self.amounts, last_links)

    def of(self, arcs: Array, bounds: Array) -> Array:
        if not len(self.keys):
            return self.most
        trip = np.repeat(np.arange(len(self.most)), np.diff(bounds))
        links = self.link_of_arc[arcs]
        wanted = np.where(links < 0, -1, trip * self.size + links)
        found = find_sorted(wanted, self.keys)
        return self.most - np.bincount(trip, self.amounts[found] * (found >= 0), len(self.most))


class _Answer(NamedTuple):
    routes: sp.csr_array  # trips × arcs
    divergences: Array


class RouteContest:
    """The expert drove the `whole` routes, and a divergence counts only the links that were recorded."""

    def __init__(
        self, records: Records, whole: Records, labels: pl.Series, weights: Array, divergence: str | None
    ) -> None:
        if divergence == "kl":
            raise InputError(
                "`divergence='kl'` is for tabular worlds. On a network it is the share of the route not followed."
            )
        self.records, self.labels, self.weights = records, labels, weights
        self.routing = records.routing
        self.paths = Paths(self.routing)
        self.expert = _visits(whole, weights)
        self.shares = weights / weights.sum()
        self.divergence = None if divergence is None else _Divergence(records)
        # Only the divergence methods look back at earlier routes.
        self.recent: deque[_Answer] = deque(maxlen=1 if divergence is None else 6)

    def _search(self) -> _Answer:
        found = self.paths.best(self.records.pairs, None if self.divergence is None else self.divergence.tolls)
        if found is None:
            raise FitError("The best routes could not be found: a cycle breaks even to within rounding.")
        arcs, bounds = found
        routes = sp.csr_array((np.ones(len(arcs)), arcs, bounds), (len(self.shares), len(self.routing.tail)))
        return _Answer(
            routes, np.zeros(len(self.shares)) if self.divergence is None else self.divergence.of(arcs, bounds)
        )

    def _cycles(self) -> Response | None:
        count, cycle_of = self.paths.gainful_cycles()
        if not count:
            return None
        arcs = np.flatnonzero(cycle_of >= 0)
        cycle = cycle_of[arcs]
        entries = 1 / np.bincount(cycle)[cycle], (cycle, self.routing.move[arcs])
        return Response(sp.csr_array(entries, (count, self.routing.moves)), np.zeros(count), bounded=False)

    def _remembered(self, rewards: Array, enough: float) -> list[tuple[Array, _Answer]]:
        """The best of each trip's recent routes, if those are `enough`. That costs far less than a search."""
        if enough == np.inf or not self.recent:
            return []
        values = np.array([routes @ rewards + divergences for routes, divergences in self.recent])
        if self.shares @ values.max(axis=0) <= enough:
            return []
        best = values.argmax(axis=0)
        return [(self.shares * (best == i), answer) for i, answer in enumerate(self.recent)]

    def respond(self, reward: Array, tolerance: float = 0.0, enough: float = np.inf) -> Response:
        rewards = self.routing.rewards(reward)
        self.paths.load(rewards)
        cycles = self._cycles()
        if cycles is not None:
            return cycles
        chosen = self._remembered(rewards, enough)
        if not chosen:
            self.recent.append(self._search())
            chosen = [(self.shares, self.recent[-1])]
        flows = np.sum([shares @ answer.routes for shares, answer in chosen], axis=0)
        divergence = sum(shares @ answer.divergences for shares, answer in chosen)
        return Response(sp.csr_array(self.routing.by_move(flows)[None]), np.array([divergence]))

    def rivals(self, table: Table) -> dict[str, Array]:
        return {name: self._rival(name, rows) for name, rows in table.split("policy").items()}

    def _rival(self, name: str, table: Table) -> Array:
        expert = self.records
        episodes, rival, _ = read_records(table, expert.network)
        same = find(episodes.labels, self.labels)
        same_trips = rival.unit == expert.unit and len(same) == len(self.labels) and same.min() >= 0
        ends = [expert.origins[same], expert.destinations[same]]
        if not (same_trips and np.array_equal(ends, [rival.origins, rival.destinations])):
            raise InputError(
                f"{table.name}: policy {name!r} needs one route for each trip, with that trip's name and ends."
            )
        return _visits(rival.shortest, self.weights[same])
