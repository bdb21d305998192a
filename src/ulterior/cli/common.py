"""What the commands share: their options and arguments, and a display of progress."""

import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ..errors import FitWarning, InputError
from ..options import split_names

if TYPE_CHECKING:
    from ..results.fit import Fit

Model = Annotated[Path, typer.Argument(help="A model file, from `ulterior fit --out`.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Columns = Annotated[
    list[str] | None,
    typer.Option(
        "--column",
        metavar="OURS=YOURS",
        help="Your name for a column, as in episode=bus_id; weight= turns one off. Repeatable.",
    ),
]
Encoding = Annotated[str | None, typer.Option(help="Of text files that are not UTF-8, such as cp1252 or utf-16.")]
Seed = Annotated[int | None, typer.Option(min=0, help="Makes the random draws repeatable.")]
By = Annotated[
    str | None, typer.Option(help="Whether places are given by `link` or by `node`. Default: as the fitted trips were.")
]
Attributes = Annotated[Path | None, typer.Option(help="A table by episode, trip or person, with more attributes.")]
Given = Annotated[
    list[str] | None, typer.Option(metavar="NAME=VALUE", help="An attribute's value, for everybody. Repeatable.")
]
DropInvalid = Annotated[bool, typer.Option("--drop-invalid", help="Leave out, and count, trips that cannot be made.")]


def option(text: str, panel: str | None = None, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **more)


def numbers(items: list[str] | None, flag: str) -> dict[str, float] | None:
    """From NAME=NUMBER, repeated or joined by commas."""
    values: dict[str, float] = {}
    for item in (part for given in items or () for part in split_names(given)):
        name, _, value = map(str.strip, item.rpartition("="))
        try:
            if not name or name in values:
                raise ValueError
            values[name] = float(value)
        except ValueError:
            raise InputError(f"{flag} {item}: expected NAME=NUMBER, once for each name.") from None
    return values or None


def assignments(items: list[str] | None, flag: str) -> dict[str, str] | None:
    """From NAME=TEXT, repeated."""
    values: dict[str, str] = {}
    for item in items or ():
        name, equals, text = map(str.strip, item.partition("="))
        if not name or not equals or name in values:
            raise InputError(f"{flag} {item}: expected NAME=VALUE, once for each name.")
        values[name] = text
    return values or None


def column_names(items: list[str] | None) -> dict[str, str] | None:
    return assignments(items, "--column")


@contextmanager
def working() -> Iterator[Callable[[str], None]]:
    """Show progress on standard error, and let Ctrl-C end the process at once, even inside compiled code."""
    import polars  # noqa: F401 (importing it later would take Ctrl-C over again)
    from rich.console import Console
    from rich.text import Text

    console = Console(stderr=True)
    status = console.status("working")
    started = last = time.monotonic()

    def progress(message: str) -> None:
        nonlocal last
        if console.is_terminal:
            status.update(Text(message))
        elif time.monotonic() - last > 10:
            last = time.monotonic()
            print(f"{last - started:.0f} s: {message}", file=sys.stderr, flush=True)

    handler = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        with warnings.catch_warnings(), status:
            console.show_cursor(True)
            warnings.simplefilter("ignore", FitWarning)  # The result itself shows them.
            yield progress
    finally:
        signal.signal(signal.SIGINT, handler or signal.default_int_handler)


def loaded(path: Path, given: list[str] | None = None) -> "Fit":
    from ..fitting import load

    model = load(path)
    if not model.trustworthy:
        print(f"Warning: {path} holds a fit that did not converge.", file=sys.stderr)
    values: dict[str, float | str] = {}
    for name, text in (assignments(given, "--given") or {}).items():
        values[name] = text
        with suppress(ValueError):
            values[name] = float(text)
    return model.given(values)
