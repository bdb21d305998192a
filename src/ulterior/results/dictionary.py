"""A result as plain data."""

from typing import Any

import numpy as np

from ..data.plain import plain
from .behaving import Behaving


def _estimates(fit: Behaving) -> dict[str, object]:
    names = fit.model.named.names
    every, tests = np.ones(len(names), bool), fit.coefficients()
    errors = {"std_errors": fit.standard, "robust_std_errors": "robust", "outer_product_std_errors": "outer_product"}
    if "bootstrap" in fit.estimate.uncertainty.covariances:
        errors["bootstrap_std_errors"] = "bootstrap"
    return {
        "weights": fit.weights,
        "parameters": fit.parameters,
        **{key: fit.by_name(fit.error_vector(kind), every) for key, kind in errors.items()},
        "z": fit.by_name(tests["z"].to_numpy(), every),
        "p_values": fit.by_name(tests["p"].to_numpy(), every),
        "intervals": {
            name: None if np.isnan(ends).any() else ends for name, ends in zip(names, fit.bounds().T, strict=True)
        },
    }


def to_dict(fit: Behaving) -> dict[str, Any]:
    record, diagnostics = fit.record, fit.estimate.diagnostics
    result = {
        "method": fit.method,
        "reward": fit.model.reward.kind,
        **_estimates(fit),
        "log_likelihood": fit.log_likelihood,
        "uniform_log_likelihood": record.uniform_log_likelihood,
        "converged": fit.converged,
        "reason": diagnostics.why,
        "iterations": diagnostics.iterations,
        "episodes": record.episodes,
        "decisions": record.decisions,
        "people": None if record.design.person is None else record.units,
        "warnings": fit.warnings,
        **fit.kinds[0].behaviour.details(record.gaps),
        **diagnostics.measures,
    }
    if record.totals is not None:
        result["feature_counts"] = {
            name: {"expert": expert, "model": model} for name, expert, model in fit.feature_counts.rows()
        }
    if fit.is_mixture:
        result["kinds"] = [
            {"share": share, **_estimates(kind)} for share, kind in zip(fit.shares, fit.kinds, strict=True)
        ]
    optional = {
        "certificate": fit.certificate or None,
        "penalty": fit.model.prior.penalty or None,
        "comparisons": record.comparisons or None,
        "folds": diagnostics.folds,
        "candidates": diagnostics.candidates,
    }
    return plain(result | {name: value for name, value in optional.items() if value is not None})
