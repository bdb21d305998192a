"""Work that repeats a fit: the bootstrap, folds, kinds, halves of the dynamics, and the discount's profile."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import polars as pl

from ..errors import FitError, InputError
from ..interfaces import quiet
from ..kernels.jit import Array, cores, in_parallel
from ..methods import resampling
from ..methods.descent import folds
from ..methods.estimate import Estimate
from ..methods.linear import LinearProblem
from ..methods.mixture import Kinds, fit_kinds
from ..results.fit import Fit
from ..results.record import Record
from ..results.scoring import agreements, weighted_mean
from ..tabular.estimation import halves, staying
from ..tabular.world import World
from .inputs import Job
from .training import Trained, linear_part, train

_GRID = (0.0, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.98, 0.99, 0.999, 0.9999)
_DROP = 1.920729  # half the 95% point of χ² with one degree of freedom


def _spread(job: Job, function: Callable[[Any], Any], tasks: Iterable[Any]) -> list[Any]:
    """Map over the cluster's workers, or over the local cores."""
    if (client := job.options.client) is None:
        return in_parallel(function, tasks)
    from .cluster import spread

    return spread(client, function, tasks)


def _portable(job: Job) -> Job:
    return job._replace(options=replace(job.options, client=None, progress=quiet))


def _refit(job: Job, demos: Any) -> Estimate:
    return train(job, demos).estimate


def bootstrap(job: Job, trained: Trained) -> Estimate:
    estimate, options, count = trained.estimate, job.options, job.options.bootstrap or 0
    options.progress(f"{count} bootstrap draws")
    job.demos.weighted(job.demos.weights)  # A known policy refuses here.
    if max(job.demos.weights.sum(), len(job.demos.weights)) < 5:
        raise InputError("The bootstrap resamples whole episodes, and needs at least five.")
    if trained.problem is not None and trained.optimum is not None and trained.scores is not None:
        run = resampling.likelihood_draws(trained.problem, trained.optimum, trained.scores, options.seed or 0)
    else:
        run = partial(resampling.refitted_draws, partial(_refit, _portable(job)), job.demos, options.seed or 0)
    workers = cores() if options.client is None else sum(options.client.nthreads().values())
    parts = _spread(job, run, np.array_split(np.arange(count), max(1, min(count, max(workers, count // 50)))))
    draws = np.array([np.broadcast_to(draw, estimate.weights.shape) for part in parts for draw in part])
    if len(draws := draws[~np.isnan(draws).any(axis=1)]) < 0.95 * count:
        note = f"{count - len(draws)} of {count} bootstrap draws failed, so there are no bootstrap intervals."
        return estimate.noting(note)
    notes = [f"{count - len(draws)} of {count} bootstrap draws failed, and are left out."] * (len(draws) < count)
    covariance = np.atleast_2d(np.cov(draws.T)) + 0 * estimate.covariances.get("hessian", 0)  # which keeps its NaNs
    return replace(estimate.noting(*notes), draws=draws, covariances={**estimate.covariances, "bootstrap": covariance})


def _fold(job: Job, fold_of: Array, start: Array | None, fold: int) -> dict[str, Any]:
    demos, held = job.demos, fold_of == fold
    trained = train(job, demos.weighted(demos.weights * ~held), start)
    row = {
        "fold": fold + 1,
        "converged": trained.estimate.trustworthy,
        "decisions": float(demos.weights * held @ demos.decisions),
    }
    if trained.problem is not None:
        return row | {"log_likelihood": float(trained.problem.likelihood.by_episode() @ (demos.weights * held))}
    reward = Fit(job.world, job.options.method, job.features.selection, trained.estimate, Record.of(demos)).reward
    values, weights = agreements(demos, reward)  # type: ignore[arg-type]
    return row | {"agreement": weighted_mean(values, weights * held)}


def cross_validate(job: Job, trained: Trained) -> pl.DataFrame:
    count = job.options.folds or 0
    if (fold_of := folds(job.demos, count, job.options.seed or 0)).max() < count - 1:
        raise InputError(f"There are fewer episodes than the {count} folds asked for.")
    job.options.progress(f"{count} folds")
    start = trained.optimum.parameters if trained.optimum is not None and trained.estimate.converged else None
    return pl.DataFrame(_spread(job, partial(_fold, _portable(job), fold_of, start), range(count)))


def widen_for_dynamics(job: Job, estimate: Estimate, problem: LinearProblem) -> Estimate:
    """Add what estimating the dynamics does to the weights, if they were estimated."""
    if getattr(job.world, "estimated", None) not in ("state", "action") or not estimate.converged:
        return estimate
    job.options.progress("allowing for the estimated dynamics")
    try:
        if job.options.history:
            raise FitError("a history's states change with the dynamics")
        point = estimate.weights[problem.free] * problem.scale
        added = resampling.dynamics_error(problem, point, halves(job.base, 3, job.options.seed or 0), staying(job.base))
    except (FitError, InputError) as error:
        note = f"There are no intervals, since the effect of the estimated dynamics cannot be measured here ({error})."
        return replace(estimate.noting(note), added=np.full((len(estimate.weights),) * 2, np.nan))
    note = "The intervals allow for the estimated dynamics; the standard errors take them as known."
    return replace(estimate.noting(note), added=added + (0 if estimate.added is None else estimate.added))


def choose_kinds(job: Job, pooled: Trained) -> tuple[Kinds | None, pl.DataFrame]:
    """The mixture with the lowest BIC, or None if that is one kind; and every number of kinds tried."""
    options, weights = job.options, job.demos.weights
    assert pooled.problem is not None and pooled.optimum is not None
    if not len(pooled.problem.free):
        raise InputError("--kinds has no effect when every weight is fixed.")
    settings = options.seed or 0, options.most(1000), options.progress
    fits = {count: fit_kinds(pooled.problem, pooled.optimum, count, *settings) for count in options.counts if count > 1}
    rows = [(1, pooled.estimate.log_likelihood, pooled.estimate.parameters)] * (1 in options.counts)
    rows += [(count, float(kinds.by_episode @ weights), kinds.parameters) for count, kinds in fits.items()]
    table = pl.DataFrame(rows, ["kinds", "log_likelihood", "parameters"], orient="row")
    table = table.with_columns(bic=pl.col("parameters") * np.log(weights.sum()) - 2 * pl.col("log_likelihood"))
    return fits.get(table["kinds"][table["bic"].arg_min() or 0]), table


def _discounted(job: Job, discount: float) -> Job:
    assert isinstance(job.world, World)
    base = replace(job.base, world=replace(job.base.world, discount=discount))
    past = job.world.past and job.world.past._replace(base=base.world)
    world = replace(job.world, discount=discount, past=past)
    return job._replace(world=world, demos=replace(job.demos, world=world), base=base)  # type: ignore[type-var]


def estimate_discount(job: Job) -> tuple[Job, Trained]:
    """Maximise the profile likelihood, and find where it has fallen enough for a 95% interval."""
    from scipy.optimize import brentq, minimize_scalar

    options = job.options
    if options.method != "causal" or options.reward != "linear" or options.kinds or options.bootstrap or options.folds:
        raise InputError(
            "The discount is estimated for one linear reward by --method causal, with no --bootstrap or --folds."
        )
    fits: dict[float, tuple[float, Array, Array]] = {}

    def profile(discount: float) -> float:
        if (discount := float(discount)) not in fits:
            options.progress(f"discount {discount:.5g}")
            problem = LinearProblem(
                _discounted(job, discount).demos, "causal", linear_part(job), (), options.ridge or 0.0
            )
            near = fits[min(fits, key=lambda known: abs(known - discount))][1] if fits else None
            optimum = problem.maximise(100, quiet, near)
            point = optimum.parameters if np.abs(optimum.parameters).max(initial=0) < 20 else 0 * optimum.parameters
            fits[discount] = (
                optimum.value - problem.penalty @ optimum.parameters**2 / 2,
                point,
                problem.reward.weights(optimum.parameters),
            )
        return fits[discount][0]

    peak = int(np.argmax([profile(discount) for discount in _GRID]))
    bounds = _GRID[max(peak - 1, 0)], _GRID[min(peak + 1, len(_GRID) - 1)]
    minimize_scalar(lambda discount: -profile(discount), bounds=bounds, options={"xatol": 1e-4 * (1 - bounds[0])})
    best = max(fits, key=profile)
    level, tried = profile(best) - _DROP, sorted(fits)
    inside = [i for i, discount in enumerate(tried) if profile(discount) >= level]
    low, high = (
        tried[edge]
        if not 0 <= edge + side < len(tried)
        else brentq(lambda g: profile(g) - level, tried[edge], tried[edge + side], xtol=1e-5)
        for edge, side in ((inside[0], -1), (inside[-1], 1))
    )
    trained = train(job := _discounted(job, best), job.demos)
    # The weights at the interval's ends are 1.96 standard errors of the discount away.
    shift = (
        max(
            (fits[end][2] - trained.estimate.weights for end in (low, high)),
            key=lambda d: np.abs(d * job.features.scale).sum(),
        )
        / 1.96
    )
    notes = []
    if high - low > 0.5:
        notes.append(
            f"The data cannot tell the discount: anything from {low:.3g} to {high:.4g} fits. Give one with --discount."
        )
    elif best > 0.9995 or best < 1e-3:
        notes.append(f"The best discount lies at the edge of the range tried, 0 to {_GRID[-1]}.")
    table = pl.DataFrame({"discount": sorted(fits), "log_likelihood": [profile(discount) for discount in sorted(fits)]})
    estimate = trained.estimate
    return job, trained._replace(
        estimate=replace(
            estimate.noting(*notes),
            discount=(best, float(low), float(high)),
            rounds=table,
            added=np.outer(shift, shift),
            parameters=(estimate.parameters or 0) + 1,
        )
    )
