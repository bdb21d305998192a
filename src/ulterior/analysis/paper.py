"""Models side by side, as a paper prints them."""

from collections.abc import Mapping, Sequence

import polars as pl

from ..data.files import FilePath
from ..results.fit import Fit
from ..results.rendering import decimals
from . import hypotheses
from .comparison import by_name


def _estimate(value: float, error: float | None, is_fixed: bool) -> tuple[str, str]:
    """Both to two digits of the error."""
    if not error:
        return f"{value:.4g}", "fixed" if is_fixed else ""
    places = max(decimals(error, 2), 0)
    return f"{value:.{places}f}", f"{error:.{places}f}"


def _facts(fit: Fit) -> dict[str, str | None]:
    record, total = fit.record, fit.log_likelihood
    aic, bic = hypotheses.criteria(fit)
    facts = {
        "people": None if record.design.person is None else f"{record.units:.0f}",
        "episodes": f"{record.episodes:.0f}",
        "decisions": f"{record.decisions:.0f}",
        "log-likelihood": None if total is None else f"{total:.2f}",
        "AIC": None if aic is None else f"{aic:.2f}",
        "BIC": None if bic is None else f"{bic:.2f}",
        "errors": fit.uncertainty().kind if fit.estimate.uncertainty.covariances else None,
    }
    return facts | {"converged": None if fit.trustworthy else "NO"}


def table(models: Sequence[Fit | FilePath] | Mapping[str, Fit | FilePath]) -> pl.DataFrame:
    """Set models side by side: each estimate with its error, then the counts and the likelihood.

    Args:
        models: Fits or model files, as a list or by name.

    Returns:
        A table of text with two columns for each model, for `export` to write as Markdown, LaTeX or CSV.

    Examples:
        >>> ulterior.table({"full": model, "smaller": ulterior.fit(demos, world, use="f0,f1")}).row(2)
        ('f2', '0...', '0.0...', '', '')
    """
    fits = by_name(models)
    estimates: list[dict[str, tuple[str, str]]] = []
    for fit in fits.values():
        rows = zip(fit.coefficients()[:, :3].rows(), fit.model.named.is_fixed, strict=True)
        estimates.append({name: _estimate(value, error, is_fixed) for (name, value, error), is_fixed in rows})
    facts = [{name: (fact or "", "") for name, fact in _facts(fit).items()} for fit in fits.values()]
    cells = []
    for block in (estimates, facts):
        names = dict.fromkeys(name for column in block for name in column)
        cells += [[name, *(cell for column in block for cell in column.get(name, ("", "")))] for name in names]
    headings = ["term" if "term" not in fits else "(term)", *(name + end for name in fits for end in ("", " s.e."))]
    return pl.DataFrame([row for row in cells if any(row[1:])], headings, orient="row")
