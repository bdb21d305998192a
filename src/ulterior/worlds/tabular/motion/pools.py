"""How one column of the state moves: each pair's own counts, shrunk toward pools of the steps that are like it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from ....kernels import blending
from ....kernels.jit import Array
from ....machine import require_memory
from .axes import Axis
from .counts import ACTION, STATE, STRETCH, Changes, Counts, Pool, Steps

_SAMPLE = 1500  # distinct steps of each action, on which the pools are judged
_FALLBACK = 1e-12  # the strength of a pool that serves only where no other has any steps
_LONG = 24  # outcomes in a pool's row, from which all pairs share one copy of it


def _candidates(column: int | None, width: int, earlier: int, has_changes: bool, has_paths: bool) -> list[Pool]:
    """For one of `width` columns or, with None, for whether the episode ends. The pair's own steps come first."""
    state = tuple(range(STATE, STATE + width))
    before = tuple(range(STATE + width, STATE + width + earlier))
    own = () if column is None else (state[column],)
    pools = [Pool((ACTION, *state, *before)), Pool((*state, *before))]
    if has_paths:
        pools += [Pool(own, "neighbours"), Pool((ACTION, *own), "unclaimed")]
    if own:
        pools += [Pool((ACTION, *own, *before)), Pool((ACTION, *own)), Pool(own)]
    for other in state:
        if other not in own:
            pools += [Pool((ACTION, *own, other)), Pool((ACTION, other)), Pool((other,))]
    pools += [Pool(facts, "shares") for facts in ((ACTION, *before), (ACTION,), ())]
    if has_changes:
        pools += [Pool(facts, "changes") for facts in ((ACTION, STRETCH, *before), (ACTION, *before), (ACTION,), ())]
    return list({(frozenset(pool.facts), pool.lends): pool for pool in pools}.values())


class _Judge(NamedTuple):
    """Scores strengths by how well they predict each step from all the others."""

    trials: blending.Trials
    times: Array

    def part(self, steps: slice) -> "_Judge":
        sizes, chances, products = (np.ascontiguousarray(array[..., steps]) for array in self.trials)
        return _Judge((sizes, chances, products), self.times[steps].copy())

    def scores(self, strengths: Array) -> Array:
        return blending.brier(self.trials, self.times, strengths, np.empty(len(strengths)))

    def is_better(self, scores: Array, rival: Array, errors: float) -> bool:
        """By so many standard errors."""
        gains = rival - scores
        return bool(self.times @ gains > errors * np.sqrt(self.times @ gains**2) + 1e-9)

    def _is_sharp(self) -> Array:
        """By pool: whether it foresees what is new to a pair nearly as well as the best does.

        The score rewards any vague guess as a hedge, even one that lets a walker on a grid land anywhere.
        """
        chances = self.trials[1]
        foresight = chances @ (self.times * (chances[0] < 1e-9))
        return foresight > foresight.max() / 3

    def alone(self, pool: int) -> Array:
        strengths = np.full(len(self.trials[0]), _FALLBACK**2)
        strengths[[0, pool]] = 1e12, 1.0
        blending.strengthen(self.trials, self.times, strengths, np.arange(len(strengths)) == pool, 20)
        return strengths

    def best(self) -> Array:
        """Without the pools that add nothing beyond chance."""
        strengths = np.ones(len(self.trials[0]))
        is_free = self._is_sharp()
        strengths[~is_free] = _FALLBACK**2
        strengths[0] = 1e12
        blending.strengthen(self.trials, self.times, strengths, is_free, 20)
        scores = self.scores(strengths)
        for pool in np.flatnonzero(is_free)[np.argsort(strengths[is_free], kind="stable")]:
            without = strengths.copy()
            without[pool] *= _FALLBACK
            rival = self.scores(without)
            if not self.is_better(scores, rival, 1):
                strengths, scores, is_free[pool] = without, rival, False
        blending.strengthen(self.trials, self.times, strengths, is_free, 15)
        return strengths


def _strengths(axis: Axis, pools: Sequence[Pool], steps: Steps, changes: Changes, actions: int) -> Array:
    """Actions × pools. An action has its own only where they are clearly better: a reset is no small change."""
    counts, action = Counts(axis, pools, steps, changes, actions), steps.facts[:, ACTION].astype(int)
    stride = -(-np.bincount(action) // _SAMPLE)[action]
    rows = counts.rows(steps.facts)
    sample = np.flatnonzero(rows[:, 0] % stride == 0)
    one, is_only = (steps.weight / steps.times)[sample], steps.times[sample] == 1
    lent = {"neighbours": is_only, "unclaimed": 0 * one, "shares": one / counts.totals[rows[sample, 0]]}
    removed = np.column_stack([lent.get(pool.lends, one) for pool in pools])
    trials = blending.left_out(
        counts.pools, counts.lattice, rows[sample], steps.own[sample], steps.outcome[sample], removed
    )
    judge = _Judge(trials, steps.weight[sample])
    strengths = np.tile(judge.best(), (actions, 1))
    bounds = np.searchsorted(action[sample], np.arange(actions + 1))
    for code in np.flatnonzero(np.diff(bounds)) if actions > 1 else ():
        own = judge.part(slice(*bounds[code : code + 2]))
        best = own.best()
        if own.is_better(own.scores(best), own.scores(strengths[code]), 2):
            strengths[code] = best
        # That an action leads to the same places from anywhere is the simplest account, and so wins a tie.
        resetting = own.alone(pools.index(Pool((ACTION,), "shares")))
        if own.times @ own.scores(resetting) <= own.times @ own.scores(strengths[code]):
            strengths[code] = resetting
    return strengths


@dataclass(frozen=True, eq=False)
class Blend:
    axis: Axis
    pools: tuple[Pool, ...]
    strengths: Array  # actions × pools
    steps: Steps
    changes: Changes

    @classmethod
    def chosen(cls, axis: Axis, steps: Steps, column: int | None, width: int, actions: int) -> Self:
        """For one of a state's `width` columns or, with None, for whether the episode ends."""
        changes = Changes.of(axis, steps)
        # Neighbours are of use where a state is one label, and has too many outcomes to see but not to list.
        has_paths = width == 1 and column is not None and actions * len(steps.own) < 10**7
        pools = _candidates(column, width, steps.facts.shape[1] - STATE - width, len(changes.step) > 0, has_paths)
        strengths = _strengths(axis, pools, steps, changes, actions)
        # Pools that are only fallen back on are not worth counting, if a general one has a real part for every action.
        is_general = np.array([pool.facts in ((), (ACTION,)) for pool in pools])
        is_kept = strengths.max(axis=0) > 1e-5
        if not (strengths[:, is_general] > 1e-5).any(axis=1).all():
            is_kept = is_general | (strengths.max(axis=0) > _FALLBACK**1.5)
        is_kept[-1] = True
        kept = np.flatnonzero(is_kept)
        return cls(axis, tuple(pools[pool] for pool in kept), np.ascontiguousarray(strengths[:, kept]), steps, changes)

    def reweighted(self, weight: Array) -> Self:
        """Counted again. The pools keep their strengths."""
        return replace(self, steps=self.steps._replace(weight=weight))

    @cached_property
    def _counts(self) -> Counts:
        return Counts(self.axis, self.pools, self.steps, self.changes, len(self.strengths))

    def shares(self, facts: Array) -> tuple[Array, Array]:
        """Facts × pools: the row of each, and its share in the blend."""
        rows = self._counts.rows(facts)
        return rows, blending.shares(self._counts.totals, rows, self.strengths, facts[:, ACTION].astype(np.int64))

    def outcomes(self, facts: Array, own: Array, is_last: bool) -> tuple[Array, Array, Array]:
        """Entries of (which facts, code, chance). For the last column, code −1 − k stands for the long pool row k."""
        counts, (rows, shares) = self._counts, self.shares(facts)
        lengths = np.diff(counts.matrix.indptr)
        is_long = np.diff(counts.matrix.indptr[counts.offsets]) > _LONG * np.diff(counts.offsets)
        is_kept_whole = is_last & is_long & [pool.lends in ("values", "shares") for pool in self.pools]
        room = int((np.where(is_kept_whole, 1, lengths[rows]) * (shares > 0)).sum())
        require_memory(200.0 * room, "The estimated dynamics", "Give some columns a law with `next`, or wider `bins`.")
        return blending.blend(counts.pools, counts.lattice, rows, own, shares, is_kept_whole, room)

    def pooled(self, rows: Array) -> tuple[Array, Array, Array]:
        """Entries of (which of some long pool rows, code, chance)."""
        entries = self._counts.matrix[rows].tocoo()
        return entries.row, entries.col, entries.data / self._counts.totals[rows][entries.row]
