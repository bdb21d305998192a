"""The likelihood of trips that each keep to a corridor."""

from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import scipy.sparse as sp

from ..kernels.jit import Array, PerThread
from .base import Derivatives, Evaluation, Expansion, Likelihood, Slope, Tally
from .corridors import Corridors, Terms, terms_of
from .ways import Routing, Ways


def to_the_end(routing: Routing, bounds: Array, places: Array) -> Ways:
    """The ways of trips with no gaps, with their last choices too: to leave by an exit if there are any, and to stop.

    Those are steps to one more place and then another, in a graph that shows them. The stop is arc −1.
    """
    count, sinks = len(routing.source), np.unique(routing.sink)
    has_exits = routing.symbol[sinks[0]] < 0
    symbol = np.append(routing.symbol, count + 1)
    if has_exits:
        symbol[sinks] = count
    tail, head = np.append(routing.tail, sinks), np.append(routing.head, np.full(len(sinks), routing.size))
    order = np.argsort(tail, kind="stable")
    unused = np.zeros(2, np.int64)
    longer = replace(
        routing,
        tail=tail[order],
        head=head[order],
        size=len(symbol),
        symbol=symbol,
        source=np.append(routing.source, unused),
    )
    last = np.arange(count + 1 - has_exits, count + 2)
    places = np.insert(places, np.repeat(bounds[1:], len(last)), np.tile(last, len(bounds) - 1))
    ways = Ways.through(longer, bounds + len(last) * np.arange(len(bounds)), places, bridging=False)
    arc = np.where(order < len(routing.tail), order, -1)
    return ways._replace(keys=arc[ways.keys], lattice=ways.lattice._replace(keys=arc[ways.lattice.keys]))


class CorridorLikelihood(Likelihood):
    """The reward is laid out as for `terms_of`.

    `nests` is features × vertices, whose weights are the rule's parameters. Trip t keeps to corridor[t], and
    its `ways` are those of `to_the_end`. A `constant` is added to its log-likelihood.
    """

    def __init__(self, held: Corridors, ways: Ways, corridor: Array, nests: Array, constant: Array | float) -> None:
        self.held, self.nests, self.constant = held, nests, constant
        self.peaks = "perhaps several" if len(nests) else "one"
        trips, arcs = ways.steps()
        entries = held.entries(corridor[trips], arcs)
        entries, keys = np.unique(np.append(entries, -1), return_inverse=True)
        self.entries = entries[1:]  # Key 0 is for a lattice's dead ends, which a corridor may lack.
        certain, branching = np.split(keys[:-1].astype(np.int32), [len(ways.keys)])
        self.ways = ways._replace(keys=certain, lattice=ways.lattice._replace(keys=branching))
        self.warm: PerThread[list[Array | None]] = PerThread(partial(list, [None]))

    def evaluate(self, reward: Array, parameters: Array, weights: Array, rough: float = 0.0) -> Evaluation | None:
        terms, warm = terms_of(self.held.routing, reward, parameters, self.nests), self.warm.get()
        solved = self.held.solve(terms, warm[0], self.entries)
        if solved is None:
            return None
        warm[0], logs = solved
        return CorridorEvaluation(self, terms, solved[0], np.append(-np.inf, logs), weights)

    def expansion(self, directions: Array, scale: Array, offset: Array | float) -> Expansion | None:
        is_plain = len(directions) and not len(self.nests) and not len(self.ways.open)
        return _CorridorExpansion(self, directions / scale[:, None], offset) if is_plain else None


@dataclass(eq=False)
class CorridorEvaluation(Evaluation):
    likelihood: CorridorLikelihood
    terms: Terms
    values: Array
    logs: Array  # by key
    weights: Array

    def __post_init__(self) -> None:
        self._by_episode = self.likelihood.ways.totals(self.logs) + self.likelihood.constant
        self.total = float(self.weights @ self._by_episode)

    @property
    def by_episode(self) -> Array:
        return self._by_episode

    def reweighted(self, weights: Array) -> Evaluation:
        return replace(self, weights=weights)

    @cached_property
    def counts(self) -> Array:
        ways = self.likelihood.ways
        certain = ways.key_counts(self.weights, len(self.logs))
        return ways.expect(self.logs, self.weights, certain)[1][1:]

    @cached_property
    def _derivatives(self) -> list[Array]:
        return self.likelihood.held.pull_back(self.terms, self.values, self.likelihood.entries, self.counts)

    def _by_move(self, by_arc: Array, own: Array) -> Array:
        return np.concatenate([self.likelihood.held.routing.by_move(by_arc), own, [-own.sum()]])

    def pullback(self, weights: Array | None = None, rough: float = 0.0) -> Slope:
        if weights is not None:
            return self.reweighted(weights).pullback()
        by_arc, by_weight, by_scale = self._derivatives
        return Slope(self._by_move(by_arc, by_weight), self.likelihood.nests @ by_scale)

    def tally(self) -> Tally:
        held, entries = self.likelihood.held, self.likelihood.entries
        by_arc = np.bincount(held.layout[4][entries] + 1, self.counts, len(held.routing.tail) + 1)[1:]
        return Tally.of(self._by_move(by_arc, held.features[:, entries] @ self.counts))


class _CorridorExpansion:
    """Eight directions share each sweep, where differences would take two solves and two pushes for every one."""

    joint = False

    def __init__(self, likelihood: CorridorLikelihood, directions: Array, offset: Array | float) -> None:
        self.likelihood, self.directions, self.offset = likelihood, directions, offset
        routing, blocks = likelihood.held.routing, -(-len(directions) // 8)
        padded = np.pad(directions, ((0, 8 * blocks - len(directions)), (0, 0)))
        by_arc = np.pad(padded[:, routing.move] * (routing.move >= 0), ((0, 0), (1, 0)))
        by_weight = padded[:, routing.moves : -1] - padded[:, -1:]
        by_arc, by_weight = (
            np.ascontiguousarray(part.reshape(blocks, 8, part.shape[1]).transpose(0, 2, 1))
            for part in (by_arc, by_weight)
        )
        self.along = by_arc, by_weight

    def evaluate(self, point: Array, weights: Array, rough: float) -> Evaluation | None:
        return self.likelihood.evaluate(self.offset + point @ self.directions, np.empty(0), weights)

    def gradient(self, evaluation: Evaluation, rough: float) -> Array:
        return self.directions @ evaluation.pullback().by_reward

    def derivatives(self, point: Array, evaluation: Evaluation, rough: float) -> Derivatives:
        assert isinstance(evaluation, CorridorEvaluation)
        likelihood, ways, size = self.likelihood, self.likelihood.ways, len(point)
        information, slopes = likelihood.held.expand(
            evaluation.terms,
            evaluation.values,
            likelihood.entries,
            evaluation.counts,
            self.along,
            max(0.02 * rough, 1e-10),
        )
        steps = sp.csr_array((np.ones(len(ways.keys)), ways.keys - 1, ways.bounds), (len(ways.bounds) - 1, len(slopes)))
        scores, weights = steps @ slopes[:, :size], evaluation.weights
        return Derivatives(weights @ scores, information[:size, :size], scores, scores.T * weights @ scores)
