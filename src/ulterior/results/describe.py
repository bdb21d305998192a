"""A result in words."""

from collections.abc import Iterator

import polars as pl

from ..errors import number_of
from ..estimators.estimate import Diagnostics
from .behaving import Behaving
from .rendering import cell, rounded, rounded_by_column
from .summary import Summary

_METHODS = {
    "causal": "causal likelihood",
    "maxent": "maximum-entropy likelihood",
    "sampled": "sampled maximum entropy",
    "posterior": "sampling its posterior",
    "preferences": "the likelihood of comparisons",
}


def method_name(method: str) -> str:
    return _METHODS.get(method, f"the {method} method")


def kinds_name(fit: Behaving) -> str:
    tried_intentions = fit.candidates is not None and "intentions" in fit.candidates
    return "intentions" if fit.record.intentions is not None or tried_intentions else "kinds of demonstrator"


def candidates_caption(candidates: pl.DataFrame) -> str:
    best = "the lowest BIC" if "bic" in candidates else "the highest held-out log-likelihood"
    return f"Numbers of {candidates.columns[0]}; {best} is best"


def held_out(folds: pl.DataFrame) -> str:
    """The folds' total log-likelihood, or their mean agreement."""
    scores = folds[:, -1]
    score = scores.sum() if scores.name == "log_likelihood" else scores.to_numpy().mean()
    return f"{scores.name.replace('_', '-')} {score:,.4f}"


def _facts(fit: Behaving) -> Iterator[tuple[str, str | float | None]]:
    record, model, diagnostics = fit.record, fit.model, fit.estimate.diagnostics
    yield fit.world.name, fit.world.outline
    yield from fit.kinds[0].behaviour.facts()
    if record.comparisons:
        yield "comparisons", record.comparisons
    if record.episodes > record.comparisons:
        episodes, decisions = record.episodes - record.comparisons, record.decisions - record.comparisons
        people = "" if record.design.person is None else f"{number_of(round(record.units), 'person', 'people')}, "
        unit = "episode" if episodes == 1 else "episodes"
        yield "data", f"{people}{cell(episodes)} {unit}, {cell(decisions)} decisions"
    if record.log_likelihood is not None:
        uniform = record.baseline
        beside = "" if uniform is None else f" (uniform choice: {uniform:,.4f})"
        yield "log-likelihood", f"{record.log_likelihood:,.4f}{beside}"
    if diagnostics.folds is not None:
        yield f"{len(diagnostics.folds)}-fold held-out", held_out(diagnostics.folds)
    if record.gaps:
        yield "gaps", record.gaps
    if model.prior.penalty:
        yield (
            "other parameters",
            f"{model.reward_size - len(model.reward.names):,}, with penalty {model.prior.penalty:.3g}",
        )
    if model.fixed:
        yield "fixed", ", ".join(model.fixed)
    for name, value in diagnostics.certificate.items():
        yield name.replace("_", " "), value
    for name, value in diagnostics.measures.items():
        yield name.replace("_", " "), float(f"{value:.4g}") if isinstance(value, float) else value


def _tables(fit: Behaving) -> Iterator[tuple[str, pl.DataFrame]]:
    reward, uncertainty = fit.model.reward, fit.estimate.uncertainty
    intervals, unit = "", fit.model.population.unit
    if uncertainty.covariances:
        widened = "" if uncertainty.added is None else ", widened"
        intervals = f", with 95% intervals ({fit.uncertainty().kind}{widened})"
    if reward.opaque:
        yield "Importance in the whole reward", rounded_by_column(fit.importance())
    for number, (kind, share) in enumerate(zip(fit.kinds, fit.shares, strict=True), 1):
        whose = f"{unit.capitalize()} {number}, a share of {share:.4f}" if fit.is_mixture else ""
        if kind.weights:
            caption = "Weights of the linear part" if not reward.is_named else "Weights"
            caption = "Mean weights" if fit.has_random_weights else caption
            yield (whose or caption) + intervals, rounded(kind.weight_table())
        if highlight := kind.behaviour.highlight():
            caption, table = highlight
            yield f"{whose}. {caption}" if whose else caption, rounded_by_column(table)
    if fit.parameters:
        yield "Other parameters", rounded(fit.parameter_table())
    if fit.weights and fit.record.totals is not None:
        yield (
            f"Feature totals {'a preferred' if fit.record.comparisons == fit.record.episodes > 0 else 'an'} episode",
            rounded(fit.feature_counts),
        )
    if fit.candidates is not None:
        yield candidates_caption(fit.candidates), fit.candidates


def _state(diagnostics: Diagnostics) -> str:
    if diagnostics.is_undetermined:
        return "UNDETERMINED"
    if diagnostics.converged:
        return "Converged" if diagnostics.judged else "Not judged"
    return "Ended" if diagnostics.bounded else "NOT CONVERGED"


def describe(fit: Behaving) -> Summary:
    diagnostics = fit.estimate.diagnostics
    subject = f"{fit.model.reward.kind.capitalize()} reward{' with random weights' * fit.has_random_weights}"
    if fit.is_mixture:
        subject = f"{len(fit.kinds)} {kinds_name(fit)}"
    iterations = diagnostics.iterations
    effort = f" after {number_of(iterations, 'iteration')}" if iterations else ""
    return Summary(
        f"{subject}, fitted by {method_name(fit.method)}",
        f"{_state(diagnostics)}{effort}: {diagnostics.reason}.",
        fit.trustworthy,
        tuple((name, cell(value)) for name, value in _facts(fit)),
        tuple(_tables(fit)),
        fit.notes,
    )
