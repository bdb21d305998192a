"""A factorised I − M: linear solves, and path sums between many pairs with their derivatives."""

from typing import Any, NamedTuple

import numpy as np

from ..machine import require_memory
from . import fronts
from .dissection import IN, MOST_PIVOTS, OUT, Plan
from .fronts import FINITE, OVERFLOWED, SUM, Algebra
from .jit import Array, aligned, in_parallel, pointers, spans

_LABEL_BYTES = 2**28  # a side, for one batch of pairs


class Batch(NamedTuple):
    """Pairs whose labels fit in memory together, indexed by each side's distinct endpoints."""

    pairs: Array
    ends: list[Array]
    rows: Array
    lengths: Array
    by_end: list[Array]
    starts: list[Array]


class Elimination:
    """Holds the buffers for one graph, so that each new set of weights reuses them."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.tree, self.algebra = plan, plan.tree, SUM
        tree, pivots = plan.tree, np.diff(plan.tree.first)
        size = int(tree.panel[0, -1])
        require_memory(8 * (2 * size + plan.scratch_size), "Factorising this graph", "Use a smaller part of it.")
        self.factor, self.scratch = np.empty(size), np.empty(plan.scratch_size)
        self._adjoint, self._labels = np.empty(size), np.empty(0)
        self._height = int((tree.depth + pivots).max())
        self._widest = int((np.diff(tree.edge) + pivots).max())
        self._large = size > 100_000

    def factorise(self, weights: Array, algebra: Algebra = SUM) -> bool:
        """Eliminate with these arc weights; False if the path sums diverge, or have `overflowed`."""
        self.algebra = algebra

        def run(task: Array) -> int:
            return fronts.factorise(algebra, self.tree, task, weights, self.factor, self.scratch)

        outcomes = (max(in_parallel(run, stage, self._large), default=FINITE) for stage in self.plan.stages)
        outcome = next((outcome for outcome in outcomes if outcome != FINITE), FINITE)
        self.overflowed = outcome == OVERFLOWED
        return outcome == FINITE

    def solve(self, b: Array, transposed: bool = False) -> Array:
        """(I − M)⁻¹ b, for b of shape (n,) or (n, 8)."""
        x = aligned(b.shape)
        x[self.plan.position] = b
        temp = np.empty((MOST_PIVOTS, *b.shape[1:]))
        fronts.substitute(self.algebra, self.tree, self.factor, OUT if transposed else IN, x, temp)
        return np.take(x, self.plan.position, axis=0)

    def batches(self, origins: Array, destinations: Array) -> list[Batch]:
        """Index pairs of vertices for `path_sums`. It depends on the graph alone, not its weights."""
        pairs = self.plan.position[np.stack([origins, destinations])]
        most = max(1, _LABEL_BYTES // (8 * self._height))
        pending, done = [np.argsort(pairs[OUT], kind="stable")], []
        while pending:
            chosen = pending.pop()
            ends, rows = zip(*(np.unique(side[chosen], return_inverse=True) for side in pairs), strict=True)
            if (parts := -(-max(map(len, ends)) // most)) > 1:
                pending += np.array_split(chosen, parts)
                continue
            lengths = fronts.common_lengths(self.tree, pairs[OUT, chosen], pairs[IN, chosen])
            by_end = [np.argsort(side, kind="stable") for side in rows]
            starts = [pointers(rows[side], len(ends[side])) for side in (OUT, IN)]
            done.append(Batch(chosen, list(ends), np.stack(rows), lengths, by_end, starts))
        return done

    def path_sums(self, batches: list[Batch], seed: Any = None) -> tuple[Array, Array | None]:
        """Z[o, d] for each pair and, if asked, the derivative of Σ seed · Z by each arc's weight.

        `seed(pairs, sums)` gives the seeds of one batch. All values are in the factor's algebra.
        """
        sums = np.empty(sum(len(batch.pairs) for batch in batches))
        if seed is not None:
            self._adjoint.fill(0.0 if self.algebra == SUM else -np.inf)
        for batch in batches:
            labels = self._label(batch)
            sums[batch.pairs] = found = self._meet(batch, labels)
            if seed is not None:
                self._unlabel(batch, labels, seed(batch.pairs, found))
        if seed is None:
            return sums, None
        result = np.empty(len(self.tree.arcs))

        def run(task: Array) -> None:
            arrays = self.factor, self._adjoint, self.scratch, result
            fronts.unfactorise(self.algebra, self.tree, task, *arrays, self._widest)

        for stage in reversed(self.plan.stages):
            in_parallel(run, stage, self._large)
        return sums, result

    def _tasks(self, batch: Batch) -> list[tuple[int, tuple[int, int]]]:
        return [(side, span) for side in (IN, OUT) for span in spans(len(batch.ends[side]), 256)]

    def _label(self, batch: Batch) -> list[Array]:
        origins, size = len(batch.ends[OUT]), sum(map(len, batch.ends)) * self._height
        if len(self._labels) < size:
            self._labels = np.empty(size)
        labels = np.split(self._labels[:size].reshape(-1, self._height), [origins])

        def run(task: Any) -> None:
            side, span = task
            fronts.label(self.algebra, self.tree, self.factor, side, batch.ends[side], span, labels[side], self._widest)

        in_parallel(run, self._tasks(batch), self._large)
        return labels

    def _meet(self, batch: Batch, labels: list[Array]) -> Array:
        found = np.empty(len(batch.pairs))
        in_parallel(
            lambda span: fronts.meet(self.algebra, labels[OUT], labels[IN], batch.rows, batch.lengths, span, found),
            spans(len(found), 16384),
        )
        return found

    def _unlabel(self, batch: Batch, labels: list[Array], weights: Array) -> None:
        seeds = [
            (batch.starts[side], batch.rows[1 - side, order], batch.lengths[order], weights[order])
            for side, order in enumerate(batch.by_end)
        ]

        def run(task: Any) -> Array:
            side, span = task
            shared = np.full(self._height * self._widest, 0.0 if self.algebra == SUM else -np.inf)
            fronts.unlabel(
                self.algebra, self.tree, self.factor, side, batch.ends[side], span, labels[side], labels[1 - side],
                seeds[side], self._adjoint, shared, self._widest,
            )  # fmt: skip
            return shared

        tasks = self._tasks(batch)
        for (side, (_, stop)), shared in zip(tasks, in_parallel(run, tasks, self._large), strict=True):
            if stop < len(batch.ends[side]):
                end = batch.ends[side][stop]
                fronts.merge_shared(self.algebra, self.tree, side, end, shared, self._adjoint, self._widest)
