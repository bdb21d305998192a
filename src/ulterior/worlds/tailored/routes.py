"""What is predicted where each trip plans for itself."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from ...choice.corridors import Corridors, Terms, terms_of
from ...errors import FitError, InputError
from ...kernels.jit import Array
from ...kernels.paths import in_order
from ...options import Options
from ..base import Demonstrations, Learned, Parameters, RewardLike
from ..measures import Measure
from ..network.behaviour import NetworkBehaviour
from ..network.demand import Demand
from ..network.names import Place
from ..network.planning import finite
from ..network.routes import Routes
from ..starts import Starts
from .moves import TailoredMoves
from .trips import TailoredTrips, records_likelihood


class _Planned(NamedTuple):
    """Some trips' corridors, and where each trip starts among their values."""

    ends: Array
    held: Corridors
    places: Array


class TailoredRoutes(Routes):
    def __init__(
        self, world: TailoredMoves, reward: Array, parameters: Parameters, by: str | None, starts: Starts
    ) -> None:
        # No likelihood is at hand to check these corridors by, so they are wider than the fit's.
        self.world, self.parameters = replace(world, least=world.least / 100), parameters
        self._last: list[_Planned | None] = [None]
        super().__init__(world.base, reward, by=by, starts=starts)

    def _take(self, reward: RewardLike, parameters: Parameters | None = None) -> None:
        reward = np.array(reward)
        super()._take(reward[: self.network.moves])
        self.reward, self.parameters = reward, parameters or self.parameters

    @property
    def _nest_weights(self) -> Array:
        return np.array([self.parameters[parameter.name] for parameter in self.world.parameters])

    def _solved(self, origins: Array, destinations: Array) -> tuple[_Planned, Terms, Array]:
        planned, ends = self._last[0], np.stack([origins, destinations])
        if planned is None or not np.array_equal(planned.ends, ends):
            self._pairs(origins, destinations)
            held, corridor = self.world.corridors(self.by, origins, destinations)
            planned = self._last[0] = _Planned(ends, held, held.places(corridor, self._routing.source[origins]))
        terms = terms_of(self._routing, self.reward, self._nest_weights, self.world.nests_by_vertex(self.by))
        terms = terms._replace(by_arc=self._by_arc)
        solved = planned.held.solve(terms, None)
        if solved is None and self.world.nests:
            raise FitError(
                "The sums over routes are infinite: a loop costs too little for the scale that `nest` gives it."
            )
        return planned, terms, finite(solved)[0]

    def _routes(self, origins: Array, destinations: Array, soft: bool, seed: int | None) -> tuple[Array, Array]:
        (_, held, places), terms, values = self._solved(origins, destinations)
        order = np.argsort(places, kind="stable")
        return in_order([(order, *held.walk(terms, values, places[order], seed, is_best=not soft))])

    def load(self, demand: Demand) -> tuple[Array, Array]:
        (_, held, places), terms, values = self._solved(demand.origins, demand.destinations)
        order = np.argsort(places)
        return values[places], held.pull_back(terms, values, places=places[order], masses=demand.amounts[order])[0]

    def avoiding(self, links: Array) -> Self:
        if self.world.nests:
            raise InputError("With nests, a route's chance depends on the routes beside it, so `using` is not exact.")
        return super().avoiding(links)

    def log_probability(self, route: Iterable[Place]) -> float:
        likelihood = records_likelihood(self.world, self._one_trip(route))
        return finite(likelihood.evaluate(self.reward, self._nest_weights, np.ones(1))).total

    def destinations(self, route: Iterable[Place], prior: Mapping[Place, float] | None = None) -> pl.DataFrame:
        raise InputError("Likely destinations need a model with no link size, nest or feature of the destination.")


class TailoredBehaviour(NetworkBehaviour):
    """Rewards by link leave out what differs from trip to trip."""

    def __init__(self, world: TailoredMoves, learned: Learned) -> None:
        self.tailored = world
        super().__init__(world.base, learned)

    def routes(self, by: str | None = None) -> Routes:
        return TailoredRoutes(self.tailored, self.learned.reward, self.learned.parameters, by, self.learned.starts)

    def _routes_for(self, options: Options) -> Routes:
        world = self.tailored
        if options.peek("by_turn") and not world.base.turning:
            raise InputError("Here `by_turn` needs a fit that tells turns apart, as by the feature 'u_turn'.")
        if options.peek("congestion"):  # It may push trips far from where the plain model has them.
            world = replace(world, least=0.0)
        return TailoredRoutes(
            world, self.learned.reward, self.learned.parameters, options.take("by"), self.learned.starts
        )

    def measures(self, demos: Demonstrations) -> Mapping[str, Measure]:
        assert isinstance(demos, TailoredTrips)
        return super().measures(demos.whole.weighted(demos.weights))
