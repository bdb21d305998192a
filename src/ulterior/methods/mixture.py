"""Several kinds of demonstrator, each with its own linear reward, by EM on the weighted fit."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ..errors import InputError
from ..interfaces import Progress
from ..kernels.jit import Array
from .estimate import Estimate
from .linear import LinearProblem
from .newton import Optimum

RESTARTS = 5


class Kinds(NamedTuple):
    estimates: list[Estimate]
    problems: list[LinearProblem]
    shares: Array
    membership: Array  # kinds × episodes
    by_episode: Array
    parameters: int


def memberships(shares: Array, by_kind: Array) -> tuple[Array, Array]:
    """The posterior of each kind for each episode, and each episode's log-likelihood."""
    joint = np.log(shares)[:, None] + by_kind
    totals = np.logaddexp.reduce(joint)
    return np.exp(joint - totals), totals


class _Run(NamedTuple):
    value: float
    points: list[Array]
    membership: Array
    steps: int = 0
    settled: bool = False


def _em(problems: list[LinearProblem], run: _Run, most: int, progress: Progress) -> _Run:
    weights, points, membership, value = (problems[0].demos.weights, list(run.points), run.membership, run.value)
    for step in range(1, most + 1):
        for kind, problem in enumerate(problems):
            problem.likelihood.weigh(weights * (membership[kind] + 1e-12))
            points[kind] = problem.climb(points[kind])
        shares = (membership + 1e-12) @ weights / weights.sum()
        membership, totals = memberships(shares, np.array([problem.likelihood.by_episode() for problem in problems]))
        value, before = (float(totals @ weights - sum(problems[0].penalty @ point**2 for point in points) / 2), value)
        progress(f"{len(problems)} kinds, step {run.steps + step}: log-likelihood {value:.8g}")
        if abs(value - before) < 1e-7 * weights.mean() + 1e-12 * abs(value):
            return _Run(value, points, membership, run.steps + step, True)
    return _Run(value, points, membership, run.steps + most)


def _first_guess(scores: Array, kinds: int, rng: np.random.Generator) -> Array:
    """Episodes whose own gradients point the same way are likely to be of one kind."""
    from scipy.cluster.vq import vq

    centres = scores[rng.choice(len(scores), kinds, replace=False)]
    for _ in range(10):
        nearest = vq(scores, centres)[0]
        centres = np.array(
            [scores[nearest == k].mean(axis=0) if (nearest == k).any() else centres[k] for k in range(kinds)]
        )
    return 0.9 * (nearest == np.arange(kinds)[:, None]) + 0.1 / kinds


def fit_kinds(problem: LinearProblem, pooled: Optimum, count: int, seed: int, most: int, progress: Progress) -> Kinds:
    """The best of several short runs, carried to convergence. Kinds come in order of their shares."""
    demos, weights, rng = problem.demos, problem.demos.weights, np.random.default_rng(seed)
    if count > np.count_nonzero(weights * demos.decisions):
        raise InputError(f"There are fewer episodes than the {count} kinds asked for.")
    problem.objective.value(pooled.parameters)
    curvatures, axes = np.linalg.eigh(problem.objective.derivatives()[1])
    whitened = problem.objective.scores() @ axes / np.sqrt(np.abs(curvatures) + 1e-6 * problem.mass)
    whitened /= np.sqrt(np.maximum(demos.decisions, 1))[:, None]
    problems = [problem.on(demos) for _ in range(count)]
    starts = (_Run(-np.inf, [pooled.parameters] * count, _first_guess(whitened, count, rng)) for _ in range(RESTARTS))
    run = max((_em(problems, start, min(8, most), progress) for start in starts), key=lambda run: run.value)
    run = run if run.settled or most <= run.steps else _em(problems, run, most - run.steps, progress)

    order = np.argsort(-run.membership @ weights)
    membership, problems = run.membership[order] + 1e-12, [problems[kind] for kind in order]
    shares, estimates, scores, blocks = membership @ weights / weights.sum(), [], [], []
    for own, kind, share in zip(problems, order, membership, strict=True):
        own.likelihood.weigh(weights * share)
        optimum = own.maximise(100, progress, run.points[kind])
        scores.append(own.objective.scores())
        blocks.append(optimum.information + np.diag(own.penalty))
        estimates.append(own.estimate(optimum))
    membership, by_episode = memberships(shares, np.array([own.likelihood.by_episode() for own in problems]))

    # Louis's formula: not knowing the kinds costs the posterior variance of the complete scores.
    size = len(pooled.parameters)
    complete = np.zeros((count, len(weights), count * size + count - 1))
    for kind in range(count):
        complete[kind, :, kind * size : (kind + 1) * size] = scores[kind]
        complete[kind, :, count * size :] = (np.eye(count)[kind] - shares)[1:]
    mean = np.einsum("ke,kep->ep", membership, complete)
    lost = sum(
        (own - mean).T * (weights * share) @ (own - mean) for own, share in zip(complete, membership, strict=True)
    )
    information = block_diag(*blocks, weights.sum() * (np.diag(shares) - np.outer(shares, shares))[1:, 1:]) - lost
    inverse = np.linalg.pinv(information, rtol=1e-10, hermitian=True)
    joint = {"hessian": inverse, "robust": inverse @ (mean.T * weights @ mean) @ inverse}
    for kind, estimate in enumerate(estimates):
        own_block, covariances = slice(kind * size, kind * size + len(problem.free)), {}
        for name in joint.keys() & estimate.covariances.keys() if run.settled and (np.diag(inverse) >= 0).all() else ():
            covariances[name] = 0 * estimate.covariances[name]  # which keeps its NaNs
            covariances[name][np.ix_(problem.free, problem.free)] += joint[name][own_block, own_block] / np.outer(
                problem.scale, problem.scale
            )
        reason = (
            estimate.reason
            if not estimate.converged
            else "the likelihood stopped rising"
            if run.settled
            else f"it reached the limit of {most} steps"
        )
        estimates[kind] = replace(
            estimate,
            covariances=covariances,
            converged=estimate.converged and run.settled,
            reason=reason,
            iterations=run.steps,
        )
    return Kinds(
        estimates,
        problems,
        shares,
        membership,
        by_episode,
        sum(estimate.parameters or 0 for estimate in estimates) + count - 1,
    )
