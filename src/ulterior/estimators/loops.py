"""Damping the clusters of short links that would otherwise set a network's weights, or stop its fit.

Path sums are finite only if every loop returns less than all of its weight, so the cheapest loop bounds the weights,
whether or not anybody drives it. Here the weights climb by Newton's method, and each cluster that comes near its
bound is damped. One that trips use gets the damping at which its expected traversals are the observed ones.
"""

from typing import NamedTuple

import numpy as np

from ..choice.base import Derivatives
from ..errors import FitError
from ..kernels.jit import Array
from ..models.model import Model
from ..models.objective import Evaluated, Objective
from ..options import Progress
from ..worlds.base import Demonstrations
from ..worlds.network.loops import LoopFinder
from ..worlds.network.streets import Loops
from .newton import newton_step
from .peaks import feasible_starts

TROUBLE = 0.97  # the share of its weight that a loop may return, in a fit that is left as it is
_DAMPED = 0.6  # of what a cluster's own loops returned when it came to that
_DRIVEN = 0.92  # and the most for one that trips use, whose damping is otherwise theirs to set
_CORES = (0.5, 0.2, 0.02)  # shares of a cluster's peak above which its links are damped: the first that holds a loop
_LEAST = 0.35  # that the loops of such a core must return by themselves
_LARGEST = 1000  # links in a cluster; a whole district that comes near its bound is a true limit on the weights


class Damped(NamedTuple):
    loops: Loops | None
    values: Array
    added: Array  # the covariance that fitting the dampings adds, over the whole vector
    is_settled: bool


class _Search:
    def __init__(self, model: Model, demos: Demonstrations, finder: LoopFinder) -> None:
        self.objective = Objective(model, demos, steady=1e-6 * demos.mean_weight)
        self.finder, self.unit = finder, demos.mean_weight
        self.link_of = np.resize(finder.link_of, demos.world.moves)
        self.cluster, self.damping = np.full(finder.links, -1), np.zeros(0)
        self.targets = np.zeros(0)  # by cluster: the most that its own loops may return, as a logarithm
        self.is_settled = False
        self.observed: Array = np.zeros(finder.links)

    def reward(self, point: Array) -> Array:
        model = self.objective.model
        return model.reward.by_move(self.objective.values(point)[: model.reward_size])

    def offset(self, damping: Array) -> Array:
        return -np.append(damping, 0.0)[self.cluster[self.link_of]]

    def at(self, point: Array, damping: Array) -> Evaluated | None:
        self.objective.offset = self.offset(damping)
        return self.objective.at(point)

    def by_cluster(self, by_link: Array) -> Array:
        return np.bincount(self.cluster + 1, by_link, len(self.damping) + 1)[1:]

    def floors(self, point: Array) -> Array:
        """The least damping of each cluster."""
        if not len(self.damping):
            return self.damping
        targets = self.targets + np.log(_DRIVEN / _DAMPED) * (self.by_cluster(self.observed) > 0)
        return np.maximum(self.finder.log_radii(self.reward(point), self.cluster) - targets, 0)

    def keep(self, is_kept: Array) -> None:
        self.cluster = np.append(np.where(is_kept, np.cumsum(is_kept) - 1, -1), -1)[self.cluster]
        self.damping, self.targets = self.damping[is_kept], self.targets[is_kept]

    def discover(self, point: Array) -> bool:
        """Damp whichever clusters are near their bound; False if none is."""
        reward = self.reward(point) + self.offset(self.damping)
        found = self.finder.heights(reward, TROUBLE)
        if found is None:
            return False
        (peak, height), is_new = found, np.zeros(len(self.cluster), bool)
        for core in _CORES:
            joined = self.finder.joined((height > core) & ~np.isin(peak, peak[is_new]))
            # Where most of the driving is round one loop, that loop is what the data are about.
            is_small = (np.bincount(joined + 1, self.observed) <= self.observed.sum() / 2) & (
                np.bincount(joined + 1) <= _LARGEST
            )
            if joined.max() >= 0:  # An ordinary street near a cluster shares its height, but not its circling.
                is_circling = np.append(False, self.finder.log_radii(reward, joined) > np.log(_LEAST))
                is_new |= (is_small & is_circling)[joined + 1]
        if not is_new.any():
            return False

        old, by_link = self.cluster, np.append(self.damping, 0.0)[self.cluster]
        self.cluster = self.finder.joined(is_new | (old >= 0))
        inside, size = np.flatnonzero(self.cluster >= 0), self.cluster.max() + 1
        self.damping, targets = np.zeros(size), np.zeros(size)
        np.maximum.at(self.damping, self.cluster[inside], by_link[inside])
        np.minimum.at(targets, self.cluster[inside], np.append(self.targets, 0.0)[old[inside]])
        lowered = self.finder.log_radii(reward, self.cluster) + np.log(_DAMPED)
        self.targets = np.where(self.by_cluster(is_new) > 0, lowered, targets)
        self.damping = np.maximum(self.damping, self.floors(point))
        return True

    def slopes(self, position: Evaluated) -> tuple[Array, Array]:
        """By the point, and by each damping."""
        by_link = np.bincount(self.link_of, position.evaluation.pullback().by_reward, self.finder.links)
        return self.objective.gradient(position), -self.by_cluster(by_link)

    def step(self, position: Evaluated, apart: bool) -> tuple[Array, Array, float, Array]:
        """Newton's, in the point and the dampings; its decrement; and the covariance that the dampings add.

        Clusters lie apart, so one difference gives the curvature along each of their dampings.
        """
        point, (gradient, pulls) = position.point, self.slopes(position)
        is_free = (self.by_cluster(self.observed) > 0) & ((pulls > 0) | (self.damping > self.floors(point) + 1e-6))

        def change(direction: Array, damping: Array) -> tuple[Array, Array]:
            for size in (1e-5, -1e-5, 1e-8, -1e-8):
                if moved := self.at(point + size * direction, self.damping + size * damping):
                    by_point, by_damping = self.slopes(moved)
                    return (gradient - by_point) / size, (pulls - by_damping) / size
            raise FitError("The weights came to the very edge of those whose values are finite.")

        rows = [change(axis, 0 * pulls) for axis in np.eye(len(point))]
        information = np.reshape([row for row, _ in rows], (len(point), len(point)))
        information = (information + information.T) / 2
        cross = np.reshape([row for _, row in rows], (len(point), len(pulls))) * is_free
        own = (
            np.maximum(change(0 * point, 1.0 * is_free)[1], 1e-2 * self.unit) if is_free.any() else np.ones(len(pulls))
        )
        profiled = information - cross / own @ cross.T
        step = newton_step(Derivatives(gradient - cross @ (pulls / own), profiled), 1e-8, self.objective.demos.mass)
        by_damping = (pulls - step.change @ cross) / own * is_free
        if apart or np.linalg.eigvalsh(profiled).min(initial=1) <= 0 or np.abs(by_damping).max(initial=0) > 1:
            # So far from the peak the two are better moved each by its own slope.
            step = newton_step(Derivatives(gradient, information), 1e-8, self.objective.demos.mass)
            by_damping = np.clip(pulls / own * is_free, -1, 1)
        added = np.linalg.pinv(profiled, 1e-9, True) - np.linalg.pinv(information, 1e-9, True)
        return step.change, by_damping, step.decrement + float(pulls * is_free @ (pulls / own)), added

    def advance(self, position: Evaluated, change: Array, by_damping: Array) -> tuple[Array, bool]:
        """As far along a step as does not lose; and whether that was a real gain."""
        point, is_used, floors = position.point, self.by_cluster(self.observed) > 0, self.floors(position.point)
        for length in 0.5 ** np.arange(12):
            trial = point + length * change
            least = self.floors(trial)
            damping = np.where(is_used, np.maximum(self.damping + length * by_damping, least), least)
            reached = self.at(trial, damping)
            # The floors move with the weights, which is no loss of theirs.
            held = np.maximum(np.where(is_used, self.damping, 0), np.maximum(least, floors))
            if reached and reached.value >= min(position.value, (self.at(point, held) or position).value):
                self.damping = damping
                return trial, length == 1 or reached.value > position.value + 0.01 * self.unit
        return point, False

    def climb(self, point: Array, progress: Progress) -> tuple[Array, Array]:
        apart = False
        for _ in range(100):
            is_new = self.discover(point)
            position = self.at(point, self.damping)
            if position is None:
                raise FitError("The sums over routes are infinite, even with the loops damped.")
            change, by_damping, decrement, added = self.step(position, apart)
            progress(f"{np.count_nonzero(self.cluster >= 0):,} links damped: about {decrement / 2:.2g} nats to gain")
            if decrement < 1e-3 * self.unit and not is_new:
                break
            point, is_gain = self.advance(position, change, by_damping)
            if not is_gain and not is_new:
                if apart:
                    break
                apart = True
        self.is_settled = decrement < 4 * self.unit
        return point, added


def damped(model: Model, demos: Demonstrations, values: Array | None, progress: Progress) -> Damped | None:
    """For a linear reward, from its values without any damping, if a fit found some. None if no loop needs it."""
    finder = demos.loop_finder()
    if finder is None or (
        values is not None and finder.heights(model.reward.by_move(values[: model.reward_size]), TROUBLE) is None
    ):
        return None
    search = _Search(model, demos, finder)
    objective = search.objective
    starts = feasible_starts(objective) if values is None else [objective.coordinates.point(values)]
    position = next(filter(None, map(objective.at, starts)), None)
    if position is None:
        return None
    search.observed = np.bincount(search.link_of, position.evaluation.tally().by_move(demos.world.moves), finder.links)
    search.observed[search.observed < 0.5 * search.unit] = 0  # Gaps give a trace to many links.
    point, added = search.climb(position.point, progress)
    if not len(search.damping):
        return None

    # The optimum may not need what the way there did.
    kept = search.cluster, search.damping, search.targets
    search.keep(finder.log_radii(search.reward(point), search.cluster) - search.targets >= -np.log(_DAMPED))
    if search.at(point, search.damping) is None:
        search.cluster, search.damping, search.targets = kept
    point, added = search.climb(point, progress)
    search.keep(search.damping > 0)

    links, is_fitted = np.flatnonzero(search.cluster >= 0), search.damping > search.floors(point) + 1e-3
    loops = Loops(links, search.cluster[links], search.damping, search.by_cluster(search.observed) * is_fitted)
    curvatures, axes = np.linalg.eigh(added)
    added = objective.jacobian @ (axes * np.maximum(curvatures, 0) @ axes.T) @ objective.jacobian.T
    return Damped(loops if len(links) else None, objective.values(point), added, search.is_settled)
