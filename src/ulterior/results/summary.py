"""A result in words and small tables, as a terminal or a notebook shows it."""

import html
import io
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from .rendering import cell, html_table, rich_table

if TYPE_CHECKING:
    from rich.console import RenderableType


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
        from rich.console import Group
        from rich.table import Table
        from rich.text import Text

        headings = [(cell(self.title), "bold"), (self.verdict, "green" if self.good else "bold red")]
        parts: list[RenderableType] = [Text(text, style) for text, style in headings if text]
        parts += [Text(f"Note: {cell(warning)}", "yellow") for warning in self.warnings]
        for caption, frame in self.tables:
            parts += ["", Text(cell(caption), "italic"), rich_table(frame)]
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
