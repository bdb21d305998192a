"""Finding how many nodes of an interpolation, or how wide a corridor, makes the likelihood exact."""

from dataclasses import replace

import numpy as np

from ..errors import FitError
from ..kernels.jit import Array
from ..options import Progress
from ..worlds.base import Demonstrations
from .estimate import Estimate, Estimator
from .scoring import evaluations

TOLERANCE = 1e-8  # of the mean log-likelihood of an episode, whose errors have either sign


def _by_episode(estimate: Estimate, demos: Demonstrations) -> Array:
    """Comparisons are judged by their episodes' own choices, since two nodes give exact totals but not behaviour."""
    estimate = replace(estimate, model=estimate.model.on(demos.world))
    stride = max(len(estimate.model.members(estimate.values)[0]) // 8, 1)
    try:
        found = evaluations(estimate, demos.behaving, stride)
    except FitError:  # Comparisons may teach a reward under which no behaviour has a finite value.
        found = evaluations(estimate, demos, stride)
    return np.array([member.by_episode for member in found])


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
