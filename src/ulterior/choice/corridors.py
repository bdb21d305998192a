"""Route choice where each trip has a reward of its own, or choices are nested, solved within its corridor.

In nested recursive logit V_k = μ_k log Σ exp((r + V_a) / μ_k). Without nests every μ is 1, which is the plain model.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from ..errors import FitError
from ..kernels import corridors
from ..kernels.jit import Array, PerThread, Span, in_parallel, pointers, spans
from ..kernels.paths import Paths
from ..machine import require_memory
from .ways import Routing

_NONE = np.empty(0, np.int64)
_INFINITE = "The sums over routes are infinite for the {}: going round in circles costs too little."


class Journeys(NamedTuple):
    """What each corridor is for. Its `seeds` are sorted rows of (corridor, a vertex whose routes it must hold)."""

    origins: Array  # by corridor; they matter only to link size
    ends: Array
    seeds: Array


class Entries(NamedTuple):
    """Some corridors' arcs, for their own features to be worked out on."""

    corridor: Array
    arc: Array
    link_size: Array | None


class Terms(NamedTuple):
    by_arc: Array
    weights: Array  # of the own features
    scales: Array  # by vertex


def terms_of(routing: Routing, reward: Array, parameters: Array, nests: Array) -> Terms:
    """The reward's last entries are each own feature's weight plus a reference, and then that reference."""
    own = reward[routing.moves : -1] - reward[-1]
    return Terms(routing.rewards(reward[: routing.moves]), own, np.exp(np.clip(parameters @ nests, -30, 30)))


@dataclass(frozen=True, eq=False)
class Corridors:
    routing: Routing
    ends: Array
    layout: tuple[Array, Array, Array, Array, Array]
    features: Array  # own features × entries
    guesses: Array  # of the values

    @classmethod
    def cut(
        cls,
        routing: Routing,
        journeys: Journeys,
        guide: Array,
        least: float,
        base: Array | None,
        featured: Callable[[Entries], Array],
    ) -> "Corridors":
        """Each holds what has over the `least` flow under the `guide`. That and link size's `base` are by arc."""
        graphs = (routing.indptr, routing.head), routing.reverse
        entering = np.argsort(routing.link, kind="stable")
        by_link = routing.link, pointers(routing.link + 1, routing.link.max() + 2), entering, routing.tail, routing.head
        count, seeds = len(journeys.ends), journeys.seeds
        seed_bounds = pointers(seeds[0], count)
        guides, bases = (
            PerThread(partial(_loaded, routing, guide)),
            PerThread(partial(_loaded, routing, guide if base is None else base)),
        )

        def eight(start: int) -> Iterable[tuple[Array, ...]]:
            ends, number = journeys.ends[start : start + 8], np.full(routing.size, -1)
            corridor, vertices = seeds[:, seed_bounds[start] : seed_bounds[start + len(ends)]]
            flow, value = _spread(guides.get(), vertices, corridor - start, ends, "plain model")
            if base is not None:
                sized = _spread(
                    bases.get(),
                    journeys.origins[start : start + 8],
                    np.arange(len(ends)),
                    ends,
                    "base weights of link size",
                )
            for lane, end in enumerate(ends):
                vertex, counts, head, arc = corridors.cut(*graphs, flow[:, lane], value[:, lane], least, end, number)
                guess = np.append(0.0, value[vertex[1:], lane])
                size = (
                    np.empty(0)
                    if base is None
                    else corridors.link_flows(by_link, base, sized[0][:, lane], sized[1][:, lane], arc)
                )
                yield vertex, counts, head, arc, guess, size

        def batch(span: Span) -> list[Array]:
            parts = list(zip(*(part for start in range(*span, 8) for part in eight(start)), strict=True))
            vertex, counts, head, arc, guess, size = map(np.concatenate, parts)
            corridor = np.repeat(np.arange(span[0], min(span[1], count)), list(map(len, parts[3])))
            features = featured(Entries(corridor, arc, None if base is None else size))
            return [np.array(list(map(len, parts[0]))), vertex, counts, head, arc, guess, features]

        first = batch((0, 8))
        size = (24.0 + 8 * len(first[-1])) * (len(first[3]) + 2 * len(first[1])) * count / len(first[0])
        require_memory(size, f"Planning for each of {count:,} trips or destinations apart", "Fit fewer trips.")
        cuts = np.append(np.arange(8, count, 64), max(count, 8))
        sizes, vertex, counts, head, arc, guesses, features = (
            np.concatenate(parts, axis=-1)
            for parts in zip(first, *in_parallel(batch, pairwise(cuts.tolist())), strict=True)
        )
        starts, indptr = (np.append(0, np.cumsum(part, dtype=np.int64)) for part in (sizes, counts))
        return cls(routing, journeys.ends, (starts, vertex, indptr, head, arc), np.ascontiguousarray(features), guesses)

    @cached_property
    def _spans(self) -> list[Span]:
        count = len(self.ends)
        return spans(count, 1 + 50_000 * count // len(self.layout[3]))

    def _terms(self, terms: Terms) -> tuple[Array, Array, Array, Array]:
        return np.append(terms.by_arc, 0.0), self.features, terms.weights, terms.scales

    def entries(self, corridor: Array, arcs: Array) -> Array:
        """Of arcs in their corridors, or −1. Arc −1 is the stop."""
        order, entries = np.argsort(corridor, kind="stable"), np.empty(len(arcs), np.int64)
        routing = self.routing
        entries[order] = corridors.entries_of(
            self.layout, routing.tail, corridor[order], arcs[order], self.ends, routing.size
        )
        return entries

    def places(self, corridor: Array, vertices: Array) -> Array:
        """Where vertices that their corridors hold stand among the values."""
        starts, vertex, *_ = self.layout
        keys = np.repeat(np.arange(len(self.ends)), np.diff(starts)) * self.routing.size + vertex
        keys[starts[:-1]] = -1
        wanted = corridor * self.routing.size + vertices
        held = np.flatnonzero(np.isin(keys, wanted))
        order = np.argsort(keys[held])
        return held[order[np.searchsorted(keys[held[order]], wanted)]]

    def _by_corridor(self, sorted_items: Array, of_entries: bool) -> Array:
        starts, _, indptr, *_ = self.layout
        return np.searchsorted(sorted_items, indptr[starts] if of_entries else starts)

    def solve(self, terms: Terms, start: Array | None, entries: Array = _NONE) -> tuple[Array, Array] | None:
        """The values, and the log chances of some sorted entries; None if the values are not finite."""
        values, logs = (self.guesses if start is None else start).copy(), np.empty(len(entries))
        arrays = self.layout, self._terms(terms), values, (self._by_corridor(entries, True), entries), logs
        if all(in_parallel(lambda span: corridors.solve(*arrays, span), self._spans)):
            return values, logs
        return None if start is None else self.solve(terms, None, entries)

    def pull_back(
        self,
        terms: Terms,
        values: Array,
        entries: Array = _NONE,
        counts: Array = _NONE,
        places: Array = _NONE,
        masses: Array = _NONE,
    ) -> list[Array]:
        """As `kernels.corridors.pull_back`, for sorted entries and places."""
        wanted, sources = (
            (self._by_corridor(entries, True), entries),
            (self._by_corridor(places, False), places, masses * 1.0),
        )
        arrays = self.layout, self._terms(terms), values, wanted, counts * 1.0, sources
        by_arc, *rest = map(
            np.add.reduce, zip(*in_parallel(lambda span: corridors.pull_back(*arrays, span), self._spans), strict=True)
        )
        return [by_arc[:-1], *rest]

    def expand(
        self, terms: Terms, values: Array, entries: Array, counts: Array, along: tuple[Array, Array], goal: float
    ) -> tuple[Array, Array]:
        """As `kernels.corridors.expand`: the information, and entries × directions."""
        slopes = np.empty((len(entries), 8 * len(along[0])))
        arrays = self.layout, self._terms(terms), values, (self._by_corridor(entries, True), entries), counts, along
        return np.sum(
            in_parallel(lambda span: corridors.expand(*arrays, goal, slopes, span), self._spans), axis=0
        ), slopes

    def walk(self, terms: Terms, values: Array, places: Array, seed: int | None, is_best: bool) -> tuple[Array, Array]:
        """From sorted places: the routes' arcs, and each one's number of them."""
        origins = self._by_corridor(places, False), places
        return corridors.walk(self.layout, self._terms(terms), values, origins, np.random.default_rng(seed), is_best)


def _loaded(routing: Routing, rewards: Array) -> Paths:
    paths = Paths(routing)
    paths.load(rewards)
    return paths


def _spread(paths: Paths, vertices: Array, lanes: Array, ends: Array, whose: str) -> tuple[Array, Array]:
    starts = np.zeros((paths.graph.size, 8))
    starts[vertices, lanes] = 1.0
    found = paths.spread(starts, ends)
    if found is None:
        raise FitError(_INFINITE.format(whose))
    return found
