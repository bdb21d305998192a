"""A fit in words, and as plain data."""

from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from ..errors import InputError
from ..rewards.terms import Effects
from .record import plain
from .summary import Summary, cell

if TYPE_CHECKING:
    from .fit import Fit

_ERRORS = {"hessian": "std_error", "robust": "robust", "bootstrap": "bootstrap"}


def method_name(method: str) -> str:
    return {"causal": "causal likelihood", "maxent": "maximum-entropy likelihood"}.get(method, f"the {method} method")


def has_places(fit: "Fit") -> bool:
    """Whether the reward is mainly an effect for each state."""
    return getattr(fit.estimate.term, "per", None) == "place" and fit.record.starts.unit == "state"


def weights_table(fit: "Fit") -> pl.DataFrame:
    """The weights, with whichever errors and intervals the fit has."""
    table, kinds = fit.intervals(), [kind for kind in _ERRORS if kind in fit.estimate.covariances]
    errors = [pl.Series(_ERRORS[kind], list(fit.errors(kind).values()), pl.Float64) for kind in kinds]
    return pl.DataFrame([*table[:, :2], *errors, *(table[:, 2:] if kinds else [])])


def _facts(fit: "Fit") -> list[tuple[str, str]]:
    estimate, record = fit.estimate, fit.record
    facts = [
        (type(fit.world).__name__.lower(), repr(fit.world).partition("(")[2][:-1]),
        ("data", f"{record.episodes:,} episodes, {record.decisions:,} decisions"),
    ]
    if fit.log_likelihood is not None:
        facts.append(
            ("log-likelihood", f"{fit.log_likelihood:,.4f} (uniform choice: {record.uniform_log_likelihood:,.4f})")
        )
    if record.held_out is not None:
        name = record.held_out.columns[-1]
        value = (np.sum if name == "log_likelihood" else np.mean)(record.held_out[name].to_numpy())
        facts.append((f"{len(record.held_out)}-fold held-out", f"{name.replace('_', '-')} {value:,.4f}"))
    if record.own is not None and len(record.own):
        facts.append(
            (
                "gaps",
                f"{record.gaps:,}; an inner {record.starts.unit} goes unrecorded with probability {gap_share(fit):.4f}",
            )
        )
    if estimate.discount is not None:
        facts.append(("discount", "{:.5g} (95% interval {:.5g} to {:.5g})".format(*estimate.discount)))
    if isinstance(estimate.term, Effects):
        facts.append(("free effects", f"{len(estimate.term.values):,}, with penalty {estimate.term.penalty:.3g}"))
    if fit.fixed:
        facts.append(("fixed", ", ".join(fit.fixed)))
    return facts + [(name.replace("_", " "), cell(value)) for name, value in estimate.certificate.items()]


def gap_share(fit: "Fit") -> float:
    own = fit.record.own
    return float(1 / (1 + np.exp(-own[0]))) if own is not None and len(own) else 0.0


def describe(fit: "Fit") -> Summary:
    estimate, tables = fit.estimate, []
    state = "Converged" if fit.converged else "Ended" if fit.trustworthy else "NOT CONVERGED"
    if len(estimate.weights):
        caption = "Weights" if estimate.term is None else "Weights of the linear part"
        if estimate.covariances:
            caption += f", with 95% intervals ({fit.uncertainty().kind}{', widened' * (estimate.added is not None)})"
        tables += [(caption, weights_table(fit)), ("Feature totals an episode", fit.feature_counts)]
    if has_places(fit):
        tables.append(("Places, best first; trust those with many visits", fit.places()))
    if fit.kind == "neural":
        tables.insert(0, ("Importance in the whole reward", fit.importance()))
    return Summary(
        f"{fit.kind.capitalize()} reward, fitted by {method_name(fit.method)}",
        f"{state} after {estimate.iterations:,} iterations: {estimate.reason}.",
        fit.trustworthy,
        tuple(_facts(fit)),
        tuple(tables),
        fit.warnings[not fit.trustworthy :],
    )


def to_dict(fit: "Fit") -> dict[str, Any]:
    estimate, record, counts = fit.estimate, fit.record, fit.feature_counts
    result = {
        "method": fit.method,
        "reward": fit.kind,
        "weights": fit.weights,
        "std_errors": fit.std_errors,
        "robust_std_errors": fit.robust_std_errors,
        "outer_product_std_errors": fit.errors("outer_product"),
        "intervals": {name: None if low is None else [low, high] for name, _, low, high in fit.intervals().rows()},
        "log_likelihood": fit.log_likelihood,
        "uniform_log_likelihood": record.uniform_log_likelihood,
        "converged": fit.converged,
        "reason": estimate.reason,
        "iterations": estimate.iterations,
        "episodes": record.episodes,
        "decisions": record.decisions,
        "feature_counts": {name: {"expert": expert, "model": model} for name, expert, model in counts.rows()},
        "warnings": fit.warnings,
    }
    optional = {
        "certificate": fit.certificate or None,
        "bootstrap_std_errors": None if estimate.draws is None else fit.errors("bootstrap"),
        "discount": estimate.discount and dict(zip(("estimate", "low", "high"), estimate.discount, strict=True)),
        "penalty": getattr(estimate.term, "penalty", None),
        "folds": record.held_out,
    }
    if record.starts.unit != "state":
        optional |= {"gaps": record.gaps, "gap_probability": gap_share(fit)}
    return plain(result | {name: value for name, value in optional.items() if value is not None})


def outer_product_summary(fit: Any) -> Summary:
    if "outer_product" not in getattr(getattr(fit, "estimate", None), "covariances", ()):
        raise InputError(
            "--outer-product: only one linear reward, fitted by likelihood to enough data, has such errors."
        )
    table = fit.intervals()[:, :2].with_columns(
        std_error=pl.Series(list(fit.errors("outer_product").values()), dtype=pl.Float64)
    )
    return Summary("", tables=(("Outer-product standard errors", table),))
