"""Demonstrations on a network."""

import zlib
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl
import scipy.sparse as sp

from ...choice.base import LIKELIHOODS, Choice, Contest, Likelihood
from ...choice.losses import LONGEST, Expectation, LossyLikelihood, learned
from ...choice.recursive import GAP, Shifted, TripLikelihood, recursive
from ...choice.ways import Ways
from ...data.tables import Table
from ...errors import FitError, InputError, number_of
from ...kernels.jit import Array, ranges
from ..base import Demonstrations, Parameters, Pilot, common_fields
from ..starts import Starts
from .contest import RouteContest
from .loops import LoopFinder
from .pilot import pilot_of
from .reading import read_records
from .records import Records
from .streets import Loops, Streets


@dataclass(frozen=True, eq=False, kw_only=True)
class OnStreets(Demonstrations):
    """What trips share, whether they are at hand or on a cluster."""

    world: Streets
    irregular: pl.DataFrame | None = None

    @property
    def irregularities(self) -> pl.DataFrame | None:
        return self.irregular

    @property
    def losses(self) -> Array | None:
        return self.world.losses if self.gaps else None

    def choice(self, rule: str) -> Choice:
        return recursive(rule, self.gaps if self.losses is None and rule in LIKELIHOODS else 0, self.lengths)

    @abstractmethod
    def undamped(self) -> Likelihood: ...

    @abstractmethod
    def likelihood_by(self, make: Callable[[Records, Array], Likelihood], by_trip: Array) -> Likelihood:
        """Another likelihood, made from the records wherever they lie, and from their share of some numbers."""

    @abstractmethod
    def filled(self, rewards: Array) -> Self:
        """With each gap filled by the best way across it, under rewards by arc."""

    def likelihood(self, choice: Choice) -> Likelihood:
        world = self.world
        return self.undamped() if world.loops is None else Shifted(self.undamped(), -world.damping[world.link_of])

    def loop_finder(self) -> LoopFinder:
        return LoopFinder(self.world.routing(self.starts().unit), self.world.link_of, len(self.world.links))

    def damped(self, loops: Loops) -> Self:
        note = (
            f"{len(loops.links):,} links in {number_of(len(loops.damping), 'cluster')} of short loops are damped, "
            f"since they would have set the weights. Dampings fitted to trips: {np.count_nonzero(loops.traversals):,}. "
            "The table 'loops' lists them."
        )
        return replace(self, world=self.world.alike(loops=loops), notes=(*self.notes, note))

    @abstractmethod
    def expected_losses(self, reward: Array) -> Expectation:
        """Under a reward by move."""

    def revised(self, reward: Array, parameters: Parameters) -> Self | None:
        """At first each place is lost alike. Another account must be better by BIC, and later ones only a little."""
        if not self.gaps:
            return None
        world, lost = self.world, parameters.get(GAP, 0.0)
        start = np.maximum((1 - lost) * lost ** np.arange(LONGEST), 1e-300) if world.losses is None else world.losses
        losses, gain = learned(self.expected_losses(reward - world.damping[world.link_of]), start, self.mean_weight)
        other = replace(self, world=world.alike(losses=losses))
        price = max(other._learned_losses - 1, 1) * np.log(self.lengths.sum()) / 2 if world.losses is None else 0.02
        return other if gain > price * self.mean_weight else None

    @property
    def further_parameters(self) -> int:
        loops = self.world.loops
        return self._learned_losses + (0 if loops is None else int(np.count_nonzero(loops.traversals)))

    @property
    def _learned_losses(self) -> int:
        return 0 if self.losses is None else int(np.count_nonzero(self.losses * self.lengths.sum() > 1)) - 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Trips(OnStreets):
    records: Records
    whole: Records | None = None  # for a margin method: with the gaps filled

    @classmethod
    def read(cls, table: Table, network: Streets, bridging: bool = False, drop_invalid: bool = False) -> Self:
        episodes, records, irregular = read_records(table, network, bridging, drop_invalid)
        return cls(world=network, rows=episodes, records=records, irregular=irregular, **common_fields(episodes))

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
        ways = ways._replace(gaps=old.ways.gaps)  # They are modelled as all the trips are.
        return replace(self._taken(episodes), records=replace(old, bounds=bounds, places=places, ways=ways))

    def totals(self) -> sp.csr_array:
        ways = self.records.ways
        if ways.bridges is not None or len(ways.open):
            raise InputError(
                "To total a trip's reward, each of its links must be known: no gaps, and no parallel links "
                "between its nodes."
            )
        trips, arcs = ways.steps()
        moves = self.records.routing.move[arcs]
        entries = trips[moves >= 0], moves[moves >= 0]
        return sp.csr_array((np.ones(len(entries[0])), entries), (len(self.weights), self.world.moves))

    def moves_made(self) -> Array:
        records = self.records
        ways = records.ways
        if ways.bridges is None:
            arcs = ways.keys if len(ways.keys) > len(ways.lattice.keys) else ways.lattice.keys
        else:  # The turn that led to a place may be lost, so any will do.
            arcs = np.flatnonzero(np.isin(records.routing.symbol[records.routing.head], records.places))
        moves = records.routing.move[arcs[:: 1 + len(arcs) // 2000]]
        return moves[moves >= 0]

    def undamped(self) -> Likelihood:
        records = self.records
        if self.losses is None:
            return TripLikelihood(records.routing, records.ways, records.pairs, records.lengths)
        return LossyLikelihood(records.routing, records.stretches, records.pairs, self.losses)

    def likelihood_by(self, make: Callable[[Records, Array], Likelihood], by_trip: Array) -> Likelihood:
        return make(self.records, by_trip)

    def filled(self, rewards: Array) -> Self:
        return replace(self, records=self.records.filled(rewards))

    def pilot(self) -> Pilot | None:
        return None if self.world.loops is not None else pilot_of(self.records, self.weights)

    def expected_losses(self, reward: Array) -> Expectation:
        return self.records.stretches.expectation(self.records.routing.rewards(reward), self.weights)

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
        return RouteContest(self.records, self.whole or self.records.shortest, self.labels, self.weights, divergence)

    def refilled(self, reward: Array) -> Self | None:
        if not self.gaps:
            return None
        try:
            whole = self.records.filled(self.records.routing.rewards(reward))
        except FitError:  # A loop gains, so no way is the best.
            return None
        return (
            None
            if np.array_equal(whole.places, (self.whole or self.records.shortest).places)
            else replace(self, whole=whole)
        )
