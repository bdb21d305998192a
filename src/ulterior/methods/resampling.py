"""The bootstrap over episodes, and what estimated dynamics add to the uncertainty."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from ..errors import FitError
from ..interfaces import Demonstrations, quiet
from ..kernels.jit import Array
from ..rewards.families import Linear
from .linear import LinearProblem
from .newton import Optimum


def redrawn(weights: Array, seed: int, draw: int) -> Array:
    """The Bayesian bootstrap's frequencies. Weight 2 acts as two episodes, and no episode drops out."""
    drawn = np.random.default_rng([seed, draw]).gamma(weights)
    return drawn * weights.sum() / drawn.sum()


def _likelihood_draws(
    demos: Demonstrations,
    method: str,
    reward: Linear,
    ridge: float,
    optimum: Optimum,
    scores: Array,
    seed: int,
    draws: Array,
) -> Array:
    """Each draw starts one Newton step from the fit, and keeps the fit's curvature for as long as that serves."""
    problem, found = LinearProblem(demos, method, reward, (), ridge), []
    inverse = np.linalg.pinv(optimum.information + np.diag(problem.penalty), rtol=1e-9, hermitian=True)
    problem.objective.value(optimum.parameters)
    if problem.objective.joint:  # Its tangents then predict each draw's values.
        problem.objective.derivatives(1e-4)
    for draw in draws:
        problem.likelihood.weigh(weights := redrawn(demos.weights, seed, draw))
        point, before = optimum.parameters + inverse @ ((weights - demos.weights) @ scores), np.inf
        while np.isfinite(problem.objective.value(point, 1e-3)):
            step = inverse @ (gradient := problem.objective.gradient(1e-5) - problem.penalty * point)
            point, decrement = point + step, float(step @ gradient)
            if decrement < 1e-2 or decrement > before / 4:
                break
            before = decrement
        else:
            decrement = np.inf
        if not decrement < 1e-2:
            refit = problem.maximise(100, quiet, optimum.parameters)
            point = refit.parameters if refit.converged else np.nan * point
        found.append(reward.weights(point))
    return np.array(found)


def likelihood_draws(problem: LinearProblem, optimum: Optimum, scores: Array, seed: int) -> Callable[[Array], Array]:
    return partial(
        _likelihood_draws, problem.demos, problem.method, problem.reward, problem.ridge, optimum, scores, seed
    )


def refitted_draws(refit: Callable[[Demonstrations], Any], demos: Demonstrations, seed: int, draws: Array) -> Array:
    """Whole refits, for the methods that have no shorter way. A failed one is NaN."""
    found = []
    for draw in draws:
        try:
            estimate = refit(demos.weighted(redrawn(demos.weights, seed, draw)))
            found.append(estimate.weights if estimate.trustworthy else np.nan)
        except FitError:
            found.append(np.nan)
    return np.array(np.broadcast_arrays(*found))


def dynamics_error(
    problem: LinearProblem,
    point: Array,
    halves: Iterable[tuple[Demonstrations, Demonstrations]],
    other: Demonstrations | None,
) -> Array:
    """The mean squared error that estimating the dynamics adds to the weights, which were fitted at `point`.

    Each pair of `halves` holds the same choices, under dynamics estimated from complementary halves of
    the transitions. Their difference measures the noise. Their common shift measures the bias, which
    falls slowly with more data: in simulations it was about twice that shift. `other` makes another
    assumption about the pairs never tried.
    """

    def shift(demos: Demonstrations) -> Array:
        refit = problem.on(demos.weighted(problem.likelihood.weights)).maximise(30, quiet, point, loose=True)
        return problem.reward.weights(refit.parameters) - problem.reward.weights(point)

    if not (shifts := np.array([[shift(half) for half in pair] for pair in halves])).size:
        raise FitError("there are too few transitions to split")
    noise = (shifts[:, 0] - shifts[:, 1]) / 2 / np.sqrt(len(shifts))
    errors = np.vstack([noise, 2 * shifts.mean(axis=(0, 1)), *([] if other is None else [1.25 * shift(other)])])
    return errors.T @ errors
