"""Finding how many nodes of an interpolation, or how wide a corridor, makes the likelihood exact."""

from dataclasses import replace

import numpy as np

from ..kernels.jit import Array
from ..options import Progress
from ..worlds.base import Demonstrations
from .estimate import Estimate, Estimator
from .scoring import evaluations

TOLERANCE = 1e-8  # of the mean log-likelihood of an episode, whose errors have either sign


def _by_episode(estimate: Estimate, demos: Demonstrations) -> Array:
    model = estimate.model.on(demos.world)
    stride = max(len(model.members(estimate.values)[0]) // 8, 1)
    return np.array([found.by_episode for found in evaluations(replace(estimate, model=model), demos, stride)])


def fine_enough(estimate: Estimate, demos: Demonstrations) -> Demonstrations:
    """The same demonstrations, with the fewest nodes at which more would change nothing."""
    coarse = None
    while (finer := demos.finer()) is not None:
        coarse = _by_episode(estimate, demos) if coarse is None else coarse
        fine = _by_episode(estimate, finer)
        if np.linalg.norm(fine - coarse) / fine.size < TOLERANCE and np.abs(fine - coarse).max() < demos.tolerance:
            break
        demos, coarse = finer, fine
    return demos


def refined(
    estimator: Estimator, estimate: Estimate, demos: Demonstrations, progress: Progress
) -> tuple[Estimate, Demonstrations]:
    """Fitted again, for as long as the estimate calls for more nodes."""
    while (finer := fine_enough(estimate, demos)) is not demos:
        demos, model = finer, estimate.model.single.on(finer.world)
        start = estimate.values if estimate.diagnostics.converged else None
        earlier = estimate.diagnostics.iterations or 0
        estimate = estimator(model, demos, progress, start).evaluated(demos)
        estimate = estimate.diagnosed(iterations=earlier + (estimate.diagnostics.iterations or 0))
    return estimate, demos
