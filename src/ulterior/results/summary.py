"""A result in words and small tables, rendered for a terminal, a notebook or a paper."""

import html
import io
import math
import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import polars as pl

from ..data.files import FilePath, write_table, write_text
from ..errors import InputError

if TYPE_CHECKING:
    from rich.console import RenderableType

MOST_ROWS = 40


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


def _cells(frame: pl.DataFrame) -> list[list[str]]:
    return [[cell(str(value) if type(value) is int else value) for value in row] for row in frame.rows()]


def _sides(frame: pl.DataFrame) -> list[Literal["left", "right"]]:
    return ["right" if i and dtype.is_numeric() else "left" for i, dtype in enumerate(frame.dtypes)]


def _heading(name: str) -> str:
    return cell(name).replace("_", " ")


def html_table(frame: pl.DataFrame) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        pairs = zip(_sides(frame), cells, strict=True)
        content = "".join(f'<{tag} style="text-align:{side}">{html.escape(text)}</{tag}>' for side, text in pairs)
        return f"<tr>{content}</tr>"

    body = "".join(row("td", cells) for cells in _cells(frame.head(MOST_ROWS)))
    more = f"<p>and {len(frame) - MOST_ROWS:,} more rows</p>" if len(frame) > MOST_ROWS else ""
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


class Summary(NamedTuple):
    title: str
    verdict: str = ""
    good: bool = True
    facts: tuple[tuple[str, str], ...] = ()
    tables: tuple[tuple[str, pl.DataFrame], ...] = ()
    warnings: tuple[str, ...] = ()

    def reworded(self, reword: Callable[[str], str]) -> "Summary":
        return self._replace(verdict=reword(self.verdict), warnings=tuple(map(reword, self.warnings)))

    def __rich__(self) -> "RenderableType":
        from rich import box
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        headings = [(cell(self.title), "bold"), (self.verdict, "green" if self.good else "bold red")]
        parts: list[RenderableType] = [Text(text, style) for text, style in headings if text]
        parts += [Text(f"Note: {cell(warning)}", "yellow") for warning in self.warnings]
        for caption, frame in self.tables:
            table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True)
            for name, side in zip(frame.columns, _sides(frame), strict=True):
                table.add_column(Text(_heading(name)), justify=side, overflow="fold")
            for row in _cells(frame.head(MOST_ROWS)):
                table.add_row(*map(Text, row))
            parts += ["", Text(cell(caption), "italic"), table]
            if len(frame) > MOST_ROWS:
                parts.append(f"and {len(frame) - MOST_ROWS:,} more rows")
        facts = Table.grid(padding=(0, 2))
        for name, value in self.facts:
            facts.add_row(Text(name, "dim"), Text(cell(value)))
        return Group(*parts, "", facts) if self.facts else Group(*parts)

    def text(self) -> str:
        from rich.console import Console

        file = io.StringIO()
        Console(file=file, width=110, force_jupyter=False, color_system=None).print(self.__rich__())
        return "\n".join(line.rstrip() for line in file.getvalue().splitlines())

    def html(self) -> str:
        colour = "#1a7f37" if self.good else "#cf222e"
        parts = [
            f"<p><b>{html.escape(self.title)}</b><br>",
            f'<span style="color:{colour}">{html.escape(self.verdict)}</span></p>',
        ]
        parts += [f"<p><b>Note:</b> {html.escape(warning)}</p>" for warning in self.warnings]
        parts += [f"<p><i>{html.escape(caption)}</i></p>{html_table(frame)}" for caption, frame in self.tables]
        parts += [f"{html.escape(name)}: {html.escape(value)}<br>" for name, value in self.facts]
        return "".join(parts)


class Shown:
    """Prints well wherever it is shown."""

    def summary(self) -> Summary:
        raise NotImplementedError

    def to_dict(self) -> dict[str, Any]:
        raise NotImplementedError

    def __repr__(self) -> str:
        return self.summary().text()

    def __rich__(self) -> "RenderableType":
        return self.summary().__rich__()

    def _repr_html_(self) -> str:
        return self.summary().html()
