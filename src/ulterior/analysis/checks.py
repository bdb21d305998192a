"""What a referee would ask of a fit, each question with its answer."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from ..errors import listing
from ..results.describe import held_out
from ..results.fit import Fit
from ..worlds.measures import Cells
from . import evidence

_Answers = Iterator[tuple[str, str]]

_WIDER = 1.5  # the ratio of robust errors to the model's own at which episodes plainly differ more than it says
_DETERMINED = "Do the data determine the parameters?"
_OF_AN_AGENT = {
    "distance": "Does the agent spend its time in the same places?",
    "duration": "Do its episodes last as long?",
    "endings": "Do they end alike?",
    "imprecision": "Is it as precise?",
    "action_error": "Does it take the held-out actions?",
}


def _determined(fit: Fit) -> _Answers:
    table = fit.coefficients().filter(~fit.model.named.is_fixed)
    errorless = table.filter(pl.col("error").is_null())["name"]
    unsigned = table.filter(pl.col("low") <= 0, pl.col("high") >= 0)["name"]
    if len(errorless):
        answer = f"Not all, it seems: there is no error for {listing(errorless)}."
    elif len(unsigned):
        answer = f"The 95% interval includes 0 for {listing(unsigned)}."
    else:
        answer = "Every 95% interval leaves out 0."
    yield _DETERMINED, answer
    if not len(errorless):
        yield from _told_apart(fit)


def _told_apart(fit: Fit) -> _Answers:
    covariance = fit.uncertainty().covariance
    known = np.flatnonzero(np.diag(covariance) > 0)
    errors = np.sqrt(np.diag(covariance)[known])
    correlations = np.triu(covariance[np.ix_(known, known)] / np.outer(errors, errors), 1)
    if not np.nan_to_num(correlations).any():
        return
    pair = np.unravel_index(np.nanargmax(np.abs(correlations)), correlations.shape)
    first, second = (fit.model.named.names[known[i]] for i in pair)
    yield (
        "Can they be told apart?",
        f"The estimates of {first!r} and {second!r} are the most correlated, at {correlations[pair]:.2f}.",
    )


def _dispersed(fit: Fit) -> _Answers:
    ratios = fit.error_vector("robust") / fit.error_vector("hessian")
    if fit.standard != "hessian" or not np.isfinite(ratios).any():
        return
    ratio = np.nanmax(ratios)
    answer = f"About so: robust errors are at most {ratio:.2f} times its own."
    if ratio > _WIDER:
        allow = "do not allow" if fit.uncertainty().kind == "hessian" else "allow"
        answer = f"No: robust errors are up to {ratio:.2f} times its own. The intervals {allow} for that."
    yield "Do the data vary as the model says?", answer


def _explained(fit: Fit, cells: Cells | None) -> _Answers:
    record = fit.record
    total, uniform = record.log_likelihood, record.baseline
    if total is not None and uniform:
        yield "How much does it explain?", f"McFadden's ρ² is {1 - total / uniform:.3f}, where 0 is random choice."
    if record.comparisons and uniform and record.by_episode is not None:  # So there are only comparisons, and no tie.
        right = np.mean(record.by_episode > np.log(0.5))
        yield "Are the comparisons predicted?", f"The better episode earns more in {right:.1%} of them."
    if cells is not None:
        share, by_chance = evidence.misplaced(cells)
        yield (
            "Are the counts predicted?",
            f"{share:.1%} of the {cells.counted} are misplaced. By chance, expect {by_chance:.1%} or less.",
        )


def _certified(fit: Fit) -> _Answers:
    """Of a margin method."""
    lower, upper = (fit.certificate.get(end) for end in ("lower_bound", "upper_bound"))
    if lower is not None and upper is not None:
        yield "How near is the optimum?", f"It is proved to lie between {lower:.6g} and {upper:.6g}."
    if fit.weights and fit.record.totals is not None:
        differences = np.ptp(fit.record.totals, axis=0) / fit.features.scale
        name, expert, learner = fit.feature_counts.row(int(differences.argmax()))
        yield (
            "Does the learner collect what the expert did?",
            f"They differ most in {name!r}: {learner:.4g} an episode, against the expert's {expert:.4g}.",
        )


def _imitated(fit: Fit) -> _Answers:
    """Of a simulator's agent."""
    for name, share in fit.estimate.diagnostics.measures.items():
        if name in _OF_AN_AGENT and share is not None:
            yield _OF_AN_AGENT[name], f"It is at {share:.2f}, where the demonstrations are 0 and random behaviour is 1."


def _validated(fit: Fit) -> _Answers:
    folds, rounds = fit.estimate.diagnostics.folds, fit.rounds
    if folds is not None:
        answer = f"Held out over {len(folds)} folds, it has {held_out(folds)}."
    elif rounds is not None and "held_out" in rounds:
        answer = "Held-out episodes tuned the fit, and so cannot also test it. Score others."
    else:
        answer = "That was not tried here. Fit with folds, or score held-out episodes."
    yield "Does it predict other episodes?", answer


def checks(fit: Fit, cells: Cells | None) -> pl.DataFrame:
    rows: list[tuple[str, str]] = []
    if fit.estimate.uncertainty.covariances:
        rows += [*_determined(fit), *_dispersed(fit)]
    elif not fit.model.reward.is_named:
        rows.append((_DETERMINED, f"Not one by one: judge a {fit.model.reward.kind} reward by the behaviour it gives."))
    rows += _explained(fit, cells)
    if fit.certificate:
        rows += _certified(fit)
    rows += list(_imitated(fit)) or _validated(fit)
    return pl.DataFrame(rows, {"question": pl.String, "answer": pl.String}, orient="row")
