"""One self-contained HTML page about a fit."""

import base64
import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import NamedTuple

import jinja2
import numpy as np
import polars as pl
from matplotlib.figure import Figure

from ..data.files import FilePath, check_writable, write_text
from ..errors import FitError, InputError
from ..models.random import Random
from ..results.fit import Fit
from ..results.rendering import html_table, rounded
from ..results.summary import Summary
from . import charts, evidence, maps
from .checks import checks


class _Picture(NamedTuple):
    figure: Figure
    caption: str
    wide: bool = False

    def encoded(self) -> str:
        if self.wide:
            self.figure.set_size_inches(8.4, 6)
        png = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # The tables show any script that the font lacks.
            self.figure.savefig(png, format="png", dpi=150, pil_kwargs={"compress_level": 3})
        return base64.b64encode(png.getvalue()).decode()


class _Section(NamedTuple):
    title: str
    lead: str
    tables: Sequence[pl.DataFrame] = ()
    pictures: Sequence[_Picture] = ()


def _weights(fit: Fit) -> _Section:
    lead = "The reward for one unit of each feature; a negative weight is a cost."
    if fit.estimate.uncertainty.covariances:
        lead += f" Low and high bound a 95% interval ({fit.uncertainty().kind} errors)."
    if not fit.model.reward.is_named:
        lead += f" These are only the linear part of a {fit.model.reward.kind} reward."
    if fit.record.totals is None:  # Its features then have no scale to show them on.
        return _Section("What matters", lead, [rounded(fit.weight_table())])
    chart = _Picture(charts.weights(fit), "Weights on a common scale, to show which features matter most.")
    return _Section("What matters", lead, [rounded(fit.weight_table())], [chart])


def _of_kind(fit: Fit) -> Iterator[_Section]:
    if fit.weights:
        yield _weights(fit)
    if highlight := fit.behaviour.highlight():
        caption, table = highlight
        yield _Section("What is preferred", f"{caption}.", [table])
    if fit.model.reward.opaque:
        ranked = fit.importance()
        curves = [
            _Picture(charts.partial_dependence(fit, name), f"The mean reward as {name} varies.")
            for name in ranked["feature"][:4]
        ]
        yield _Section(
            "What the network learned", "Importance is the spread in reward that a feature causes.", [ranked], curves
        )
    cells = None
    with suppress(InputError):  # Not every fit predicts counts.
        cells = evidence.cells(fit)
    if cells is not None:
        pictures = [
            _Picture(
                charts.observed_against_predicted(fit, cells=cells), "Each point is a link, or a state and action."
            ),
            _Picture(charts.calibration(fit, cells=cells), "Calibration: predictions of like size, grouped."),
        ]
        lead = "Points on the line are predicted exactly. These are the episodes that the model was fitted to."
        yield _Section("Observed against predicted", lead, pictures=pictures)
    elif fit.weights and fit.record.totals is not None:
        chart = _Picture(charts.feature_counts(fit), "Feature totals on a common scale.")
        yield _Section(
            "Observed against predicted",
            "What the expert collected, and what the learner does.",
            [fit.feature_counts],
            [chart],
        )
    if fit.world.has_map:
        shown = [_Picture(maps.reward_map(fit), "Lighter places are preferred.", wide=True)]
        with suppress(InputError, FitError):  # Not every world has it.
            shown.append(_Picture(maps.occupancy_map(fit), "Predicted use, in the long run.", wide=True))
        with suppress(InputError):
            if len(loops := fit.loops()):
                shown.append(
                    _Picture(maps.network_map(fit.world, loops), "The short loops that were damped.", wide=True)
                )
        yield _Section("The reward on the map", "Where it pays to be, by the fitted reward.", pictures=shown)


def _sections(fit: Fit) -> Iterator[_Section]:
    if len(answers := checks(fit)):
        yield _Section("Checks", "What to ask of a fit before believing it.", [answers])
    unit = fit.model.population.unit
    if fit.is_mixture or fit.candidates is not None:
        shares = pl.DataFrame({unit: np.arange(1, len(fit.kinds) + 1), "share": fit.shares})
        tables = [shares] if fit.candidates is None else [shares, fit.candidates]
        if fit.record.intentions is None:
            yield _Section(
                "Kinds of demonstrator", "Their shares of the people, and the numbers that were tried.", tables
            )
        else:
            chart = _Picture(charts.intentions(fit), "Each row is an episode. Pale decisions are unsure.", wide=True)
            yield _Section(
                "Intentions", "Their shares of the decisions, and the numbers that were tried.", tables, [chart]
            )
    if isinstance(fit.model.population, Random):
        tables = [
            fit.distribution(name).insert_column(0, pl.lit(name).alias("weight"))
            for name in fit.model.population.weights
        ]
        yield _Section("How people differ", "Quantiles of each random weight, with 95% intervals.", [pl.concat(tables)])
    for number, kind in enumerate(fit.kinds if fit.is_mixture else [fit], 1):
        for section in _of_kind(kind):
            yield (
                section._replace(title=f"{unit.capitalize()} {number}: {section.title}") if fit.is_mixture else section
            )
    if fit.parameters:
        yield _Section(
            "Other parameters", "They were estimated together with the weights.", [rounded(fit.parameter_table())]
        )
    rounds = fit.estimate.diagnostics.rounds
    if rounds is not None and len(rounds):
        chart = _Picture(charts.rounds(fit), "Progress of the fit.")
        yield _Section("How the fit got there", "The method's own measure of its progress.", pictures=[chart])
    if fit.record.least_likely is not None:
        lead = "By log-likelihood for each decision. Look for recording errors, or a motive that the features miss."
        yield _Section("The least likely episodes", lead, [fit.record.least_likely])


def write_page(fit: Fit, summary: Summary, path: FilePath) -> None:
    check_writable(path)
    loader = jinja2.PackageLoader("ulterior.analysis", "")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    templates.filters["html_table"] = lambda frame: html_table(frame.with_columns(pl.col(pl.Float64).round_sig_figs(4)))
    page = templates.get_template("report.html").render(
        summary=summary, sections=_sections(fit), version=version("ulterior")
    )
    write_text(page, path)


def report(model: Fit, path: FilePath) -> None:
    """Write a page that works offline: the verdict, the weights, the fit to the data, and a map.

    Args:
        model: Any fit.
        path: The HTML file.

    Examples:
        >>> ulterior.report(model, "report.html")
    """
    write_page(model, model.summary(), path)
