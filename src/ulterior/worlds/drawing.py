"""What all maps share."""

from typing import TYPE_CHECKING

import numpy as np

from ..kernels.jit import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable

BLUE, ORANGE, GREY = "#1f5fa8", "#d9701a", "#8a94a0"


def aspect(ys: Array, is_geographic: bool) -> float:
    """A degree of longitude is shorter than one of latitude, away from the equator."""
    return float(1 / np.cos(np.radians(np.nanmean(ys)))) if is_geographic else 1.0


def colour_bar(ax: "Axes", marks: "ScalarMappable", label: str) -> None:
    """It has pointed ends if some values lie beyond its colours."""
    values, (low, high) = np.asarray(marks.get_array()), marks.get_clim()
    ends = "both" if ((values < low) | (values > high)).any() else "neither"
    bar = ax.figure.colorbar(marks, ax=ax, label=label, shrink=0.75, extend=ends)
    bar.ax.spines["outline"].set_visible(False)
