"""Tests between two models, each given only where its size is right."""

import numpy as np
from scipy.linalg import eigvalsh, null_space
from scipy.special import chdtrc, chdtri, ndtr

from ..data.design import Design
from ..data.features import Features
from ..errors import InputError
from ..kernels.jit import Array
from ..results.fit import Fit
from ..results.intervals import Test


def free_parameters(fit: Fit) -> int | None:
    """How many were fitted by plain maximum likelihood; None where that has no meaning."""
    return fit.estimate.diagnostics.determined if fit.converged and fit.model.prior.ridge == 0 else None


def criteria(fit: Fit) -> tuple[float, float] | tuple[None, None]:
    """AIC and BIC, where the parameters can be counted."""
    total, size = fit.log_likelihood, free_parameters(fit)
    if total is None or size is None:
        return None, None
    return 2 * size - 2 * total, size * np.log(fit.record.units) - 2 * total


def same_data(first: Fit, second: Fit) -> bool:
    one, other = first.record, second.record
    return (
        one.digest == other.digest
        and one.starts.weights.shape == other.starts.weights.shape
        and np.allclose(one.starts.weights, other.starts.weights)
    )


def _embedding(small: Fit, large: Fit) -> Array | None:
    """The larger model's free parameters × the smaller's, if each of its rewards is one of the larger's; else None."""
    rules = small.model.choice, large.model.choice
    if not (
        small.model.reward.linear and large.model.reward.linear and small.world.plain.within(large.world.plain, rules)
    ):
        return None
    selection = small.features.selection
    sample = slice(None, None, 1 + large.world.moves // 100_000)
    try:
        alike = large.world.adopt(small.world.plain, selection)
        moves = alike.same_moves(large.world)[sample]
        values = Features(alike, selection).values[:, moves]
    except InputError:
        return None
    if moves.min() < 0:
        return None
    basis = large.features.values[:, sample]
    held, held_too = (fit.model.named.is_fixed[: len(fit.weights)] for fit in (small, large))
    offset = small.model.start[: len(held)] @ values - large.model.start[: len(held_too)] @ basis
    targets = np.vstack([values[~held], offset]).T
    scale = large.features.scale[~held_too]
    basis = basis[~held_too].T / scale
    coefficients = np.linalg.lstsq(basis, targets)[0]
    if (np.abs(targets - basis @ coefficients).max(axis=0) > 1e-8 * np.abs(targets).max(axis=0)).any():
        return None
    others = [name for name in large.model.choice.names if name not in large.model.fixed]
    shared = np.diag([name in small.parameters for name in others]).astype(float).reshape(len(others), len(others))
    embedding = np.zeros((len(scale) + len(others), targets.shape[1] - 1 + len(others)))
    embedding[: len(scale), : targets.shape[1] - 1] = coefficients[:, :-1] / scale[:, None]
    embedding[len(scale) :, targets.shape[1] - 1 :] = shared
    return embedding


def _design_effects(fit: Fit, embedding: Array | None = None) -> Array | None:
    """How many times the scores vary more than the model says, in the directions that an `embedding` leaves out."""
    covariances, free = fit.estimate.uncertainty.covariances, ~fit.model.named.is_fixed
    if "robust" not in covariances:
        return None
    hessian, robust = (covariances[kind][np.ix_(free, free)] for kind in ("hessian", "robust"))
    if np.isnan(hessian).any():
        return None
    errors = np.sqrt(np.diag(hessian))
    directions = np.eye(len(errors)) if embedding is None else null_space((embedding / errors[:, None]).T, 1e-9)
    directions = directions / errors[:, None]
    return eigvalsh(directions.T @ robust @ directions, directions.T @ hessian @ directions)


def _likelihood_ratio(large: Fit, embedding: Array, gain: float, freedom: int) -> Test:
    """Where episodes differ more than the model allows, the plain test rejects too often. Rao and Scott's does not."""
    statistic, effects = 2 * max(gain, 0.0), _design_effects(large, embedding)
    by_chance = 2.5 * np.sqrt(2 / (large.record.units * freedom))
    is_plain = large.record.design.is_plain
    if effects is None and not is_plain:
        return Test()
    if effects is None or not len(effects) or (is_plain and effects.mean() < 1 + max(by_chance, 0.1)):
        return Test(f"likelihood ratio, {freedom} df", statistic, float(chdtrc(freedom, statistic)))
    statistic *= effects.sum() / (effects @ effects)
    matched = effects.sum() ** 2 / (effects @ effects)
    return Test(f"likelihood ratio, adjusted, {matched:.3g} df", float(statistic), float(chdtrc(matched, statistic)))


def _vuong(
    name: str, differences: Array, weights: Array, design: Design, penalty: float = 0.0, least_variance: float = 1e-12
) -> Test:
    variance = design.variance(weights, (differences - np.average(differences, weights=weights))[:, None]).item()
    if variance <= least_variance or design.size(weights) < 10:
        return Test()
    statistic = float((weights @ differences - penalty) / np.sqrt(variance))
    return Test(name, statistic, float(2 * ndtr(-abs(statistic))))


def in_sample(first: Fit, second: Fit) -> Test | None:
    """On the episodes that both were fitted to. None if held-out ones may still tell the two apart."""
    sizes = free_parameters(first), free_parameters(second)
    if any(fit.record.comparisons for fit in (first, second)):
        return None
    # A mixture's null lies on a boundary, and estimated dynamics add an error that no likelihood counts.
    irregular = any(not fit.model.population.is_plain or fit.world.has_estimated_dynamics for fit in (first, second))
    if sizes[0] is None or sizes[1] is None or irregular or not same_data(first, second):
        return None
    assert first.record.by_episode is not None and second.record.by_episode is not None
    weights, differences = first.record.starts.weights, first.record.by_episode - second.record.by_episode
    small, large = (first, second) if sizes[0] <= sizes[1] else (second, first)
    embedding = _embedding(small, large)
    if embedding is not None:
        freedom = abs(sizes[0] - sizes[1])
        gain = float(weights @ differences) * (1 if large is first else -1)
        return _likelihood_ratio(large, embedding, gain, freedom) if freedom else Test()
    effects, other_effects = _design_effects(first), _design_effects(second)
    if effects is None or other_effects is None:
        return None
    # Vuong's statistic is normal only if the two predict differently. If they do not, the variance of the
    # differences is at most a χ² on all their parameters, times the square of the largest design effect.
    largest = max(effects.max(initial=1), other_effects.max(initial=1))
    least_variance = largest**2 * chdtri(sizes[0] + sizes[1], 0.001)
    penalty = (effects.sum() - other_effects.sum()) / 2
    test = _vuong("Vuong", differences, weights, first.record.design, penalty, least_variance)
    return None if test.statistic is None else test


def held_out(differences: Array, weights: Array, design: Design) -> Test:
    return _vuong("Vuong, held out", differences, weights, design)
