"""What the commands share: parsing, progress, and where results go."""

import json
import os
import signal
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

from ..errors import FitWarning, InputError

Model = Annotated[Path, typer.Argument(help="A model file, from `ulterior fit --out`.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Columns = Annotated[
    list[str] | None,
    typer.Option("--column", metavar="OURS=YOURS", help="Your name for a column, as in episode=bus_id. Repeatable."),
]
Seed = Annotated[int | None, typer.Option(min=0, help="Makes the random draws repeatable.")]
By = Annotated[
    str | None, typer.Option(help="Whether places are given by `link` or by `node`. Default: as the fitted trips were.")
]
PICTURES = (".png", ".svg", ".pdf")


def option(text: str, panel: str | None = None, *names: str, **more: Any) -> Any:
    return typer.Option(*names, help=text, rich_help_panel=panel, show_default=False, **more)


def assignments(items: list[str] | None, flag: str, convert: Callable[[str], Any] = float) -> dict[str, Any] | None:
    """{name: value} from repeated NAME=VALUE; numbers may also be joined by commas."""
    pairs: dict[str, Any] = {}
    for item in (part for given in items or () for part in (given.split(",") if convert is float else [given])):
        name, _, value = item.rpartition("=") if convert is float else item.partition("=")
        try:
            if not name.strip() or not value.strip() or name.strip() in pairs:
                raise ValueError
            pairs[name.strip()] = convert(value)
        except ValueError:
            raise InputError(
                f"{flag} {item}: expected NAME={'NUMBER' if convert is float else 'NAME'}, once for each name."
            ) from None
    return pairs or None


def check_output(out: Path | None, *inputs: Any) -> None:
    """Before any work: the output can be written, and is none of the inputs."""
    from ..data.files import check_writable

    if out is not None:
        check_writable(out)
        if out.exists() and any(
            isinstance(path, Path) and path.exists() and os.path.samefile(path, out) for path in inputs
        ):
            raise InputError(f"{out} is one of the inputs, and would be overwritten. Choose another name for --out.")


@contextmanager
def working() -> Iterator[Callable[[str], None]]:
    """Show progress on standard error, and let Ctrl-C end the process at once, even inside compiled code."""
    import polars  # noqa: F401 (importing it later would take Ctrl-C over again)
    from rich.console import Console
    from rich.text import Text

    console, started = Console(stderr=True), time.monotonic()
    last, status = started, console.status("working")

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


def loaded(path: Path) -> Any:
    from ..fitting import load

    if not (model := load(path)).trustworthy:
        print(f"Warning: {path} holds a fit that did not converge.", file=sys.stderr)
    return model


def show(result: Any, as_json: bool = False) -> None:
    from rich.console import Console

    if as_json:
        print(json.dumps(result if isinstance(result, dict) else result.to_dict(), allow_nan=False))
    else:
        Console(width=None if sys.stdout.isatty() else 140, highlight=False).print(result)


def emit(table: Any, out: Path | None, as_json: bool = False, network: Any = None, column: str | None = None) -> None:
    """A table to a file of the kind that its name says, or to standard output as CSV or JSON."""
    from ..data.files import as_csv
    from ..results.record import plain
    from ..results.summary import export

    suffix = out.suffix.lower() if out else ""
    if out is not None and suffix in (".geojson", *PICTURES):
        from .. import figures

        if suffix == ".geojson":
            figures.write_geojson(network, table, out)
        else:
            figures.save(figures.network_map(network, table, column), out)
    elif out is not None:
        export(table, out)
    if as_json:
        show({"rows": plain(table)}, as_json)
    elif out is None:
        sys.stdout.write(as_csv(table).write_csv())
