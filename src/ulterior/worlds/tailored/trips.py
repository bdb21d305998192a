"""Trips that each plan for themselves."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np

from ...choice.base import Choice, Likelihood
from ...choice.recursive import Shifted
from ...choice.tailored import CorridorLikelihood, to_the_end
from ...errors import InputError, number_of
from ...kernels.jit import Array
from ..base import common_fields
from ..network.records import Records
from ..network.trips import OnStreets
from ..wrapping import WrappingDemos
from .moves import TailoredMoves

_MOST_GAPS = 0.01  # the share of steps that may be filled in


def records_likelihood(world: TailoredMoves, records: Records, recording: Array | float = 0.0) -> Likelihood:
    routing, unit = records.routing, records.unit
    ways = to_the_end(routing, records.bounds, records.places)
    trips, arcs = ways.steps()
    passed = np.stack([trips[arcs >= 0], routing.head[arcs[arcs >= 0]]])
    held, corridor = world.corridors(unit, records.origins, records.destinations, passed)
    likelihood = CorridorLikelihood(held, ways, corridor, world.nests_by_vertex(unit), recording)
    return likelihood if world.base.loops is None else Shifted(likelihood, -world.base.damping[world.place_of])


@dataclass(frozen=True, eq=False, kw_only=True)
class TailoredTrips(WrappingDemos):
    world: TailoredMoves
    whole: OnStreets  # with no gaps
    recording: Array  # by trip: the log chance of losing just the places that were filled in
    recorded: int  # the digest before that

    @classmethod
    def of(cls, trips: OnStreets, world: TailoredMoves) -> Self:
        """A few gaps are filled by the plain model's best ways. Their loss counts, as it does in that model."""
        lengths, digest, recording = trips.lengths, trips.digest, np.zeros(len(trips.weights))
        if trips.gaps > _MOST_GAPS * lengths.sum():
            raise InputError(
                f"The trips have {trips.gaps:,} gaps in {lengths.sum():,} steps. Link size, nests and features "
                f"of the destination need whole routes, and fill in at most {_MOST_GAPS:.0%}. Leave those terms out."
            )
        if trips.gaps:
            notes = (
                *trips.notes,
                f"{number_of(trips.gaps, 'gap is', 'gaps are')} filled by the best ways under the plain model.",
            )
            trips = replace(trips.filled(world.by_arc(trips.starts().unit, world.guide)), notes=notes)
            lost, kept = trips.lengths - lengths, np.maximum(lengths - 1, 0)
            chance = trips.weights @ lost / (trips.weights @ (lost + kept))
            recording = lost * np.log(max(chance, 1e-12)) + kept * np.log1p(-chance)
        return cls(
            world=world, whole=trips, rows=trips.rows, recording=recording, recorded=digest, **common_fields(trips)
        )

    @property
    def digest(self) -> int:
        return self.recorded

    @property
    def further_parameters(self) -> int:
        return self.whole.further_parameters + bool(self.recording.any())

    def take(self, episodes: Array) -> Self:
        return replace(self._taken(episodes), whole=self.whole.take(episodes), recording=self.recording[episodes])

    def weighted(self, weights: Array) -> Self:
        other = replace(self, weights=weights)
        vars(other)["_kept"] = self._kept
        return other

    def moves_made(self) -> Array:
        return self.whole.moves_made()

    def choice(self, rule: str) -> Choice:
        return Choice(rule, self.world.parameters)

    @cached_property
    def _kept(self) -> list[Likelihood]:
        """Cutting the corridors costs many evaluations, so it is done once for any weights."""
        return []

    def likelihood(self, choice: Choice) -> Likelihood:
        if not self._kept:
            self._kept.append(self.whole.likelihood_by(partial(records_likelihood, self.world), self.recording))
        return self._kept[0]

    def uniform_log_likelihood(self) -> float | None:
        """It too has the chance of the gaps, so that the two can be compared."""
        uniform = super().uniform_log_likelihood()
        return None if uniform is None else uniform + float(self.weights @ self.recording)

    @property
    def tolerance(self) -> float:
        return 5e-6

    def finer(self) -> Self | None:
        world, starts = self.world, self.whole.starts()
        if not world.least or world.is_small(starts.unit, starts.first, starts.last):
            return None
        return replace(self, world=replace(world, least=world.least / 100 * (world.least > 1e-20)))
