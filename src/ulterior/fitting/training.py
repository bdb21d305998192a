"""Running the method that the options ask for, on one set of demonstrations."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..data.tables import Reader
from ..errors import InputError, listing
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
        # Where actions are the moves seen, a state seen less has fewer, which is no reason to value it less.
        size, by_moves = len(place_labels(job.world)), getattr(job.world, "estimated", None) == "moves"
        centre = -np.log(np.maximum(np.bincount(job.world.place_of, minlength=size), 1)) if by_moves else 0.0
        return Free(linear, start, job.world.place_of, size, centre)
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
        scores = problem.objective.scores() if options.bootstrap else None
        return Trained(problem.estimate(optimum), problem, optimum, scores)
    problem.objective.value(optimum.parameters)
    spread = np.diag(np.linalg.pinv(optimum.information + np.diag(problem.penalty)))[: len(linear.free)]
    loose = listing(job.features.selection.names[k] for k in linear.free[np.abs(spread) > 4])
    notes = [f"The data hardly determine the weights of {loose}, which may stand for 'never' or for nothing."] * bool(
        loose
    )
    family, likelihood = _richer(job, linear, optimum.parameters[: len(linear.free)]), problem.likelihood
    settings = seed, options.most(10_000), options.progress
    if isinstance(family, Free):
        curvature = np.diag(optimum.information)[: len(linear.free)]
        estimate = descent.fit_effects(demos, likelihood, family, curvature, options.penalty, *settings)
    else:
        estimate = descent.fit_neural(demos, likelihood, family, options.learning_rate, *settings)
    return Trained(estimate.noting(*notes), problem)


def _by_margin(job: Job, demos: Demonstrations) -> Estimate:
    options, linear, progress = job.options, linear_part(job), job.options.progress
    if not len(linear.free) and options.reward == "linear":
        raise InputError("There is no feature to weigh: each category in use has a single level.")
    if demos.uniform_log_likelihood() == 0:
        raise InputError("The demonstrations never had more than one option, so there is no choice to explain.")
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
        estimate = _by_margin(job, demos)
        if estimate.term is None and np.abs(estimate.weights * job.features.scale).max() < 1e-7:
            estimate = estimate.noting(
                "The best weights are 0, which explain nothing: the demonstrations are too far from optimal for "
                "any margin. Use --method causal, which allows for noise."
            )
        return Trained(estimate)
    trained = _by_likelihood(job, demos, start)
    estimate, total = trained.estimate, trained.estimate.log_likelihood or 0.0
    if estimate.term is not None and abs(total) < -1e-3 * demos.uniform_log_likelihood():
        estimate = estimate.noting("The choices are predicted perfectly, so the data do not bound the reward's size.")
    return trained._replace(estimate=estimate)


def with_counts(job: Job, estimate: Estimate, problem: LinearProblem) -> Estimate:
    """The gradient is the expert's feature totals less the model's."""
    likelihood, values = problem.likelihood, job.features.values
    tally = likelihood.tally()
    visits = tally.by_move(job.world.moves)
    counts = np.array([values @ visits, values @ (visits - likelihood.gradient())])
    return replace(estimate, counts=counts / likelihood.weights.sum())
