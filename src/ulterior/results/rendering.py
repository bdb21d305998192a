"""Small tables, rounded and rendered for a terminal, a page or a paper."""

import html
import math
import re
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import polars as pl

from ..data.files import FilePath, write_table, write_text
from ..errors import InputError, number_of

if TYPE_CHECKING:
    from rich.console import RenderableType

_MOST_ROWS = 40


def cell(value: object) -> str:
    """A value as text, with no character that a terminal would obey."""
    if value is None or value != value:
        return "–"
    if isinstance(value, float):
        return f"{value:,.2f}" if 1e5 <= abs(value) < 1e12 else f"{value:.7g}"
    return re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", f"{value:,}" if type(value) is int else str(value))


def decimals(size: float, digits: int) -> int:
    """The places after the point that show so many digits of a number."""
    return digits - 1 - math.floor(math.log10(size)) if 0 < size < math.inf else digits


def rounded(frame: pl.DataFrame) -> pl.DataFrame:
    """Each row to three digits of its smallest error or, if it has none, to five of its first number."""
    numbers = [column.name for column in frame if column.dtype.is_float()]
    errors = [name for name in numbers if name in ("std_error", "robust", "bootstrap")]
    rows = []
    for row in frame.rows(named=True):
        error = min((row[name] for name in errors if row[name]), default=0)
        places = decimals(error, 3) if error else decimals(abs(row[numbers[0]] or 0), 5)
        rows.append(row | {name: row[name] and round(row[name], places) for name in numbers})
    return pl.DataFrame(rows, frame.schema)


def rounded_by_column(frame: pl.DataFrame) -> pl.DataFrame:
    """Each column to four digits of its largest number, or to whole numbers."""
    return frame.with_columns(
        column.round(max(decimals(np.abs(column.fill_nan(0).fill_null(0).to_numpy()).max(initial=0), 4), 0))
        for column in frame
        if column.dtype.is_float()
    )


def _cells(frame: pl.DataFrame) -> list[list[str]]:
    return [[cell(str(value) if type(value) is int else value) for value in row] for row in frame.rows()]


def _sides(frame: pl.DataFrame) -> list[Literal["left", "right"]]:
    return ["right" if i and dtype.is_numeric() else "left" for i, dtype in enumerate(frame.dtypes)]


def _heading(name: str) -> str:
    return cell(name).replace("_", " ")


def _rest(frame: pl.DataFrame) -> str:
    return f"and {number_of(len(frame) - _MOST_ROWS, 'more row')}" if len(frame) > _MOST_ROWS else ""


def rich_table(frame: pl.DataFrame) -> "RenderableType":
    from rich import box
    from rich.console import Group
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
    for name, side in zip(frame.columns, _sides(frame), strict=True):
        table.add_column(Text(_heading(name)), justify=side, overflow="fold")
    for row in _cells(frame.head(_MOST_ROWS)):
        table.add_row(*map(Text, row))
    return Group(table, _rest(frame)) if _rest(frame) else table


def html_table(frame: pl.DataFrame) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        pairs = zip(_sides(frame), cells, strict=True)
        content = "".join(f'<{tag} style="text-align:{side}">{html.escape(text)}</{tag}>' for side, text in pairs)
        return f"<tr>{content}</tr>"

    body = "".join(row("td", cells) for cells in _cells(frame.head(_MOST_ROWS)))
    more = _rest(frame) and f"<p>{_rest(frame)}</p>"
    return f"<table><thead>{row('th', map(_heading, frame.columns))}</thead><tbody>{body}</tbody></table>{more}"


def markdown_table(frame: pl.DataFrame) -> str:
    rows = [
        [re.sub(r"([\\`*_\[\]<>|&~$])", r"\\\1", text) for text in row]
        for row in [list(map(_heading, frame.columns)), *_cells(frame)]
    ]
    rows.insert(1, ["---:" if side == "right" else "---" for side in _sides(frame)])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


_LATEX = str.maketrans(
    {mark: "\\" + mark for mark in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "–": "--"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
)


def latex_table(frame: pl.DataFrame) -> str:
    head, *body = (
        " & ".join(text.translate(_LATEX) for text in row) + r" \\"
        for row in [map(_heading, frame.columns), *_cells(frame)]
    )
    sides = "".join(side[0] for side in _sides(frame))
    return "\n".join(
        [rf"\begin{{tabular}}{{{sides}}}", r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", ""]
    )


def export(table: pl.DataFrame, path: FilePath) -> None:
    """Write a table to a file.

    Args:
        table: Such as `fit.intervals()`, `comparison.models` or `answer.table`.
        path: Its ending says how: Markdown (.md), LaTeX (.tex), Parquet (.parquet) or, under any other, CSV.

    Examples:
        >>> ulterior.export(model.intervals(), "weights.tex")
    """
    if not isinstance(table, pl.DataFrame):
        raise InputError("Export takes a table, such as fit.intervals(), comparison.models or answer.table.")
    render = {".md": markdown_table, ".tex": latex_table}.get(Path(path).suffix.lower())
    if render is None:
        write_table(table, path)
    else:
        write_text(render(table), path)
