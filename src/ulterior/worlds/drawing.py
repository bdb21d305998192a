"""What all maps share."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.cm import ScalarMappable

BLUE, ORANGE, GREY = "#1f5fa8", "#d9701a", "#8a94a0"


def colour_bar(ax: "Axes", marks: "ScalarMappable", label: str) -> None:
    bar = ax.figure.colorbar(marks, ax=ax, label=label, shrink=0.75)
    bar.ax.spines["outline"].set_visible(False)
