"""Carrying the parameters' uncertainty through to any function of them."""

from collections.abc import Callable

import numpy as np

from ..kernels.jit import Array
from .estimates import Estimates

MOST_DRAWS = 400  # of a posterior, that a function is worked out at


def _shifts(fit: Estimates, level: float) -> tuple[list[Array], float] | None:
    """Independent changes of the named parameters, of one standard error each, and how many make the interval."""
    named, spread = fit.model.named, fit.uncertainty(level)
    errors = np.sqrt(np.diag(spread.covariance))
    varies = ~named.is_fixed & (~named.is_share | (errors > 0))
    covariance = spread.covariance[np.ix_(varies, varies)]
    if not varies.any() or not np.isfinite(covariance).all():
        return None
    sizes = np.where(errors[varies] > 0, errors[varies], 1)
    variances, axes = np.linalg.eigh(covariance / np.outer(sizes, sizes))
    shifts = np.zeros((len(variances), len(varies)))
    shifts[:, varies] = (axes * np.sqrt(np.maximum(variances, 0))).T * sizes
    return list(shifts), spread.quantile


def _step(fit: Estimates, shift: Array, step: float) -> float:
    """How much of a shift a slope is taken over. Best routes jump, so for them it is all of it."""
    others = fit.model.named.is_share
    step = 1.0 if fit.log_likelihood is None else step
    room = 1 - fit.estimate.named_values[others]  # A discount must stay below 1.
    return min(step, (0.01 * room / np.maximum(np.abs(shift[others]), 1e-300)).min(initial=step))


def around(
    fit: Estimates, function: Callable[[Array], Array], level: float, central: Array | None = None, step: float = 1e-3
) -> tuple[Array, Array, Array]:
    """A function's estimate, low and high: over a posterior's draws, or else to first order; NaN with no errors.

    `central` is its value at the estimates, if that is at hand.
    """
    values, posterior = fit.estimate.values, fit.estimate.uncertainty.posterior
    if posterior is not None:
        draws = posterior.reshape(-1, len(values))
        found = np.array([function(draw) for draw in draws[:: -(-len(draws) // MOST_DRAWS)]])
        low, high = fit.uncertainty(level).percentiles(found)
        return found.mean(axis=0), low, high
    estimate = function(values) if central is None else central

    def slope(shift: Array) -> Array:
        length, shifted = _step(fit, shift, step), values.copy()
        shifted[fit.model.named.positions] += length * shift
        return (function(shifted) - estimate) / length

    margin = np.full(estimate.shape, np.nan)
    if spread := _shifts(fit, level):
        shifts, quantile = spread
        margin = quantile * np.sqrt(sum(slope(shift) ** 2 for shift in shifts))
    return estimate, estimate - margin, estimate + margin
