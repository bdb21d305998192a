"""The verdict on a fit whose world has only the moves that were seen."""

import numpy as np

from ..models.model import Model
from ..options import Progress
from ..worlds.base import Demonstrations
from .estimate import Estimate, Estimator


def moves_unseen(
    estimator: Estimator, model: Model, demos: Demonstrations, estimate: Estimate, progress: Progress
) -> Estimate:
    """Taking the moves seen for all that there are rewards a popular place twice: it is chosen, and it is offered."""
    share = demos.unseen_share()
    if not share:
        return estimate
    estimate = estimate.diagnosed(measures={**estimate.diagnostics.measures, "unseen_moves": share})
    note = f"About {share:.1%} of further steps would be moves that were never seen"
    # Each such step shifts the score by about its own spread, so this many of them outweigh a standard error.
    outweighs_error = share > 0.25 or (share > 0.01 and share * np.sqrt(demos.mass / demos.mean_weight) > 1)
    if not outweighs_error or not (model.reward.names or model.reward.by_place or model.reward.opaque):
        return estimate.noting(f"{note}.")
    return estimate.diagnosed(converged=False, bounded=False, reason="the moves seen are too few").noting(
        f"{note}, which biases the reward and can reverse its signs. Give the places an x and a y in `features`, or "
        "list the possible moves in `transitions`."
    )
