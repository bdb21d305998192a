"""Logged steps, counted into pools."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse as sp

from ....kernels import blending
from ....kernels.interning import Interner
from ....kernels.jit import Array
from .axes import Axis

# The columns of a matrix of *facts*, which say what is known when a column moves. The state's own columns follow,
# and then the changes of those that moved earlier in the same step.
ACTION, STRETCH, STATE = 0, 1, 2


class Pool(NamedTuple):
    """The steps that agree in some facts, and what they lend.

    values: where they ended
    shares: the same, with each pair counting once, since agents favour the pairs that end well
    changes: how far they moved
    neighbours: each value that they led to or came from
    unclaimed: those neighbours to which the state's other actions do not lead
    """

    facts: tuple[int, ...]
    lends: Literal["values", "shares", "changes", "neighbours", "unclaimed"] = "values"


class Steps(NamedTuple):
    """The distinct steps that were logged, in an order that no file's decides."""

    facts: Array
    own: Array  # codes on the axis
    outcome: Array
    weight: Array
    times: Array  # the independent observations behind that weight


class Changes(NamedTuple):
    """The displacements that may explain each step. One that ends at an edge may have been meant to go further."""

    lattice: blending.Lattice
    step: Array
    change: Array
    share: Array

    @classmethod
    def of(cls, axis: Axis, steps: Steps) -> "Changes":
        _, examples = np.unique(axis.change(steps.own, steps.outcome), return_index=True)
        changes = axis.points[steps.outcome[examples]] - axis.points[steps.own[examples]]
        lattice = axis.points, changes, axis.lookup
        if not has_few_changes(axis, steps):
            return cls(lattice, *np.empty((3, 0), int))
        step, change = blending.explaining(lattice, steps.own, steps.outcome)
        cell = np.unique(steps.facts[step, ACTION] * len(changes) + change, return_inverse=True)[1]
        return cls(lattice, step, change, blending.apportioned(step, cell, steps.weight))


def has_few_changes(axis: Axis, steps: Steps) -> bool:
    """Whether displacements say anything: numbers that are mere names differ in more ways than there are values."""
    if not axis.has_distances:
        return False
    _, change = np.unique(axis.change(steps.own, steps.outcome), return_inverse=True)
    shares = np.bincount(change, steps.weight) / steps.weight.sum()
    return bool(1 / (shares @ shares) < min(max(len(axis.values), 10), 500) and len(shares) < 5000)


Entries = tuple[Array, Array, Array]  # facts, or rows; outcomes; counts


def _neighbours(axis: Axis, steps: Steps) -> Entries:
    moved = steps.own != steps.outcome
    arrivals = steps.facts[moved]
    arrivals[:, STATE] = axis.values[steps.outcome[moved]]
    lent = np.append(steps.outcome, steps.own[moved])
    return np.vstack([steps.facts, arrivals]), lent, np.ones(len(lent))


def _unclaimed(axis: Axis, steps: Steps, shares: Array, actions: int) -> Entries:
    steps_by_value = np.argsort(steps.own, kind="stable"), np.argsort(steps.outcome, kind="stable")
    arrays = steps.own, steps.facts[:, ACTION].astype(np.int64), steps.outcome, shares
    own, action, lent, counts = blending.unclaimed(*arrays, *steps_by_value, len(axis.values), actions)
    return np.column_stack([action, axis.stretch[own], axis.values[own]]), lent, counts


class Counts:
    """Every pool's counts, as rows of one matrix. The first pool is the pair's own steps."""

    def __init__(self, axis: Axis, pools: Sequence[Pool], steps: Steps, changes: Changes, actions: int) -> None:
        self.lattice = changes.lattice
        self.keys = [Interner(np.array(pool.facts)) for pool in pools]
        used = Steps(*(part[steps.weight > 0] for part in steps))
        pair = self.keys[0].add(used.facts)
        shares = used.weight / np.bincount(pair, used.weight)[pair]

        def lent_by(pool: Pool) -> Entries:
            match pool.lends:
                case "changes":
                    kept = steps.weight[changes.step] > 0
                    step = changes.step[kept]
                    return steps.facts[step], changes.change[kept], steps.weight[step] * changes.share[kept]
                case "neighbours":
                    return _neighbours(axis, used)
                case "unclaimed":
                    return _unclaimed(axis, used, shares, actions)
            return used.facts, used.outcome, shares if pool.lends == "shares" else used.weight

        self.offsets, entries = [0], []
        for pool, keys in zip(pools, self.keys, strict=True):
            facts, lent, counts = lent_by(pool)
            entries.append((keys.add(facts) + self.offsets[-1], lent, counts))
            self.offsets.append(self.offsets[-1] + keys.size)
        rows, lent, counts = map(np.concatenate, zip(*entries, strict=True))
        shape = self.offsets[-1], max(len(axis.values), len(self.lattice[1]))
        self.matrix = sp.csr_array((counts, (rows, lent)), shape)
        self.totals = np.bincount(rows, counts)
        indptr, outcomes = (part.astype(np.int64) for part in (self.matrix.indptr, self.matrix.indices))
        is_change = np.array([pool.lends == "changes" for pool in pools])
        self.pools = indptr, outcomes, self.matrix.data, self.totals, is_change

    def rows(self, facts: Array) -> Array:
        """Facts × pools: the row that applies, or −1."""
        rows = np.column_stack([keys.find(facts) for keys in self.keys])
        return np.where(rows < 0, -1, rows + np.array(self.offsets[:-1], np.int32))
