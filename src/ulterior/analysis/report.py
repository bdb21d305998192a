"""One self-contained HTML page about a fit."""

import base64
import io
import warnings
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from typing import Any

import numpy as np
import polars as pl

from .. import __version__, figures
from ..data.files import FilePath, check_writable, write_text
from ..network.network import Network
from ..results.describe import has_places, weights_table
from ..results.fit import Fit
from ..results.mixture import Mixture
from ..results.summary import html_table
from . import evidence


def _picture(figure: Any, caption: str, wide: bool = False) -> str:
    if wide:
        figure.set_size_inches(8.4, 6)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The tables show any script that the font lacks.
        figure.savefig(png := io.BytesIO(), format="png", dpi=150, pil_kwargs={"compress_level": 3})
    image = f'<img alt="{escape(caption)}" src="data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}">'
    return f"<figure{' class=wide' * wide}>{image}<figcaption>{escape(caption)}</figcaption></figure>"


def _section(title: str, lead: str, *parts: str) -> str:
    return (
        f"<section><h2>{escape(title)}</h2><p class=lead>{escape(lead)}</p><div "
        f"class=parts>{''.join(parts)}</div></section>"
    )


def _table(frame: pl.DataFrame) -> str:
    return f"<div class=table>{html_table(frame.with_columns(pl.col(pl.Float64).round_sig_figs(4)))}</div>"


def _sections(fit: Fit, prefix: str = "") -> Iterator[str]:
    if fit.weights:
        lead = "The reward for one unit of each feature; a negative weight is a cost."
        if fit.estimate.covariances:
            lead += f" Low and high bound a 95% interval ({fit.uncertainty().kind} errors)."
        if fit.kind != "linear":
            lead += f" These are only the linear part of a {fit.kind} reward."
        chart = _picture(figures.weights(fit), "Weights on a common scale, to show which features matter most.")
        yield _section(prefix + "What matters", lead, _table(weights_table(fit)), chart)
    if has_places(fit):
        yield _section("Which places are preferred", "Best first. Trust those with many visits.", _table(fit.places()))
    if fit.kind == "neural":
        ranked = fit.importance()
        charts = (
            _picture(figures.partial_dependence(fit, name), f"The mean reward as {name} varies.")
            for name in ranked["feature"][:4]
        )
        yield _section(
            "What the network learned",
            "Importance is the spread in reward that a feature causes.",
            _table(ranked),
            *charts,
        )
    if fit.record.tally is not None:
        cells = evidence.cells(fit)
        yield _section(
            prefix + "Observed against predicted",
            "Points on the line are predicted exactly. These are the episodes that the model was fitted to.",
            _picture(
                figures.observed_against_predicted(fit, cells=cells), "Each point is a link, or a state and action."
            ),
            _picture(figures.calibration(fit, cells=cells), "Calibration: predictions of like size, grouped."),
        )
    elif fit.weights:
        chart = _picture(figures.feature_counts(fit), "Feature totals on a common scale.")
        yield _section(
            "Observed against predicted",
            "What the expert collected, and what the learner does.",
            _table(fit.feature_counts),
            chart,
        )
    if (fit.world.coordinates if isinstance(fit.world, Network) else fit.world.places) is not None:
        chart = _picture(figures.reward_map(fit), "Lighter places are preferred.", wide=True)
        yield _section(prefix + "The reward on the map", "Where it pays to be, by the fitted reward.", chart)
    if fit.rounds is not None and len(fit.rounds) > 1:
        yield _section(
            "How the fit got there",
            "The method's own measure of its progress.",
            _picture(figures.rounds(fit), "Progress of the fit."),
        )


def report(model: Any, path: FilePath) -> None:
    """Write a page that works offline: the verdict, the weights, the fit to the data, and a map."""
    check_writable(path)
    summary = model.summary()
    if isinstance(model, Mixture):
        shares = pl.DataFrame({"kind": np.arange(1, len(model.kinds) + 1), "share": model.shares})
        sections = [
            _section(
                "Kinds of demonstrator", "The lowest BIC chose their number.", _table(shares), _table(model.candidates)
            )
        ]
        sections += [part for i, kind in enumerate(model.kinds) for part in _sections(kind, f"Kind {i + 1}: ")]
    elif isinstance(model, Fit):
        sections = list(_sections(model))
    else:
        lead = "How far the learner's behaviour lay from the held-out demonstrations; 1 is as far as random behaviour."
        sections = [
            _section(
                "Learning",
                lead,
                _picture(figures.rounds(model), "The best checkpoint was kept."),
                *(_table(table) for _, table in summary.tables),
            )
        ]
    if (worst := getattr(getattr(model, "record", None), "least_likely", None)) is not None:
        lead = (
            "By log-likelihood for each decision. "
            "Check these for recording errors, or for a motive that the features miss."
        )
        sections.append(_section("The least likely episodes", lead, _table(worst)))
    notes = "".join(f"<li>{escape(note)}</li>" for note in summary.warnings)
    facts = "".join(f"<div><dt>{escape(name)}</dt><dd>{escape(value)}</dd></div>" for name, value in summary.facts)
    write_text(
        f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{escape(summary.title)}</title><style>{files(__package__).joinpath("report.css").read_text()}</style></head>
<body><main><h1>{escape(summary.title)}</h1>
<p id="verdict" class="{"good" if summary.good else "bad"}">{escape(summary.verdict)}</p>
{f"<ul id=notes>{notes}</ul>" * bool(notes)}<dl>{facts}</dl>
{"".join(sections)}
<footer>Made with ulterior {__version__}.</footer></main></body></html>
""",
        path,
    )
