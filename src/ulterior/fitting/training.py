"""Running the method that the options ask for, on one set of demonstrations."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..data.tables import Reader
from ..errors import InputError
from ..interfaces import Demonstrations
from ..kernels.jit import Array
from ..methods import descent, margins, matching
from ..methods.estimate import Estimate
from ..methods.linear import LinearProblem
from ..methods.newton import Optimum
from ..results.transfer import place_labels
from ..rewards.families import Free, Linear
from .inputs import Job

if TYPE_CHECKING:
    from ..rewards.neural import NeuralFamily


class Trained(NamedTuple):
    """An estimate and, for a likelihood, the problem that it solves, left at the answer."""

    estimate: Estimate
    problem: LinearProblem | None = None
    optimum: Optimum | None = None
    scores: Array | None = None


def linear_part(job: Job) -> Linear:
    selection, fix = job.features.selection, job.options.fix or {}
    weights = selection.vector(fix)
    return Linear(job.features, {k: weights[k] for k in map(selection.index, fix)}, job.options.scaling is None)


def _richer(job: Job, linear: Linear, start: Array) -> "Free | NeuralFamily":
    if job.options.reward == "neural":
        from ..rewards.neural import NeuralFamily

        return NeuralFamily(job.features, linear, start, job.options.seed or 0)
    if job.options.per in ("state", "link"):
        return Free(linear, start, job.world.place_of, len(place_labels(job.world)))
    return Free(linear, start, None, job.world.moves)


def _by_likelihood(job: Job, demos: Demonstrations, start: Array | None) -> Trained:
    options, linear, seed = job.options, linear_part(job), job.options.seed or 0
    rich = options.reward != "linear"
    # Under a richer reward the linear fit is only a start, and must not run off.
    problem = LinearProblem(
        demos, options.method, linear, job.features.selection.names, 1e-2 if rich else options.ridge or 0.0
    )
    optimum = problem.maximise(100 if rich else options.most(100), options.progress, start, loose=rich)
    if not rich:
        scores = problem.objective.scores()
        return Trained(problem.estimate(optimum), problem, optimum, scores)
    problem.objective.value(optimum.parameters)
    family, likelihood = _richer(job, linear, optimum.parameters[: len(linear.free)]), problem.likelihood
    if isinstance(family, Free):
        curvature = np.diag(optimum.information)[: len(linear.free)]
        return Trained(
            descent.fit_effects(
                demos, likelihood, family, curvature, options.penalty, seed, options.most(10_000), options.progress
            ),
            problem,
        )
    return Trained(
        descent.fit_neural(
            demos, likelihood, family, options.learning_rate, seed, options.most(10_000), options.progress
        ),
        problem,
    )


def _by_margin(job: Job, demos: Demonstrations) -> Estimate:
    options, linear, progress = job.options, linear_part(job), job.options.progress
    if options.method in ("apprenticeship", "max-margin"):
        contest = demos.contest(None)
        if options.rivals is not None:
            return matching.against_rivals(contest, linear, *contest.rivals(Reader()(options.rivals, "rivals")))
        return matching.match(contest, linear, options.method, options.tolerance or 1e-4, options.most(2000), progress)
    contest, cost = demos.contest(options.divergence or "disagreement"), options.slack_cost or 1.0
    if options.method == "divergence-margin":
        return margins.divergence_margin(contest, linear, cost, options.tolerance or 1e-7, options.most(2000), progress)
    settings: Any = cost, options.multiplier, options.tolerance or 1e-2, options.most(1000), progress
    if options.reward == "linear":
        return margins.lagrangian(contest, linear, linear, *settings)
    start = (
        margins.lagrangian(contest, linear, linear, *settings).weights * linear.scale
        if len(linear.free)
        else linear.start
    )
    return margins.lagrangian(contest, _richer(job, linear, start), linear, *settings)


def train(job: Job, demos: Demonstrations, start: Array | None = None) -> Trained:
    if not demos.weights @ demos.decisions:
        raise InputError("The demonstrations hold no decision: every episode or trip is a single place.")
    if not job.options.likelihood:
        return Trained(_by_margin(job, demos))
    trained = _by_likelihood(job, demos, start)
    assert trained.problem is not None
    return trained._replace(estimate=with_counts(job, trained.estimate, trained.problem))


def with_counts(job: Job, estimate: Estimate, problem: LinearProblem) -> Estimate:
    """The gradient is the expert's feature totals less the model's."""
    likelihood, values = problem.likelihood, job.features.values
    tally = likelihood.tally()
    visits = np.bincount(tally.move, tally.times, job.world.moves)
    counts = np.array([values @ visits, values @ (visits - likelihood.gradient())])
    return replace(estimate, counts=counts / likelihood.weights.sum())
