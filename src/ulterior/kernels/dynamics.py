"""The transition structure of a tabular world, stored by state-action pair."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.sparse as sp

from ..machine import require_memory
from . import bellman, sweeps
from .jit import Array, in_parallel, spans
from .linear import Solver, Structure


@dataclass(frozen=True, eq=False)
class Dynamics:
    """State s owns the pairs first[s] : first[s + 1], and each pair has one CSR row of outcomes.

    Outcomes that many pairs share are stored once, as a *pool*: an extra state after the real ones,
    with one action, that passes on to real states at no cost and in no time.
    """

    first: Array
    indptr: Array
    indices: Array
    chances: Array
    pools: int = 0

    def __post_init__(self) -> None:
        # Kernels do not check their indices, so a damaged file must stop here.
        for starts, size in ((self.first, len(self.indptr) - 1), (self.indptr, len(self.indices))):
            if starts.dtype != np.uint32 or starts[0] or starts[-1] != size or (starts[1:] < starts[:-1]).any():
                raise ValueError("the transitions are out of order")
        if (
            self.indices.dtype != np.uint32
            or self.indices.max() >= self.size
            or self.chances.shape != self.indices.shape
        ):
            raise ValueError("a transition leads to no state")
        if not 0 <= self.pools < self.size:
            raise ValueError("there are more pools than states")

    @classmethod
    def of(cls, first: Array, matrix: sp.csr_array, pools: int = 0) -> "Dynamics":
        first, indptr, indices = (part.astype(np.uint32) for part in (first, matrix.indptr, matrix.indices))
        return cls(first, indptr, indices, matrix.data.astype(np.float64, copy=False), pools)

    @property
    def rows(self) -> bellman.Rows:
        return self.first, self.indptr, self.indices

    @property
    def size(self) -> int:
        """States and pools together."""
        return len(self.first) - 1

    @property
    def states(self) -> int:
        return self.size - self.pools

    @property
    def pairs(self) -> int:
        return len(self.indptr) - 1 - self.pools

    @cached_property
    def choices(self) -> Array:
        return np.diff(self.first).astype(np.int64)

    @cached_property
    def state_of(self) -> Array:
        return np.repeat(np.arange(self.size, dtype=np.int32), self.choices)

    @cached_property
    def terminal(self) -> Array:
        return self.choices == 0

    @cached_property
    def matrix(self) -> sp.csr_array:
        return sp.csr_array((self.chances, self.indices, self.indptr), shape=(len(self.indptr) - 1, self.size))

    @cached_property
    def parts(self) -> list[tuple[int, int]]:
        """The real states, cut for the threads."""
        return spans(self.states, max(1, 200_000 * self.states // len(self.indices)))

    @cached_property
    def chain(self) -> tuple[Structure, Array]:
        """Where any policy's chain may be non-zero, and each outcome's place there."""
        indptr, indices, diagonal, slots = bellman.chain_pattern(self.rows)
        return Structure(indptr, indices, diagonal), slots

    @cached_property
    def settling_runs(self) -> Array | None:
        """Runs of states, in an order where each leads only to earlier ones; None if any can be entered twice."""
        order = self.chain[0].order
        if order is None or (self.indices == np.repeat(self.state_of, np.diff(self.indptr))).any():
            return None
        return sweeps.settling_runs(self.rows, order)

    def solver(self) -> Solver:
        return Solver(self.chain[0])

    def follow(self, solver: Solver, weights: Array, policy: Array) -> bool:
        """Set the solver up for I − γ Π P; False if the policy is seen never to end."""
        structure, slots = self.chain
        arrays = self.rows, slots, structure.pattern[0], weights, policy, solver.values
        in_parallel(lambda span: bellman.chain_values(*arrays, span), self.parts)
        if self.pools:
            bellman.chain_values(*arrays, (self.states, self.size))
        return solver.load()

    def discounted(self, discount: float) -> Array:
        weights = self.chances * discount
        weights[self.indptr[self.pairs] :] = self.chances[self.indptr[self.pairs] :]
        return weights

    def padded(self, by_pair: Array) -> Array:
        """A vector over the real pairs, with zeros for the pools."""
        return np.concatenate([by_pair, np.zeros(self.pools)]) if self.pools else by_pair

    def unpooled(self, pairs: Array | None = None) -> sp.csr_array:
        """The pairs × states matrix, or some of its rows, with every pool written out."""
        rows = self.matrix[: self.pairs] if pairs is None else self.matrix[pairs]
        if not self.pools:
            return rows
        pooled, pools = rows[:, self.states :], self.matrix[self.pairs :, : self.states]
        entries = np.diff(pools.indptr)[pooled.indices].sum(dtype=float)
        require_memory(
            40 * entries, "Writing out the estimated transitions", "Give `transitions`, or use coarser states."
        )
        return (rows[:, : self.states] + pooled @ pools).tocsr()

    @cached_property
    def steps_to_end(self) -> Array:
        """The fewest steps from each state to a terminal one; infinite where there is no way."""
        from scipy.sparse.csgraph import dijkstra

        indptr, indices, _ = self.chain[0].transpose[0]
        backward = sp.csr_array((np.ones(len(indices)), indices.astype(np.int32), indptr.astype(np.int32)))
        return dijkstra(backward, indices=np.flatnonzero(self.terminal), min_only=True)

    @cached_property
    def ending_policy(self) -> Array:
        """A policy that surely ends: it takes the action most likely to come nearer to an end."""
        sources = np.repeat(self.state_of, np.diff(self.indptr))
        nearer = self.chances * (self.steps_to_end[self.indices] < self.steps_to_end[sources])
        policy, odds = np.zeros(len(self.state_of)), np.add.reduceat(nearer, self.indptr[:-1].astype(np.intp))
        bellman.harden(self.first, odds, np.empty(self.size), policy, 0.0, (0, self.size))
        return policy
