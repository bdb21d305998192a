"""What every picture is drawn on, and how it is saved."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..data.files import FilePath, replacing
from ..errors import InputError

STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # A label with dollar signs is still only text.
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
}


@contextmanager
def drawing(ax: Axes | None, height: float = 4.0) -> Iterator[Axes]:
    with matplotlib.rc_context(STYLE):
        ax = Figure(figsize=(5.4, height), layout="constrained").subplots() if ax is None else ax
        yield ax
        # Ticks are made lazily, and must be made in this style.
        ax.get_xticklabels()
        ax.get_yticklabels()


def figure_of(ax: Axes) -> Figure:
    return ax.figure.figure  # A subfigure's is the whole figure, and so is the whole figure's own.


def save(figure: Figure, path: FilePath) -> None:
    """Write a figure to a file.

    Args:
        figure: Any of Matplotlib's.
        path: Its ending says how: .png, .svg or .pdf.

    Examples:
        >>> ulterior.figures.save(ulterior.figures.weights(model), "weights.svg")
    """
    kind = Path(path).suffix.lower()[1:]
    if kind not in ("png", "svg", "pdf"):
        raise InputError(f"{path}: a picture's name must end in .png, .svg or .pdf.")
    with replacing(path) as file:
        figure.savefig(file, format=kind, dpi=160)
