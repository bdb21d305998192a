"""The likelihood of trips with gaps, where the number k of places lost in a row has any distribution g.

Consecutive recorded vertices a, b weigh Σ g(k) Mᵏ⁺¹[a, b]. A trip's end is always recorded, so its last stretch has
the chance of k or more in place of g(k).
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from ..errors import FitError
from ..kernels import stretches
from ..kernels.jit import Array, PerThread, in_parallel, spans
from ..kernels.paths import Pairs, Paths
from ..kernels.stretches import SLACK
from ..machine import require_memory
from .base import Evaluation, Likelihood, Slope
from .recursive import TripEvaluation
from .ways import Routing, Ways

LONGEST = 200  # arcs in a gap
_PRIOR = 0.5  # gaps' worth of a geometric g, so that none is impossible

# From g: how often each number was lost, within trips and at their ends; and the log weight of all the trips.
Expectation = Callable[[Array], tuple[Array, float]]


class Stretches:
    """The bridges of some trips. Key b is bridge b within a trip, and key b + their number the same at a trip's end."""

    def __init__(self, routing: Routing, ways: Ways) -> None:
        assert ways.bridges is not None
        bridges, lattice = ways.bridges, ways.lattice
        self.count = count = len(bridges)
        require_memory(4000.0 * count, f"The ways across {count:,} different steps", "Fit fewer trips.")
        ends = bridges.origins, bridges.destinations
        self.local = stretches.surroundings((routing.indptr, routing.head), routing.reverse, *ends, LONGEST)
        self.lost = np.maximum(self.local[2][2] - 1, 0)[:, None] + np.arange(SLACK + 1)  # bridges × extra arcs
        self.spans = spans(count, 500)

        keys = ways.keys.copy()
        keys[ways.bounds[1:][np.diff(ways.bounds) > 0] - 1] += count
        is_last = lattice.targets >= np.repeat(lattice.marks[2, :-1], np.diff(lattice.marks[1]))
        self.ways = ways._replace(
            keys=keys, lattice=lattice._replace(keys=(lattice.keys + count * is_last).astype(np.int32))
        )

    def sums(self, weights: Array) -> Array:
        result = np.empty(self.lost.shape)
        in_parallel(lambda span: stretches.sums(self.local, weights, span, result), self.spans)
        return result

    def flows(self, weights: Array, seeds: Array) -> Array:
        return np.sum(in_parallel(lambda span: stretches.flows(self.local, weights, seeds, span), self.spans), axis=0)

    def chances(self, losses: Array) -> Array:
        """2 × bridges × extra arcs: within a trip, and at its end. Beyond those given, g halves with each place."""
        beyond = losses[-1] * 0.5 ** np.arange(1, max(self.lost.max() + 2 - len(losses), 1))
        losses = np.append(losses, beyond)
        return np.stack([losses, np.cumsum(losses[::-1])[::-1]])[:, self.lost]

    def crossed(self, sums: Array, losses: Array, weights: Array) -> tuple[Array, float, Array]:
        """Each key's log weight, their total over the trips, and 2 × bridges × extra arcs of expected crossings."""
        terms = self.chances(losses) * sums
        totals = terms.sum(axis=2, keepdims=True)
        with np.errstate(divide="ignore"):
            by_key = np.log(totals).ravel()
        certain = self.ways.key_counts(weights, 2 * self.count)
        total, counts = self.ways.expect(by_key, weights, certain)
        return by_key, total, counts.reshape(totals.shape) * terms / np.where(totals > 0, totals, 1)

    def expectation(self, rewards: Array, weights: Array) -> Expectation:
        """Under rewards by arc."""
        sums = self.sums(np.exp(rewards))

        def expected(losses: Array) -> tuple[Array, float]:
            _, total, crossings = self.crossed(sums, losses, weights)
            return np.array([np.bincount(self.lost.ravel(), part.ravel()) for part in crossings]), total

        return expected


def learned(expected: Expectation, start: Array, unit: float) -> tuple[Array, float]:
    """By EM, the best g, and how much it gains over the `start`. `unit` is the weight of one trip."""
    crossings, first = expected(start)
    size, total = crossings.shape[1], first
    prior = _PRIOR * 0.8 ** np.arange(size) * 0.2
    losses = (prior + np.pad(start, (0, size))[:size]) / (1 + _PRIOR)
    for step in range(300):
        before, ((exactly, at_least), total) = total, expected(losses)
        counts = exactly + losses * np.cumsum(at_least / np.cumsum(losses[::-1])[::-1]) + prior * unit
        losses = counts / counts.sum()
        if not np.isfinite(total) or (step > 1 and abs(total - before) < 1e-4 * unit):
            break
    return losses, total - first if np.isfinite(total + first) else -np.inf


class LossyLikelihood(Likelihood):
    def __init__(self, routing: Routing, stretches: Stretches, pairs: Pairs, losses: Array) -> None:
        self.routing, self.stretches, self.pairs, self.losses = routing, stretches, pairs, losses
        self.paths = PerThread(partial(Paths, routing))

    def evaluate(self, reward: Array, parameters: Array, weights: Array, rough: float = 0.0) -> Evaluation | None:
        paths, bridged, rewards = self.paths.get(), self.stretches, self.routing.rewards(reward)
        demand = np.bincount(self.pairs.of, weights, len(self.pairs)).astype(float)
        paths.load(rewards)
        planned = paths.log_sums(self.pairs, demand if weights.any() else None)
        if planned is None or rewards.max() > 50:
            return None
        log_z, flows = planned
        by_arc = np.exp(rewards)
        sums = bridged.sums(by_arc)
        by_key, total, crossings = bridged.crossed(sums, self.losses, weights)
        if not weights.any() and not np.isfinite(bridged.ways.totals(by_key)).all():
            raise FitError(f"A gap is too long for this model: over {LONGEST} links, or too costly to work out.")
        counts = bridged.flows(by_arc, crossings.sum(axis=0) / np.where(sums > 0, sums, 1))
        return TripEvaluation(
            again=partial(self.evaluate, reward, parameters),
            weights=weights,
            total=float(total - demand @ log_z),
            trip_totals=lambda: bridged.ways.totals(by_key) - log_z[self.pairs.of],
            slope=Slope(self.routing.by_move(counts - flows), np.empty(0)),
            visits=partial(self.routing.by_move, counts),
        )
