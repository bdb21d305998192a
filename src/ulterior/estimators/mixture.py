"""Several kinds of demonstrator: EM from several starts, then Newton's method on all the parameters at once."""

import warnings
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from ..errors import FitError, InputError
from ..kernels.jit import Array
from ..models.mixture import Mixed, MixtureObjective
from ..models.model import Kinds, Model
from ..models.objective import Evaluated, Objective
from ..options import Progress
from ..worlds.base import Demonstrations
from .estimate import Estimate, Estimator
from .inference import conclude
from .likelihood import MaximumLikelihood
from .newton import Optimum, line_search, maximise, newton_step

RESTARTS = 5
_TRIAL_STEPS, _EM_STEPS = 8, 30  # for each start; and at most in all, before Newton's method takes over


def _first_guess(scores: Array, kinds: int, rng: np.random.Generator) -> Array:
    """Episodes whose own gradients point the same way are likely to be of one kind."""
    from scipy.cluster.vq import kmeans2

    with warnings.catch_warnings(action="ignore"):  # A cluster that is left empty still gets a tenth of each episode.
        _, nearest = kmeans2(scores, scores[rng.choice(len(scores), kinds, replace=False)], minit="matrix")
    return 0.9 * (nearest == np.arange(kinds)[:, None]) + 0.1 / kinds


def _whitened_scores(pooled: Optimum[Evaluated], demos: Demonstrations) -> Array:
    _, information, scores, *_ = pooled.step.derivatives
    assert scores is not None
    curvatures, axes = np.linalg.eigh(information)
    whitened = demos.design.pooled(scores) @ axes / np.sqrt(np.abs(curvatures) + 1e-6 * demos.mass)
    return whitened / np.sqrt(np.maximum(demos.design.pooled(demos.lengths), 1))[:, None]


def _improved(objective: Objective, position: Evaluated) -> Evaluated:
    """After one cautious Newton step."""
    step = newton_step(objective.derivatives(position, 1e-5), objective.noise, objective.demos.mass)
    reach = 1 + np.abs(position.point).max()
    return line_search(
        objective, position, step.change * min(1.0, reach / max(np.abs(step.change).max(), 1e-300)), 0.0
    )[0]


def _em(surface: MixtureObjective, position: Mixed, most: int, progress: Progress) -> tuple[Mixed, int]:
    """Until a step gains little, and the steps that it took."""
    weights = surface.demos.weights / surface.demos.design.panel
    for step in range(1, most + 1):
        shares = (position.membership + 1e-12) @ weights
        kinds = [_improved(objective, kind) for objective, kind in position.weighted]
        before, position = position, surface.combine(kinds, shares / shares.sum())
        progress(f"{surface.count} kinds: log-likelihood {position.log_likelihood:.8g}")
        if step > 2 and position.value - before.value < 1e-2 * weights.mean():
            return position, step
    return position, most


@dataclass(frozen=True)
class Mixture(Estimator):
    """Of several `counts` of kinds, it keeps the one with the lowest BIC."""

    rule: str
    counts: tuple[int, ...]
    seed: int = 0
    most: int = 1000

    def __call__(self, model: Model, demos: Demonstrations, progress: Progress, start: Array | None = None) -> Estimate:
        objective = Objective(model, demos)
        if not objective.coordinates.weights:
            raise InputError("`kinds` has no effect when every weight is fixed.")
        if max(self.counts) > np.count_nonzero(demos.design.copies(demos.weights * demos.lengths)):
            raise InputError(f"There are fewer episodes, or people, than the {max(self.counts)} kinds asked for.")
        design = demos.design
        sampling = demos.weights / design.counts(demos.weights)
        if design.person is not None and not np.allclose(design.pooled(sampling) / design.panel, sampling):
            raise InputError("With `kinds`, a person is of one kind, so all of their episodes need the same 'weight'.")
        pooled = MaximumLikelihood(self.rule).optimum(objective, progress)
        estimates = [
            conclude(self.rule, objective, pooled) if count == 1 else self._fit(objective, pooled, count, progress)
            for count in self.counts
        ]
        totals = np.array([estimate.workings.position.log_likelihood for estimate in estimates if estimate.workings])
        sizes = np.array([estimate.diagnostics.determined for estimate in estimates])
        bic = sizes * np.log(design.size(demos.weights)) - 2 * totals
        table = pl.DataFrame({"kinds": self.counts, "log_likelihood": totals, "parameters": sizes, "bic": bic})
        best = estimates[bic.argmin()].diagnosed(candidates=table)
        if self.counts[bic.argmin()] == 1:
            return best.noting("One kind of demonstrator has the lowest BIC, so this is an ordinary fit.")
        return best

    def _fit(self, single: Objective, pooled: Optimum[Evaluated], count: int, progress: Progress) -> Estimate:
        """The best of several short runs, carried to convergence. Kinds come in order of their shares."""
        surface = MixtureObjective(replace(single.model, population=Kinds(count)), single.demos, single.coordinates)
        alike = surface.at(surface.point([pooled.position.point] * count, np.full(count, 1 / count)))
        if alike is None:
            raise FitError("The kinds have no start: the values are not finite at the pooled weights.")
        scores, rng = _whitened_scores(pooled, single.demos), np.random.default_rng(self.seed)
        starts = (replace(alike, membership=_first_guess(scores, count, rng)) for _ in range(RESTARTS))
        runs = [_em(surface, start, min(_TRIAL_STEPS, self.most), progress) for start in starts]
        position, steps = max(runs, key=lambda run: run[0].value)
        position, more = _em(surface, position, min(_EM_STEPS, self.most) - steps, progress)
        steps += more
        point = position.point
        for _ in range(2):  # Newton's steps may change the order of the shares.
            kinds, shares = surface.split(point)
            shares = surface.model.population.shares(shares)
            order = np.argsort(-shares, kind="stable")
            start = surface.point(list(kinds[order]), shares[order])
            reached = maximise(surface, start, min(self.most, steps + 200), progress, taken=steps)
            assert reached is not None
            optimum = reached
            point, steps = optimum.position.point, optimum.iterations
            if (np.diff(surface.model.shares(surface.values(point))) <= 0).all():
                break
        return conclude(self.rule, surface, optimum)
