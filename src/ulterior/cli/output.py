"""Where a command's results go: a file of the kind that its name says, or standard output."""

import json
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import InputError
from .flags import as_flags

if TYPE_CHECKING:
    import polars as pl

    from ..results.summary import Shown, Summary
    from ..worlds.base import BaseWorld

PICTURES = (".png", ".svg", ".pdf")


def check_output(out: Path | None, *inputs: object) -> None:
    """Before any work: the output can be written, and is none of the inputs."""
    from ..data.files import check_writable

    if out is None:
        return
    check_writable(out)
    files = [path for path in inputs if isinstance(path, Path) and path.exists()]
    if out.exists() and any(os.path.samefile(path, out) for path in files):
        raise InputError(f"{out} is one of the inputs, and would be overwritten. Choose another name for --out.")


def print_json(content: dict[str, Any]) -> None:
    if "warnings" in content:
        content["warnings"] = list(map(as_flags, content["warnings"]))
    if "reason" in content:
        content["reason"] = as_flags(content["reason"])
    print(json.dumps(content, allow_nan=False))


def print_summary(summary: "Summary") -> None:
    from rich.console import Console

    Console(width=None if sys.stdout.isatty() else 140, highlight=False).print(summary.reworded(as_flags))


def show(result: "Shown", as_json: bool) -> None:
    if as_json:
        print_json(result.to_dict())
    else:
        print_summary(result.summary())


def emit(
    table: "pl.DataFrame",
    out: Path | None,
    as_json: bool = False,
    world: "BaseWorld | None" = None,
    column: str | None = None,
) -> None:
    """A table to a file of the kind that its name says, or to standard output as CSV or JSON."""
    from ..data.files import as_csv
    from ..data.plain import plain
    from ..results.rendering import export

    suffix = out.suffix.lower() if out else ""
    if out is not None and suffix in (".geojson", *PICTURES):
        from .. import figures

        if world is None:
            raise InputError(f"{out}: this table is not one to map. Write it as .csv, .parquet, .md or .tex.")
        if suffix == ".geojson":
            figures.write_geojson(world, table, out)
        else:
            figures.save(figures.network_map(world, table, column), out)
    elif out is not None:
        export(table, out)
    if as_json:
        print_json({"rows": plain(table)})
    elif out is None:
        sys.stdout.flush()
        sys.stdout.buffer.write(as_csv(table).write_csv().encode())  # A table is UTF-8 wherever it goes.
