"""Checks that repeat a fit: the bootstrap, and folds."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Protocol, TypeVar

import numpy as np
import polars as pl

from ..choice.base import Derivatives
from ..data.design import Design
from ..errors import FitError, InputError
from ..kernels.jit import Array, cores, in_parallel
from ..machine import require_memory
from ..models.coordinates import Coordinates
from ..models.model import Model
from ..models.objective import Objective
from ..options import Progress, quiet
from ..worlds.base import Demonstrations
from .estimate import Estimate, Estimator
from .newton import maximise

if TYPE_CHECKING:
    from distributed import Client

T = TypeVar("T")
Task = TypeVar("Task")
MOST_DRAWS = 10**6
_PIECES = 30  # of each episode, for a bootstrap of too few
_SHORTEST = 10  # decisions in a piece of the longest episode


class Check(Protocol):
    def __call__(
        self, estimator: Estimator, model: Model, demos: Demonstrations, estimate: Estimate, progress: Progress
    ) -> Estimate:
        """The estimate that `estimator` made of `model`, with what the check adds to it."""


def _spread(client: "Client | None", function: Callable[[Task], T], tasks: Iterable[Task]) -> list[T]:
    """Map over a cluster's workers, or over the local cores."""
    if client is None:
        return in_parallel(function, tasks)
    from ..cluster import spread

    return spread(client, function, tasks)


def _in_pieces(model: Model, demos: Demonstrations, count: int) -> Demonstrations | None:
    """A few long episodes, each cut into `count`. None if such pieces could not stand as a sample."""
    is_one_sample = demos.design.is_plain or len(demos.deciding_units) == 1
    if not is_one_sample or not model.has_independent_decisions or demos.lengths.max() < _SHORTEST * count:
        return None
    pieces = demos.in_pieces(count)
    return None if pieces is demos else pieces


def _noting_pieces(estimate: Estimate, option: str, count: int) -> Estimate:
    return estimate.noting(f"There are too few episodes for `{option}`, so each is cut into {count} pieces for it.")


def redrawn(weights: Array, design: Design, seed: int, draw: int) -> Array:
    """The Bayesian bootstrap's weights, drawn for each person. Frequency 2 acts as two episodes, and none drops out."""
    copies = design.copies(weights)
    drawn = weights * design.by_episode(np.random.default_rng([seed, draw]).gamma(copies) / np.maximum(copies, 1e-300))
    return drawn * weights.sum() / drawn.sum()


def _redrawn_optimum(objective: Objective, point: Array, inverse: Array) -> Array | None:
    """Steps with the fit's own curvature, for as long as that serves."""
    before = np.inf
    while position := objective.at(point, 1e-3):
        gradient = objective.gradient(position, 1e-5)
        step = inverse @ gradient
        point, decrement = point + step, float(step @ gradient)
        if decrement < 1e-2:
            return point
        if decrement > before / 4:
            break
        before = decrement
    return None


def _newton_draws(
    model: Model,
    demos: Demonstrations,
    coordinates: Coordinates,
    point: Array,
    fitted: Derivatives,
    seed: int,
    draws: Array,
) -> Array:
    """Each draw starts one Newton step from the fit. A failed one is NaN."""
    objective = Objective(model, demos, coordinates)
    inverse = np.linalg.pinv(fitted.information, rtol=1e-9, hermitian=True)
    if objective.joint and (position := objective.at(point)):  # Its tangents then predict each draw's values.
        objective.derivatives(position, 1e-4)
    found = np.full((len(draws), len(model.named.names)), np.nan)
    for row, draw in zip(found, draws, strict=True):
        weights = redrawn(demos.weights, demos.design, seed, draw)
        reweighted = objective.weighted(weights)
        with suppress(FitError):
            reached = _redrawn_optimum(
                reweighted, point + inverse @ ((weights - demos.weights) @ fitted.scores), inverse
            )
            if reached is None:
                optimum = maximise(reweighted, point, 100)
                reached = optimum.point if optimum is not None and optimum.converged else None
            if reached is not None:
                row[:] = objective.values(reached)[model.named.positions]
    return found


def _refitted_draws(
    estimator: Estimator, model: Model, demos: Demonstrations, size: int, seed: int, draws: Array
) -> Array:
    """Whole refits, for the estimators that have no shorter way. A failed one is NaN."""
    found = np.full((len(draws), size), np.nan)
    for row, draw in zip(found, draws, strict=True):
        with suppress(FitError):
            estimate = estimator(model, demos.weighted(redrawn(demos.weights, demos.design, seed, draw)), quiet)
            if estimate.diagnostics.trustworthy:
                row[:] = estimate.named_values
    return found


@dataclass(frozen=True)
class Bootstrap:
    count: int
    seed: int = 0
    client: "Client | None" = None

    def __post_init__(self) -> None:
        if self.count > MOST_DRAWS:
            raise InputError(
                f"`bootstrap` is {self.count:,}, and the limit is {MOST_DRAWS:,}. A few hundred are usual."
            )

    def __call__(
        self, estimator: Estimator, model: Model, demos: Demonstrations, estimate: Estimate, progress: Progress
    ) -> Estimate:
        count, workings = self.count, estimate.workings
        demos.weighted(demos.weights)  # A known policy refuses here.
        pieces = None
        if demos.design.size(demos.weights) < 5:
            pieces = _in_pieces(estimate.model, demos, _PIECES)
            if pieces is None:
                raise InputError("The bootstrap resamples whole episodes, or people, and needs at least five.")
            demos = pieces
        if estimate.model.prior != model.prior:  # Every draw would come to rest against it, and so look sure.
            return estimate.noting("There are no bootstrap intervals, since only a prior bounds the weights.")
        require_memory(24.0 * count * len(model.named.names), f"{count:,} bootstrap draws", "Ask for fewer.")
        progress(f"{count} bootstrap draws")
        run = partial(_refitted_draws, estimator, model, demos, len(estimate.named_values), self.seed)
        if workings is not None and workings.derivatives is not None and isinstance(workings.surface, Objective):
            derivatives = workings.derivatives if pieces is None else workings.in_pieces(pieces).derivatives
            assert derivatives is not None
            fitted = workings.surface.coordinates, workings.position.point, derivatives
            run = partial(_newton_draws, model, demos, *fitted, self.seed)
        workers = cores() if self.client is None else sum(self.client.nthreads().values())
        batches = np.array_split(np.arange(count), max(1, min(count, max(workers, count // 50))))
        draws = np.concatenate(_spread(self.client, run, batches))
        draws = draws[~np.isnan(draws).any(axis=1)]
        failed = f"{count - len(draws)} of {count} bootstrap draws failed"
        if len(draws) < 0.95 * count:
            return estimate.noting(f"{failed}, so there are no bootstrap intervals.")
        if len(draws) < count:
            estimate = estimate.noting(f"{failed}, and are left out.")
        known = estimate.uncertainty.covariances
        covariance = np.atleast_2d(np.cov(draws.T))
        if "hessian" in known:
            covariance[np.isnan(known["hessian"])] = np.nan
        uncertainty = replace(estimate.uncertainty, draws=draws, covariances={**known, "bootstrap": covariance})
        if pieces is not None:
            estimate, uncertainty = _noting_pieces(estimate, "bootstrap", _PIECES), replace(uncertainty, pieces=_PIECES)
        return replace(estimate, uncertainty=uncertainty)


def draw_folds(demos: Demonstrations, count: int, seed: int) -> Array:
    """Each episode's fold, drawn at random for each person; episodes that do not count get −1."""
    usable = demos.deciding_units
    fold = np.full(len(demos.weights), -1)
    fold[np.random.default_rng(seed).permutation(usable)] = np.arange(len(usable)) % count
    return demos.design.by_episode(fold)


def _fold(
    estimator: Estimator, model: Model, demos: Demonstrations, start: Array | None, fold_of: Array, fold: int
) -> dict[str, float]:
    held = demos.weights * (fold_of == fold)
    training = demos.relearning()(demos.weights - held, fold, fold_of.max() + 1)
    if training.world is not demos.world:
        start = start if training.world.moves == demos.world.moves else None
        model = model.on(training.world)
    estimate = estimator(model, training, quiet, start).evaluated(training)
    row = {"fold": fold + 1, "converged": estimate.diagnostics.trustworthy, "decisions": float(held @ demos.lengths)}
    if estimate.workings is not None:
        return row | {"log_likelihood": float(estimate.workings.surface.by_episode(estimate.workings.position) @ held)}
    behaviour = training.world.behaviour(estimate.learned(demos.starts()))
    return row | {"agreement": behaviour.measures(training.weighted(held))["agreement"].mean}


@dataclass(frozen=True)
class Folds:
    count: int
    seed: int = 0
    client: "Client | None" = None

    def __call__(
        self, estimator: Estimator, model: Model, demos: Demonstrations, estimate: Estimate, progress: Progress
    ) -> Estimate:
        if len(demos.deciding_units) < self.count:
            pieces = _in_pieces(estimate.model, demos, self.count)
            if pieces is None:
                raise InputError(f"There are fewer episodes, or people, than the {self.count} folds asked for.")
            demos, estimate = pieces, _noting_pieces(estimate, "folds", self.count)
        progress(f"{self.count} folds")
        start = estimate.values if estimate.diagnostics.converged else None
        run = partial(_fold, estimator, model, demos, start, draw_folds(demos, self.count, self.seed))
        folds = pl.DataFrame(_spread(self.client, run, range(self.count)))
        estimate = estimate.diagnosed(folds=folds)
        return estimate if folds["converged"].all() else estimate.noting("Some folds did not converge.")
