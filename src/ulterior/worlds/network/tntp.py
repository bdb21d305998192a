"""The TNTP files of transport research: links, nodes and demand."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import polars as pl

from ...data.reader import Reader
from ...data.tables import Table, key
from ...errors import InputError


def _lines(path: Path) -> tuple[list[str], dict[str, str]]:
    """A file's lines, and its <TAGS>."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} cannot be read: it is not UTF-8 text.") from None
    return text.splitlines(), {tag.upper(): value.strip() for tag, value in re.findall(r"<(.+?)>(.*)", text)}


def read_table(path: Path, default: str | None = None) -> tuple[Table, dict[str, str]]:
    """A file's table, and its <TAGS>. The header is its last line before the numbers, or else the `default`."""
    lines, tags = _lines(path)
    kept = [i for i, line in enumerate(lines) if line.strip().strip(";") and line.lstrip()[0] != "<"]
    first = next((place for place, i in enumerate(kept) if lines[i].lstrip()[0].isdigit()), None)
    if first is None or not (first or default):
        raise InputError(f"{path} is not in TNTP format: it needs a line of column names, then rows of numbers.")
    header = lines[kept[first - 1]].strip("~; \t") if first else str(default)
    names = [key(name) for name in header.split("\t" if "\t" in header else None) if name.strip()]
    rows = np.array([i for i in kept[first:] if lines[i].lstrip()[0] != "~"])
    text = pl.Series([lines[i] for i in rows])
    fields, by_tabs = text.str.extract_all(r"[^\s;]+"), text.str.strip_chars("; \t").str.split("\t")
    if fields.list.len().min() == len(names) + 1 and "link_type" not in names:  # A header may leave out the last.
        names.append("link_type")
    fields = fields.zip_with(fields.list.len() == len(names), by_tabs)  # Only tabs show a field that is empty.
    table = Table(str(path), pl.DataFrame(), header, rows + 1)
    wrong = (fields.list.len() != len(names)) | (len(set(names)) < len(names))
    if wrong.any():
        problem = f"the row does not have the {len(names)} distinct fields of the header {header!r}."
        raise table.error(wrong.arg_max() or 0, problem)
    columns = {name: fields.list.get(i).replace("", None) for i, name in enumerate(names)}
    return replace(table, frame=pl.DataFrame(columns)), tags


def read_nodes(path: Path) -> Table:
    return read_table(path, "node x y")[0]


def read_links(path: Path) -> tuple[Table, int]:
    """The links, numbered from 1, and the first node that routes may pass through."""
    table, tags = read_table(path)
    if tags.get("NUMBER OF LINKS", str(len(table))) != str(len(table)):
        raise InputError(f"{path} says that it has {tags['NUMBER OF LINKS']} links, but has {len(table)}.")
    first_through = tags.get("FIRST THRU NODE", "0")
    if not first_through.isdecimal():
        raise InputError(f"{path}: <FIRST THRU NODE> is {first_through!r}, not a node's number.")
    ends = dict(zip(["from_node", "to_node"], table.frame, strict=False))
    features = table.without(*table.frame.columns[:2])
    return features.with_columns(link=np.arange(1, len(table) + 1), **ends), int(first_through)


def read_demand(path: Path, reader: Reader) -> Table:
    """It has a line `Origin 1`, then entries `destination : demand;`."""
    lines, tags = _lines(path)
    text = pl.col("text")
    origin = text.str.extract(r"(?i)^\s*origin\s+(\S+)\s*$")
    entries = (
        pl.DataFrame({"text": lines}, {"text": pl.String})
        .with_row_index("line", 1)
        .with_columns(origin=origin.forward_fill())
        .filter(origin.is_null() & ~text.str.contains(r"^\s*[<~]"))
        .with_columns(text.str.split(";"))
        .explode("text", empty_as_null=False)
        .filter(text.str.strip_chars() != "")
    )
    parts = entries["text"].str.splitn(":", 2).struct.rename_fields(["destination", "demand"]).struct.unnest()
    table = reader(Table(str(path), parts.hstack([entries["origin"]]), "Origin", entries["line"].to_numpy()), "demand")
    total = table.amounts("demand").sum()
    stated = pl.Series([tags.get("TOTAL OD FLOW")], dtype=pl.String).cast(pl.Float64, strict=False)[0] or total
    if abs(total - stated) > 0.01 * total:
        raise InputError(f"{path} says that its demand totals {stated:,g}, but it totals {total:,g}.")
    return table
