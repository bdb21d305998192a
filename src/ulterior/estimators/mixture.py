"""Several kinds of demonstrator: EM and then Newton's method, from fresh starts until the best maximum recurs."""

import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import permutations

import numpy as np
import polars as pl

from ..choice.base import DISCOUNT
from ..data.features import Selection
from ..errors import FitError, InputError
from ..kernels.jit import Array
from ..models.crowd import Mixed, scores_size
from ..models.mixture import MixtureObjective
from ..models.model import Model
from ..models.objective import Evaluated, Objective
from ..models.population import Kinds
from ..options import Progress
from ..worlds.base import Demonstrations
from .crowds import Attempt, Pooled, by_gradients, concluded, repeated, require_people, require_room, with_effects
from .estimate import Estimate, Estimator
from .newton import line_search, maximise, newton_step

_EM_STEPS = 6  # at most, before Newton's method takes over


def _first_guess(scores: Array, kinds: int, rng: np.random.Generator) -> Array:
    """Episodes whose own gradients point the same way are likely to be of one kind."""
    from scipy.cluster.vq import kmeans2

    # The axes are stretched at random, or every start would find the same clusters.
    scores = scores * rng.lognormal(0, 0.7, scores.shape[1])
    with warnings.catch_warnings(action="ignore"):  # A cluster that is left empty still gets a tenth of each episode.
        _, nearest = kmeans2(scores, scores[rng.choice(len(scores), kinds, replace=False)], minit="matrix")
    return 0.9 * (nearest == np.arange(kinds)[:, None]) + 0.1 / kinds


def _resplit(position: Mixed, dropped: int, halved: int, scores: Array, rng: np.random.Generator) -> Array:
    """Memberships in which one kind's people go to the next likeliest, and another's are parted as they most differ."""
    membership = position.membership + 1e-9
    membership[dropped] = 0
    membership /= membership.sum(axis=0)
    share = membership[halved].copy()
    centred = scores - np.average(scores, axis=0, weights=share)
    way = centred.T * share @ centred @ rng.standard_normal(scores.shape[1])
    membership[dropped] = share * np.where(centred @ way > 0, 0.95, 0.05)
    membership[halved] -= membership[dropped]
    return membership


def _whitened_scores(pooled: Estimate, demos: Demonstrations) -> Array:
    assert pooled.workings is not None and pooled.workings.derivatives is not None
    _, information, scores, *_ = pooled.workings.derivatives
    assert scores is not None
    curvatures, axes = np.linalg.eigh(information)
    whitened = demos.design.pooled(scores) @ axes / np.sqrt(np.abs(curvatures) + 1e-6 * demos.mass)
    return whitened / np.sqrt(np.maximum(demos.design.pooled(demos.lengths), 1))[:, None]


def _improved(objective: Objective, position: Evaluated) -> Evaluated:
    """After one cautious Newton step."""
    step = newton_step(objective.derivatives(position, 1e-5), objective.noise, objective.demos.mass)
    change = step.change * min(1.0, (1 + np.abs(position.point).max()) / max(np.abs(step.change).max(), 1e-300))
    while not objective.is_in_range(position.point + change) and np.abs(change).max() > 1e-12:
        change /= 2
    return line_search(objective, position, change, 0.0)[0]


def _em(surface: MixtureObjective, position: Mixed, most: int, progress: Progress) -> tuple[Mixed, int]:
    """Until a step gains little, and the steps that it took."""
    for step in range(1, most + 1):
        kinds = [_improved(objective, kind) for objective, kind in position.weighted]
        before, position = position, surface.combine(kinds, surface.best_odds(position))
        progress(f"{surface.count} kinds: log-likelihood {position.log_likelihood:.8g}")
        if step > 2 and position.value - before.value < 0.1 * surface.demos.mean_weight:
            return position, step
    return position, most


@dataclass(frozen=True)
class Mixture(Estimator):
    """Of several `counts` of kinds, it keeps the one with the lowest BIC. `alike` fits everybody together."""

    alike: Estimator
    counts: tuple[int, ...]
    terms: Selection | None = None  # of the attributes on which membership depends
    seed: int = 0
    most: int = 1000

    @property
    def rule(self) -> str:  # type: ignore[override]
        return self.alike.rule

    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        most = max(self.counts)
        require_people(demos, "kinds", most)
        coordinates = most * model.width if model.reward.is_named else 1  # Effects are fitted without scores.
        require_room(demos, "kinds", most, scores_size(len(demos.weights), coordinates))
        kinds = Kinds(2, self.terms).among(demos)
        if kinds.traits is not None:
            _refuse_idle_traits(kinds, demos)
        pooled = Pooled.fit("kinds", self.alike, model, demos, progress)

        def fit(count: int, pooled: Pooled) -> Estimate:
            surface = MixtureObjective(
                replace(pooled.single.model, population=replace(kinds, count=count)), pooled.single
            )
            return (self._named if model.reward.is_named else self._tabular)(surface, pooled, progress)

        if not model.reward.is_named:
            return pooled.best_held_out(self.counts, fit, self.seed)
        estimates = [pooled.estimate if count == 1 else fit(count, pooled) for count in self.counts]
        totals = np.array([estimate.workings.position.log_likelihood for estimate in estimates if estimate.workings])
        sizes = np.array([estimate.diagnostics.determined for estimate in estimates])
        bic = sizes * np.log(demos.design.size(demos.weights)) - 2 * totals
        table = pl.DataFrame({"kinds": self.counts, "log_likelihood": totals, "parameters": sizes, "bic": bic})
        best = estimates[bic.argmin()].diagnosed(candidates=table)
        if self.counts[bic.argmin()] == 1:
            return best.noting("One kind of demonstrator has the lowest BIC, so this is an ordinary fit.")
        return best

    def _named(self, surface: MixtureObjective, pooled: Pooled, progress: Progress) -> Estimate:
        point = pooled.point.copy()
        if DISCOUNT.name in surface.model.choice.names:  # It may have been found at the edge of its range.
            point = pooled.single.coordinates.point(
                np.append(pooled.estimate.values[:-1], pooled.estimate.values[-1].clip(0.05, 0.98))
            )
        alike = surface.at(surface.point([point] * surface.count, np.zeros((surface.count, surface.traits.shape[1]))))
        if alike is None:
            raise FitError("The kinds have no start: the values are not finite at the pooled weights.")
        scores, rng = _whitened_scores(pooled.estimate, surface.demos), np.random.default_rng(self.seed)

        def climbed(start: Mixed, membership: Array) -> tuple[Mixed, int]:
            position, steps = _em(surface, replace(start, membership=membership), min(_EM_STEPS, self.most), progress)
            reached = maximise(surface, position.point, min(self.most, steps + 25), progress, loose=True, taken=steps)
            return (position, steps) if reached is None else (reached.position, reached.iterations)

        def near(position: Mixed) -> Iterator[Attempt]:
            """Each kind in turn is given up, and takes half of another's people."""
            for dropped, halved in permutations(range(surface.count), 2) if surface.count > 2 else ():
                members = [*position.members]
                members[dropped] = members[halved]
                yield partial(
                    climbed, replace(position, members=members), _resplit(position, dropped, halved, scores, rng)
                )

        best = repeated(
            lambda: climbed(alike, _first_guess(scores, surface.count, rng)), surface.count, surface.demos, near
        )
        return concluded(self.rule, surface, surface.in_order(best.position), best, self.most, progress)

    def _tabular(self, surface: MixtureObjective, pooled: Pooled, progress: Progress) -> Estimate:
        def curvature(position: Mixed) -> Array:
            return np.full(len(surface.curved), surface.demos.design.size(surface.demos.weights) / surface.count)

        rest = np.zeros(len(surface.curved))
        best = by_gradients(surface, pooled, rest, curvature, self.seed, self.most, progress)
        return with_effects(self.rule, surface, surface.in_order(best.position), best)


def _refuse_idle_traits(kinds: Kinds, demos: Demonstrations) -> None:
    assert kinds.terms is not None and kinds.traits is not None
    means = (demos.design.pooled(kinds.traits).T / demos.design.panel).T
    for name, values, own in zip(kinds.terms.names, kinds.traits.T[1:], means.T[1:], strict=True):
        if not np.ptp(values):
            raise InputError(f"`membership`: {name!r} is the same for everybody.")
        if not np.allclose(values, own):
            raise InputError(f"`membership`: {name!r} differs between the episodes of one person, who is of one kind.")
