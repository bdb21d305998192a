"""A small study within a large one, whose peak lies near the large one's and costs little to find.

On streets it is one district. Given where a trip enters and leaves it, the stretch between follows the same model on
the district's links alone, so the pilot needs neither the whole network nor whole trips. A graph with hubs has no
districts. Its cost lies in its destinations, and the pilot keeps the trips to a few.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ...choice.base import Choice, Likelihood
from ...choice.recursive import TripLikelihood
from ...choice.ways import Routing, Ways
from ...kernels.jit import Array, gather, ranges
from ...kernels.paths import Pairs
from ..base import Pilot
from .records import Records

_PARTS = 16  # the pilot is about one in so many of the whole
_LEAST_ARCS = 40_000  # on a smaller graph a gradient costs little more than the calls around it
_LEAST_DESTINATIONS = 128
_LEAST_STEPS, _MOST_STEPS = 2000, 2_000_000


@dataclass(frozen=True, eq=False, kw_only=True)
class _Stretches(Pilot):
    routing: Routing
    ways: Ways

    @property
    def lengths(self) -> Array:
        return np.diff(self.ways.bounds)

    def likelihood(self, choice: Choice) -> Likelihood:
        routing, (arcs, bounds) = self.routing, self.ways[:2]
        pairs = Pairs(routing.tail[arcs[bounds[:-1]]], routing.head[arcs[bounds[1:] - 1]])
        return TripLikelihood(routing, self.ways, pairs, self.lengths)


def _district(routing: Routing, position: Array, traffic: Array) -> Array:
    """By arc: whether it lies in the busiest run of the elimination order, whose vertices lie close together."""
    width = routing.size // _PARTS
    total = np.cumsum(np.bincount(position[routing.tail], traffic, routing.size))
    first = (total[width:] - total[:-width]).argmax()
    is_inside = (position > first) & (position <= first + width)
    return is_inside[routing.tail] & is_inside[routing.head]


def _within(routing: Routing, arcs: Array) -> tuple[Routing, Array]:
    """The graph of some arcs, and the moves that it numbers anew."""
    vertices, ends = np.unique([routing.tail[arcs], routing.head[arcs]], return_inverse=True)
    moves, move = np.unique(np.append(-1, routing.move[arcs]), return_inverse=True)
    tail, head = ends.reshape(2, -1)
    smaller = replace(routing, tail=tail, head=head, size=len(vertices), moves=len(moves) - 1, move=move[1:] - 1)
    return smaller, moves[1:]


def _runs(steps: Array, bounds: Array) -> tuple[Array, Array]:
    """Of some steps in rising order: where each run of them within one trip starts, and that trip."""
    trip = np.searchsorted(bounds, steps, "right") - 1
    starts = np.flatnonzero((np.diff(steps, prepend=-2) > 1) | (np.diff(trip, prepend=-1) > 0))
    return starts, trip[starts]


def pilot_of(records: Records, weights: Array) -> Pilot | None:
    """From the trips that have one way. None if it would save nothing, or say too little."""
    routing, ways, pairs = records.routing, records.ways, records.pairs
    if ways.bridges is not None or len(routing.tail) < _LEAST_ARCS:
        return None
    if routing.plan is not None:
        is_kept = _district(routing, routing.plan.position, ways.certain_counts(weights, routing))
        steps = np.flatnonzero(gather(is_kept, ways.keys))
    elif len(pairs.ends) >= 2 * _LEAST_DESTINATIONS:
        every = min(2 * _PARTS, len(pairs.ends) // _LEAST_DESTINATIONS)
        trips = np.flatnonzero(pairs.end_of[pairs.of] % every == 0)
        is_kept = np.ones(len(routing.tail), bool)
        steps = ranges(ways.bounds[trips], np.diff(ways.bounds)[trips])
    else:
        return None
    if len(steps) < _LEAST_STEPS:
        return None
    starts, trips = _runs(steps, ways.bounds)
    every = 1 + len(steps) // _MOST_STEPS
    lengths = np.diff(starts, append=len(steps))[::every]
    arcs = (np.cumsum(is_kept) - 1)[ways.keys[steps[ranges(starts[::every], lengths)]]]
    smaller, moves = _within(routing, np.flatnonzero(is_kept))
    return _Stretches(
        world=records.network,
        labels=pl.Series(trips[::every]),
        weights=weights[trips[::every]],
        moves=moves,
        depth=1.0 if routing.plan is None else 0.5,  # A district misses the choices between far-apart routes.
        routing=smaller,
        ways=ways.only(arcs.astype(np.int32), np.append(0, np.cumsum(lengths))),
    )
