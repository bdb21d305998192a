"""The network planner: sums over all paths between pairs of vertices, their flows, and routes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from . import walks
from .dissection import Plan, dissect
from .elimination import Batch, Elimination
from .fronts import BEST, LOG, SUM, Algebra, add_product
from .jit import Array, cores, in_parallel, in_place, pointers, ranges
from .lanes import put, row
from .series import Series

_RANGE = 1e280  # Plain sums further than this from 1 may have lost terms, and are redone in logarithms.


@dataclass(frozen=True, eq=False)
class Graph:
    """Arcs sorted by tail."""

    tail: Array
    head: Array
    size: int

    @cached_property
    def indptr(self) -> Array:
        return pointers(self.tail, self.size)

    @cached_property
    def reverse(self) -> tuple[Array, Array]:
        """The indptr and the tails of the arcs, sorted by head."""
        return pointers(self.head, self.size), self.tail[np.argsort(self.head, kind="stable")]

    @cached_property
    def plan(self) -> Plan | None:
        return dissect(self.tail, self.head, self.size)


class Pairs:
    """Distinct (origin, destination) pairs, sorted by destination; `of` places the given ones among them."""

    def __init__(self, origins: Array, destinations: Array) -> None:
        keys, self.of = np.unique(destinations.astype(np.int64) << 32 | origins, return_inverse=True)
        self.origins, self.destinations = keys & 0xFFFFFFFF, keys >> 32
        self.ends, self.end_of = np.unique(self.destinations, return_inverse=True)
        self.end_start = pointers(self.end_of, len(self.ends))
        self.batches: list[Batch] | None = None
        self._subset: tuple[Array, Pairs] | None = None

    def __len__(self) -> int:
        return len(self.origins)

    def subset(self, chosen: Array) -> "Pairs":
        if chosen.all():
            return self
        kept = self._subset  # Read once, since another thread may replace it.
        if kept is None or not np.array_equal(kept[0], chosen):
            kept = self._subset = chosen, Pairs(self.origins[chosen], self.destinations[chosen])
        return kept[1]


@in_place
def _cross(algebra: Algebra, tail: Array, head: Array, forward: Array, backward: Array, result: Array) -> None:
    for arc in range(len(tail)):
        put(result, arc, add_product(algebra, row(result, arc), row(forward, tail[arc]), row(backward, head[arc])))


def _log(values: Array) -> Array:
    with np.errstate(divide="ignore"):
        return np.log(values)


class Paths:
    """Plans for one reward on the arcs at a time. A path may pass its destination before it ends there."""

    def __init__(self, graph: Graph) -> None:
        self.graph, self.rewards = graph, np.empty(0)
        self._solvers: dict[Algebra, Elimination | Series] = {}
        self._finite: dict[Algebra, bool] = {}

    def load(self, rewards: Array) -> None:
        if rewards.shape != self.graph.tail.shape:
            raise ValueError("the rewards do not match the arcs")
        if not np.array_equal(rewards, self.rewards):
            self.rewards, self._finite = rewards, {}

    def _weights(self, algebra: Algebra) -> Array:
        if algebra == BEST and not self.rewards.any():
            # Every route ties, and a search would try them all. Tiny unequal costs lead it straight to one.
            return -1e-12 * np.random.default_rng(0).uniform(1, 2, len(self.rewards))
        if algebra == BEST and self.rewards.max() >= 0:
            # A cycle that breaks even, as at a margin method's optimum, must not gain by rounding.
            return self.rewards - 1e-7 * np.abs(self.rewards).max()
        return np.exp(self.rewards) if algebra == SUM else self.rewards

    def _ready(self, algebra: Algebra) -> bool:
        """Factorise in this algebra, once a reward; False if that fails."""
        if algebra not in self._solvers:
            graph = self.graph
            self._solvers[algebra] = (
                Elimination(graph.plan) if graph.plan else Series(graph.tail, graph.head, graph.size)
            )
        if algebra not in self._finite:
            self._finite[algebra] = self._solvers[algebra].factorise(self._weights(algebra), algebra)
        return self._finite[algebra]

    def _blocks(self, algebra: Algebra, pairs: Pairs, starts: Iterable[int]) -> Iterator[tuple[slice, Array, Array]]:
        """Solve for eight destinations at a time: their pairs, each pair's lane, and the sums from everywhere."""
        for start in starts:
            ends = pairs.ends[start : start + 8]
            units = np.full((self.graph.size, 8), 0.0 if algebra == SUM else -np.inf)
            units[ends, np.arange(len(ends))] = algebra == SUM
            some = slice(pairs.end_start[start], pairs.end_start[start + len(ends)])
            yield some, pairs.end_of[some] - start, self._solvers[algebra].solve(units)

    def _sums(
        self, algebra: Algebra, pairs: Pairs, seed: Callable[[Array | slice, Array], Array] | None
    ) -> tuple[Array, Array | None]:
        solver = self._solvers[algebra]
        # A solve for eight destinations costs about as much as a label for one vertex in twenty.
        if isinstance(solver, Elimination) and len(pairs.ends) * self.graph.size > 160 * min(
            len(pairs), self.graph.size
        ):
            pairs.batches = pairs.batches or solver.batches(pairs.origins, pairs.destinations)
            return solver.path_sums(pairs.batches, seed)
        sums, zero = np.empty(len(pairs)), 0.0 if algebra == SUM else -np.inf

        def run(starts: Array) -> Array:
            slopes = np.full((len(self.rewards) if seed else 0, 8), zero)
            for some, lanes, backward in self._blocks(algebra, pairs, starts):
                sums[some] = backward[pairs.origins[some], lanes]
                if seed:
                    sources = np.full_like(backward, zero)
                    sources[pairs.origins[some], lanes] = seed(some, sums[some])
                    _cross(algebra, self.graph.tail, self.graph.head, solver.solve(sources, True), backward, slopes)
            return slopes @ np.ones(8) if algebra == SUM else np.logaddexp.reduce(slopes, axis=1)

        # Short tasks, so that an interrupt need not wait.
        starts = np.arange(0, len(pairs.ends), 8)
        parts = in_parallel(run, np.array_split(starts, min(len(starts), max(cores(), len(starts) // 32))))
        return sums, (np.add if algebra == SUM else np.logaddexp).reduce(parts) if seed else None

    def _plain(self, pairs: Pairs, demand: Array | None) -> tuple[Array, Array, Array | float] | None:
        """The plain sums, which of them cannot be trusted, and the others' flows; None if they diverge."""
        if self.rewards.max() > 50 or (not self._ready(SUM) and self._solvers[SUM].overflowed):
            return np.zeros(len(pairs)), np.ones(len(pairs), bool), 0.0
        if not self._ready(SUM):
            return None

        def trusted(sums: Array) -> Array:
            return (sums > 1 / _RANGE) & (sums < _RANGE)

        def seed(some: Array | slice, sums: Array) -> Array:
            assert demand is not None
            return np.divide(demand[some], sums, out=np.zeros(len(sums)), where=trusted(sums))

        sums, slopes = self._sums(SUM, pairs, None if demand is None else seed)
        if not np.isfinite(sums).all() or (slopes is not None and not np.isfinite(slopes).all()):
            return np.zeros(len(pairs)), np.ones(len(pairs), bool), 0.0
        return sums, ~trusted(sums), 0.0 if slopes is None else slopes * np.exp(self.rewards)

    def log_sums(self, pairs: Pairs, demand: Array | None = None) -> tuple[Array, Array] | None:
        """log Z for each pair, and each arc's expected flow under a demand by pair; None if Z is infinite."""
        if not np.isfinite(self.rewards).all() or (plain := self._plain(pairs, demand)) is None:
            return None
        sums, doubtful, flows = _log(plain[0]), plain[1], plain[2] + np.zeros(len(self.rewards))
        if doubtful.any():
            if not self._ready(LOG):
                return None

            some = pairs.subset(doubtful)
            if demand is None:
                sums[doubtful], _ = self._sums(LOG, some, None)
            else:  # Logarithms hold no sign, and an interpolation's demand can be negative.
                for sign in (1, -1) if demand[doubtful].min() < 0 else (1,):
                    sums[doubtful], signed = self._log_flows(some, np.maximum(sign * demand[doubtful], 0))
                    flows += sign * signed
        return sums, flows

    def _log_flows(self, pairs: Pairs, demand: Array) -> tuple[Array, Array]:
        sums, slopes = self._sums(LOG, pairs, lambda some, found: _log(demand[some]) - np.nan_to_num(found, neginf=0))
        assert slopes is not None
        return sums, np.exp(slopes + self.rewards)

    def log_sums_from(self, origin: int) -> Array | None:
        """log Z from one origin to every vertex; None if it is infinite."""
        unit = np.full((self.graph.size, 8), -np.inf)
        unit[origin] = 0.0
        return self._solvers[LOG].solve(unit, True)[:, 0] if self._ready(LOG) else None

    def resolved(self, values: Array, transposed: bool = False) -> Array | None:
        """(I − M)⁻¹ values; None if the sums are infinite or overflow."""
        if self.rewards.max() > 50 or not self._ready(SUM):
            return None
        result = self._solvers[SUM].solve(np.repeat(values[:, None], 8, axis=1), transposed)[:, 0]
        return result if np.isfinite(result).all() else None

    def spread(self, starts: Array, ends: Array) -> tuple[Array, Array] | None:
        """For eight destinations, and vertices × 8 of trips that start toward each: flows by vertex, and log Z."""
        for algebra in (SUM, LOG):
            if self.rewards.max() > 50 * (1 + 1e9 * algebra) or not self._ready(algebra):
                continue
            solver, units = self._solvers[algebra], np.full((self.graph.size, 8), 0.0 if algebra == SUM else -np.inf)
            units[ends, np.arange(len(ends))] = algebra == SUM
            sums = solver.solve(units)
            if algebra == LOG:
                with np.errstate(invalid="ignore"):
                    seeds = np.where(sums > -np.inf, _log(starts) - sums, -np.inf)
                return np.exp(solver.solve(seeds, True) + sums), sums
            found = sums[starts > 0]
            if ((found > 1 / _RANGE) & (found < _RANGE)).all():
                return solver.solve(starts / np.where(starts > 0, sums, 1), True) * sums, _log(sums)
        return None

    def connected(self, pairs: Pairs) -> Array:
        """Whether each pair has a path."""
        other = Paths(self.graph)
        other.load(np.full(len(self.graph.tail), -1.0))  # Any costs will do, and these need no ties broken.
        other._ready(BEST)
        return other._sums(BEST, pairs, None)[0] > -np.inf

    def gainful_cycles(self) -> tuple[int, Array]:
        """How many cycles with a positive total were found, and each arc's cycle or −1."""
        rewards, cycle_of = self._weights(BEST), np.full(len(self.rewards), -1)
        return walks.gainful_cycles(self.graph.indptr, self.graph.head, rewards, cycle_of), cycle_of

    def _walk(self, algebra: Algebra, pairs: Pairs, wanted: Array, walk: Callable[..., Any]) -> list[Any]:
        """Run a kernel of `walks` on the `wanted` ones of the given pairs: (which, arcs, lengths) in parts."""
        solver, graph = self._solvers[algebra], (self.graph.indptr, self.graph.head, self._weights(algebra))
        wanted = wanted[np.argsort(pairs.of[wanted], kind="stable")]
        distinct = pairs.of[wanted]

        def run(chosen: Array, plan: Any, factor: Array, given: Array) -> Any:
            guide, some = (algebra, plan.tree, factor, plan.position, given), pairs.of[chosen]
            return chosen, *walk(graph, guide, pairs.origins[some], pairs.destinations[some], chosen)

        if isinstance(solver, Elimination):
            tasks = np.array_split(wanted, 1 + len(wanted) // 1000)
            return in_parallel(lambda chosen: run(chosen, solver.plan, solver.factor, np.empty(0)), tasks)
        unused, bounds = (Graph(np.zeros(1, int), np.zeros(1, int), 1).plan, np.searchsorted(distinct, pairs.end_start))

        def block(start: int) -> list[Any]:
            _, _, sums = next(self._blocks(algebra, pairs, [start]))
            groups = np.split(wanted[: bounds[min(start + 8, len(pairs.ends))]], bounds[start : start + 8])[1:]
            return [
                run(chosen, unused, np.empty(0), sums[:, lane].copy())
                for lane, chosen in enumerate(groups)
                if len(chosen)
            ]

        return [part for parts in in_parallel(block, range(0, len(pairs.ends), 8)) for part in parts]

    def best(self, pairs: Pairs, tolls: Any = None) -> tuple[Array, Array] | None:
        """The best route for each given pair, as arcs and their bounds; None if a cycle gains.

        Every pair must be `connected`. See `walks.best` for the tolls.
        """
        if not self._ready(BEST):
            return None
        count, zeros = len(pairs.of), partial(np.zeros, dtype=np.int64)
        tolls = tolls or (zeros(len(self.rewards)), zeros(count + 1), zeros(0), np.zeros(0), zeros(count))
        return in_order(self._walk(BEST, pairs, np.arange(count), partial(walks.best, tolls)))

    def sample(self, pairs: Pairs, seed: int | None) -> tuple[Array, Array] | None:
        """A route drawn for each given pair, which must be `connected`; None if the sums diverge."""
        if (plain := self._plain(pairs, None)) is None or (plain[1].any() and not self._ready(LOG)):
            return None
        entropy, doubtful = int(np.random.default_rng(seed).integers(2**62)), plain[1][pairs.of]

        def walk(graph: Any, guide: Any, origins: Array, ends: Array, trips: Array) -> Any:
            return walks.sample(graph, guide, origins, ends, np.random.default_rng([entropy, trips[0]]))

        groups = ((SUM, np.flatnonzero(~doubtful)), (LOG, np.flatnonzero(doubtful)))
        return in_order(
            [part for algebra, some in groups if len(some) for part in self._walk(algebra, pairs, some, walk)]
        )


def in_order(parts: list[Any]) -> tuple[Array, Array]:
    """From parts of (which trips, their arcs, their lengths): all arcs by trip, and their bounds."""
    which, arcs, lengths = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(which)
    return arcs[ranges((np.cumsum(lengths) - lengths)[order], lengths[order])], np.concatenate(
        [[0], np.cumsum(lengths[order])]
    )
