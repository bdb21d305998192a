"""What a referee would ask of a fit, each question with its answer."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import polars as pl

from ..errors import InputError
from ..results.fit import Fit
from . import evidence

_WIDER = 1.5  # the ratio of robust errors to the model's own at which episodes plainly differ more than it says


def _determined(fit: Fit) -> Iterator[tuple[str, str]]:
    named, errors = fit.model.named, fit.error_vector(fit.standard)
    free = np.count_nonzero(~named.is_fixed)
    if fit.estimate.uncertainty.covariances:
        known = np.count_nonzero(~np.isnan(errors) & ~named.is_fixed)
        yield "Do the data determine the parameters?", f"{known} of {free} have errors."
    if "robust" in fit.estimate.uncertainty.covariances and fit.standard == "hessian" and np.isfinite(errors).any():
        ratio = np.nanmax(fit.error_vector("robust") / errors)
        meaning = "No: some differences between them are left out." if ratio > _WIDER else "About so."
        yield "Do episodes vary as the model says?", f"{meaning} Robust errors are up to {ratio:.2f} times its own."


def _explained(fit: Fit) -> Iterator[tuple[str, str]]:
    total, uniform, folds = fit.log_likelihood, fit.record.uniform_log_likelihood, fit.estimate.diagnostics.folds
    if total is not None and uniform:
        yield "How much does it explain?", f"McFadden's ρ² is {1 - total / uniform:.3f}, where 0 is random choice."
    with suppress(InputError):  # Not every fit predicts counts.
        cells = evidence.cells(fit)
        misplaced = np.abs(cells.observed - cells.predicted).sum() / (cells.observed + cells.predicted).sum()
        yield "Are the counts predicted?", f"{misplaced:.1%} of the {cells.counted} are misplaced, by chance or not."
    if total is None:
        return
    answer = "That was not tried here. Fit with folds, or score held-out episodes."
    if folds is not None and "log_likelihood" in folds:
        held = float(folds["log_likelihood"].sum())
        answer = f"The log-likelihood is {held:,.1f} held out over {len(folds)} folds, and {total:,.1f} as fitted."
    yield "Does it predict other episodes?", answer


def checks(fit: Fit) -> pl.DataFrame:
    rows = [*_determined(fit), *_explained(fit)]
    return pl.DataFrame(rows, {"question": pl.String, "answer": pl.String}, orient="row")
