"""The margin methods on a network: the trips' own turns, and the best route for each of them."""

from collections import deque
from typing import TYPE_CHECKING

import numpy as np
import scipy.sparse as sp

from ..data.labels import find
from ..data.tables import Table
from ..errors import FitError, InputError
from ..interfaces import Response
from ..kernels.jit import Array, pointers
from ..kernels.paths import Paths

if TYPE_CHECKING:
    from .trips import Trips


def _visits(trips: "Trips", weights: Array) -> Array:
    """The mean count of each move. A trip given as nodes is spread evenly over parallel links."""
    if trips.gaps:
        raise InputError(
            f"The trips have {trips.gaps:,} gaps, and a margin method needs whole routes. "
            "Use --method causal, which sums over gaps, or fill them first."
        )
    ways, arcs = trips.ways, len(trips.routing.tail)
    certain = np.bincount(ways.keys, np.repeat(weights, np.diff(ways.bounds)), arcs)
    return trips.routing.by_move(ways.expect(np.zeros(arcs), weights, certain)[1], trips.world.moves) / weights.sum()


class RouteContest:
    """A route's divergence is the share of the driven route's length that it does not follow."""

    def __init__(self, trips: "Trips", divergence: str | None) -> None:
        if divergence == "kl":
            raise InputError(
                "--divergence kl is for tabular worlds. On a network it is the share of the route not followed."
            )
        self.trips, self.routing, self.paths = trips, trips.routing, Paths(trips.routing)
        self.expert, self.shares = _visits(trips, trips.weights), trips.weights / trips.weights.sum()
        self.tolls = None
        # Only the divergence methods look back at earlier routes.
        self.recent: deque[tuple[sp.csr_array, Array]] = deque(maxlen=1 if divergence is None else 6)
        if divergence is not None:
            links, trip, lengths = trips.driven
            if trips.unit == "link":  # The first link is no choice.
                links, trip, lengths = (values[np.append(False, np.diff(trip) == 0)] for values in trips.driven)
            size, link = len(trips.world.links), self.routing.link
            if trips.unit == "node":
                link = np.append(trips.world.first_parallel, -1)[link]
            self.keys, first = np.unique(trip * size + links, return_index=True)
            (trip, links), lengths = np.divmod(self.keys, size), lengths[first]
            whole = np.bincount(trip, lengths, len(self.shares))
            self.base = 1.0 * (whole > 0)
            last = trips.starts().last.astype(np.int64) if trips.unit == "link" else np.full(len(whole), -1)
            self.tolls = (link, pointers(trip, len(whole)), links, lengths / np.where(whole > 0, whole, 1)[trip], last)

    def _search(self) -> tuple[sp.csr_array, Array]:
        """Each trip's best route as a row of arcs, and its divergence."""
        if (found := self.paths.best(self.trips.pairs, self.tolls)) is None:
            raise FitError("The best routes could not be found: a cycle breaks even to within rounding.")
        (arcs, bounds), count = found, len(self.shares)
        routes = sp.csr_array((np.ones(len(arcs)), arcs, bounds), (count, len(self.routing.tail)))
        if self.tolls is None or not len(self.keys):
            return routes, np.zeros(count)
        link, _, _, amounts, _ = self.tolls
        trip = np.repeat(np.arange(count), np.diff(bounds))
        wanted = np.where(link[arcs] < 0, -1, trip * len(self.trips.world.links) + link[arcs])
        places = np.minimum(np.searchsorted(self.keys, wanted), len(self.keys) - 1)
        return routes, self.base - np.bincount(trip, amounts[places] * (self.keys[places] == wanted), count)

    def respond(self, reward: Array, tolerance: float = 0.0, enough: float = np.inf) -> Response:
        routing, moves = self.routing, len(reward)
        self.paths.load(rewards := routing.rewards(reward))
        count, cycle_of = self.paths.gainful_cycles()
        if count:
            arcs = np.flatnonzero(cycle_of >= 0)
            steps = 1 / np.bincount(cycle_of[arcs])[cycle_of[arcs]]
            return Response(
                sp.csr_array((steps, (cycle_of[arcs], routing.move[arcs])), (count, moves)), np.zeros(count), False
            )
        # The best of each trip's recent routes is often enough, and costs far less than a search.
        values = np.array([routes @ rewards + divergences for routes, divergences in self.recent if enough < np.inf])
        if len(values) and self.shares @ values.max(axis=0) > enough:
            best = values.argmax(axis=0)
            chosen = [(self.shares * (best == i), *answer) for i, answer in enumerate(self.recent)]
        else:
            self.recent.append(self._search())
            chosen = [(self.shares, *self.recent[-1])]
        flows = np.sum([shares @ routes for shares, routes, _ in chosen], axis=0)
        divergence = sum(shares @ divergences for shares, _, divergences in chosen)
        return Response(sp.csr_array(routing.by_move(flows, moves)[None]), np.array([divergence]))

    def rivals(self, table: Table) -> tuple[list[str], Array]:
        from .trips import read_trips

        (names, tables), visits, own = table.split("policy"), [], self.trips
        for name, part in zip(names, tables, strict=True):
            rival = read_trips(part, own.world)
            same = find(rival.labels, own.labels)
            ends = np.array(own.starts()[:2])[:, same], rival.starts()[:2]
            if rival.unit != own.unit or len(same) != len(own.labels) or same.min() < 0 or not np.array_equal(*ends):
                raise InputError(
                    f"{table.name}: policy {name!r} needs one route for each trip, with that trip's name and ends."
                )
            visits.append(_visits(rival, own.weights[same]))
        return names, np.array(visits)
