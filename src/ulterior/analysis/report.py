"""One self-contained HTML page about a fit."""

import base64
import io
import warnings
from importlib.metadata import version

import jinja2

from ..data.files import FilePath, check_writable, write_text
from ..results.fit import Fit
from ..results.rendering import html_table
from ..results.summary import Summary
from .sections import Picture, sections


def _png(picture: Picture) -> str:
    """In base 64."""
    if picture.wide:
        picture.figure.set_size_inches(8.4, 6)
    png = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # The tables show any script that the font lacks.
        picture.figure.savefig(png, format="png", dpi=150, pil_kwargs={"compress_level": 3})
    return base64.b64encode(png.getvalue()).decode()


def write_page(fit: Fit, summary: Summary, path: FilePath) -> None:
    check_writable(path)
    loader = jinja2.PackageLoader("ulterior.analysis", "")
    templates = jinja2.Environment(loader=loader, autoescape=True, trim_blocks=True, undefined=jinja2.StrictUndefined)
    templates.filters.update(html_table=html_table, png=_png)
    page = templates.get_template("report.html").render(
        summary=summary, sections=sections(fit), version=version("ulterior")
    )
    write_text(page, path)


def report(model: Fit, path: FilePath) -> None:
    """Write a page that works offline: the verdict, a referee's checks, the reward, and the fit to the data.

    Args:
        model: Any fit.
        path: The HTML file.

    Examples:
        >>> ulterior.report(model, "report.html")
    """
    write_page(model, model.summary(), path)
