"""What a first fit shows about a network: loops that need damping, and how trips lose their links."""

from dataclasses import replace
from typing import cast

import numpy as np

from ..choice.base import LIKELIHOODS
from ..errors import FitError
from ..kernels.jit import Array
from ..models.model import Model
from ..models.objective import Objective
from ..options import Progress
from ..worlds.base import Demonstrations
from .estimate import Estimate, Estimator
from .likelihood import MaximumLikelihood
from .loops import Damped, damped
from .peaks import climb


def _patience(model: Model) -> int:
    """The iterations after which a fit is more likely stuck at a loop than slow."""
    return 16 + model.width // 2


def _first_fit(
    estimator: MaximumLikelihood, model: Model, demos: Demonstrations, progress: Progress
) -> Estimate | None:
    try:
        return replace(estimator, most=min(estimator.most, _patience(model)))(model, demos, progress)
    except FitError:
        return None


def _is_cut_short(estimate: Estimate, model: Model) -> bool:
    return not estimate.diagnostics.converged and (estimate.diagnostics.iterations or 0) >= _patience(model)


def _peak(model: Model, demos: Demonstrations, start: Array | None = None) -> Array | None:
    objective = Objective(model, demos, steady=1e-2 * demos.mean_weight if start is None else 0.0)
    try:
        return objective.values(
            climb(objective, 30, start=None if start is None else objective.coordinates.point(start)).point
        )
    except FitError:
        return None


def _with_losses(
    model: Model, demos: Demonstrations, values: Array, progress: Progress
) -> tuple[Demonstrations, Array]:
    """The distribution of lost links and the weights, each in turn, for as long as that gains."""
    for _ in range(20):
        [parameters] = model.choice_values(values)
        revised = (
            None
            if parameters.keys() & model.fixed.keys()
            else demos.revised(model.reward.by_move(values[: model.reward_size]), parameters)
        )
        if revised is None:
            break
        progress("learning how many links are lost at a time")
        other = model.following(revised)
        found = _peak(other, revised, values[: other.width])
        if found is None:
            break
        model, demos, values = other, revised, found
    return demos, values


def _widened(estimate: Estimate, found: Damped) -> Estimate:
    """By the covariance that fitting the dampings adds."""
    named = estimate.model.named.positions
    if len(estimate.values) != len(found.values):
        return estimate
    covariances = {
        kind: own + found.added[np.ix_(named, named)] for kind, own in estimate.uncertainty.covariances.items()
    }
    return replace(estimate, uncertainty=replace(estimate.uncertainty, covariances=covariances))


def _by_margin(
    estimator: Estimator, model: Model, demos: Demonstrations, progress: Progress
) -> tuple[Estimate, Demonstrations]:
    """Gaps are filled by the shortest ways, and then by the best under each reward in turn."""
    estimate = estimator(model, demos, progress)
    for _ in range(3 if demos.gaps else 0):
        revised = demos.refilled(model.reward.by_move(estimate.values[: model.reward_size]))
        if revised is None:
            break
        demos, estimate = revised, estimator(model, revised, progress)
    return estimate, demos


def settled(
    estimator: Estimator, model: Model, demos: Demonstrations, progress: Progress
) -> tuple[Estimate, Demonstrations]:
    """The estimate, and the demonstrations in the world that it holds for.

    The first fit is the estimator's own where that is a plain one, and so costs nothing if all is well.
    """
    if model.choice.rule not in LIKELIHOODS:
        return _by_margin(estimator, model, demos, progress)
    if demos.loop_finder() is None:
        return estimator(model, demos, progress), demos
    linear, estimate, is_plain = model, None, type(estimator) is MaximumLikelihood and model.reward.linear
    if is_plain:
        estimate = _first_fit(cast(MaximumLikelihood, estimator), model, demos, progress)
        values = None if estimate is None else estimate.values
    else:
        linear = model.linear_part
        values = _peak(linear, demos)

    first, found = demos, damped(linear, demos, values, progress)
    if found is None and estimate is not None and _is_cut_short(estimate, model):
        # It was stopped away from any loop, and may yet come to rest against one.
        estimate = estimator(model, demos, progress)
        values = estimate.values
        found = damped(linear, demos, values, progress)
    if found is not None:
        demos, values = demos.damped(found.loops) if found.loops else demos, found.values
    if values is not None:
        demos, values = _with_losses(linear.following(demos), demos, values, progress)
    if demos is not first or found is not None:
        before = 0 if estimate is None else estimate.diagnostics.iterations or 0
        estimate = estimator(model.following(demos), demos, progress, values if is_plain else None)
        if before and estimate.diagnostics.converged:  # It set out from the first fit's answer.
            estimate = estimate.diagnosed(iterations=before + (estimate.diagnostics.iterations or 0))
    elif estimate is None:
        estimate = estimator(model, demos, progress)
    if found is not None and not found.is_settled:
        estimate = estimate.diagnosed(converged=False, reason="no damping of the short loops was found that settles")
    return _widened(estimate, found) if found is not None and found.loops else estimate, demos


def counted(estimate: Estimate, demos: Demonstrations) -> Estimate:
    """With the fitted dampings and losses among its parameters."""
    determined = estimate.diagnostics.determined
    return estimate if determined is None else estimate.diagnosed(determined=determined + demos.further_parameters)
