"""Reading a table, and checking its columns with errors that say where."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from ..errors import InputError, listing
from ..kernels.jit import Array
from .labels import Ids, encode

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none"]
ROLES = (
    "episode", "step", "state", "action", "next_state", "terminated", "weight", "probability", "policy", "trip", "link",
    "node", "from_node", "to_node", "from_link", "to_link", "directed", "x", "y", "length", "origin", "destination",
    "demand", "obs", "u", "v", "key",
)  # fmt: skip
_TRUTH = {"true": "1", "false": "0"}
_FLAGS = {"yes": "1", "no": "0", "y": "1", "n": "0", "t": "1", "f": "0"}
_REMEDIES = {
    ",": " Write a decimal point, and no thousands separator.",
    "|": " Keep one of the merged values, or take the column as a category with --categories.",
}
Names = Mapping[str, str | Sequence[str]]


def key(name: str) -> str:
    """Column names match whatever their case and spacing."""
    return "_".join(name.lower().split())


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    frame: pl.DataFrame
    header: str = ""  # the line taken as a CSV file's header
    lines: Array | int = 1  # each row's line in the file, or the first's where none was skipped

    def __len__(self) -> int:
        return self.frame.height

    def __contains__(self, column: str) -> bool:
        return key(column) in self._names

    @cached_property
    def _names(self) -> dict[str, str]:
        return {key(name): name for name in self.frame.columns}

    def __getitem__(self, column: str) -> pl.Series:
        if column not in self:
            seen = f"The line taken as its header is {self.header[:200]!r}"
            seen = seen if self.header else f"Its columns are {listing(self.frame.columns)}"
            raise InputError(
                f"{self.name} has no column {column!r}. {seen}. "
                f"If the column has another name, give it with --column {column}=NAME."
            )
        return self.frame[self._names[key(column)]]

    def other_than(self, *columns: str) -> list[str]:
        return [name for name in self.frame.columns if key(name) not in map(key, columns)]

    def error(self, row: Any, problem: str) -> InputError:
        line = self.lines + row if isinstance(self.lines, int) else self.lines[row]
        return InputError(f"{self.name}, {'line' if self.header else 'row'} {line}: {problem}")

    def take(self, rows: Array) -> "Table":
        lines = self.lines + rows if isinstance(self.lines, int) else self.lines[rows]
        return replace(self, frame=self.frame[rows], lines=lines)

    def split(self, column: str) -> tuple[list[str], list["Table"]]:
        """The rows for each label of an optional column."""
        if column not in self:
            return [column], [self]
        ids = self.ids(column)
        return list(map(str, ids.labels)), [
            self.take(np.flatnonzero(ids.codes == code)) for code in range(len(ids.labels))
        ]

    def ids(self, column: str, optional: bool = False) -> Ids:
        values = self[column]
        if values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary):
            raise InputError(f"{self.name}: column {column!r} holds {values.dtype}, not one label a row.")
        ids = encode(values)
        if ids.labels.dtype == pl.String and (rounded := ids.labels.str.contains(r"^\d(\.\d+)?[eE]\+?[1-9]\d$")).any():
            row = (ids.codes == rounded.arg_max()).argmax()
            raise self.error(row, f"{column} {ids(row)} is a long identifier rounded to a float. Save it as text.")
        if not optional and ids.codes.min(initial=0) < 0:
            raise self.error(ids.codes.argmin(), f"{column!r} is empty.")
        return ids

    def text(self, column: str) -> pl.Series:
        """A column as trimmed, lower-case text, null where it is missing."""
        text = self[column].cast(pl.String).str.strip_chars().str.to_lowercase()
        return text.set(text.is_in(MISSING), None) if len(text) else text

    def numbers(self, column: str, optional: bool = False, words: Mapping[str, str] = _TRUTH) -> Array:
        """A column of finite numbers; NaN where it is `optional` and missing."""
        given = self[column]
        if given.dtype.is_nested() or given.dtype in (pl.Object, pl.Binary):
            raise InputError(f"{self.name}: column {column!r} holds {given.dtype}, not one number a row.")
        plain = given.dtype.is_numeric() or given.dtype == pl.Boolean
        values = (given if plain else given.cast(pl.String)).cast(pl.Float64, strict=False)
        if values.null_count() > given.null_count():
            text = self.text(column).replace(dict(words))
            # A decimal comma is taken only where it cannot be a thousands separator.
            commas = text.filter(text.str.contains(",", literal=True))
            if (
                not text.str.contains(".", literal=True).any()
                and not commas.str.contains(r"^-?[1-9]\d{0,2},\d{3}$").all()
            ):
                text = text.str.replace(",", ".", literal=True)
            values = text.cast(pl.Float64, strict=False)
            if (bad := values.is_null() & text.is_not_null()).any():
                row = bad.arg_max() or 0
                hint = next((remedy for mark, remedy in _REMEDIES.items() if mark in given[row]), "")
                raise self.error(row, f"{column!r} is {given[row]!r}, which is not a number.{hint}")
        numbers = values.to_numpy()
        if (bad := np.isinf(numbers) if optional else ~np.isfinite(numbers)).any():
            row = int(bad.argmax())
            raise self.error(row, f"{column!r} is {'infinite' if np.isinf(numbers[row]) else 'missing'}.")
        return numbers

    def amounts(self, column: str) -> Array:
        """A column of numbers that cannot be negative."""
        numbers = self.numbers(column)
        if numbers.min() < 0:
            raise self.error(numbers.argmin(), f"{column!r} is negative ({numbers.min():g}).")
        return numbers

    def flags(self, column: str, default: bool = False) -> Array:
        """A column of true and false; `default` where it, or the whole column, is missing."""
        if column not in self:
            return np.full(len(self), default)
        numbers = self.numbers(column, optional=True, words=_TRUTH | _FLAGS)
        if (bad := (numbers != 0) & (numbers != 1) & ~np.isnan(numbers)).any():
            raise self.error(
                bad.argmax(), f"{column!r} is {numbers[bad.argmax()]:g}; it must be true or false, 1 or 0."
            )
        return numbers != 0 if default else numbers == 1

    def distinct(self, codes: Array, what: str, remedy: str = "") -> None:
        """Refuse two rows with the same key; negative codes do not count."""
        if (np.diff(codes) > 0).all():
            return
        order = np.argsort(codes, kind="stable")
        if (same := (np.diff(codes[order]) == 0) & (codes[order[1:]] >= 0)).any():
            raise self.error(order[1:][same].min(), f"this {what} is listed a second time.{remedy}")


def _read_file(path: Path) -> Table:
    with path.open("rb") as file:
        start = file.read(1 << 20)
    if start.startswith(b"PAR1"):
        return Table(str(path), pl.read_parquet(path, glob=False))
    lines = enumerate(start.decode("utf-8-sig", "replace").split("\n"))
    skipped, header = next(((i, line.strip("\r")) for i, line in lines if line.strip(',;\t\r" ')), (0, ""))
    if not header:
        raise InputError(f"{path} is empty.")
    if any(mark in header for mark in "\0\r\ufffd"):
        raise InputError(f"{path} is neither Parquet nor UTF-8 text with ordinary line ends. Save it as CSV UTF-8.")
    separator = max(",;\t|", key="".join(header.split('"')[::2]).count)
    try:
        frame = pl.read_csv(path, separator=separator, infer_schema=False, skip_lines=skipped, glob=False)
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0][:200]
        if "more fields" in cause:
            cause = "a row has more fields than the header"
        elif "utf-8" in cause:
            cause = "it is not UTF-8 text; save it as CSV UTF-8"
        elif '"' in cause or "malformed" in cause:
            cause = "a quotation mark is not closed, or stands inside an unquoted field"
        raise InputError(f"{path} cannot be read: {cause}. The line taken as its header is {header[:200]!r}.") from None
    return Table(str(path), frame, header, skipped + 2)


def _frame(source: Any) -> pl.DataFrame:
    if isinstance(source, pl.DataFrame | pl.LazyFrame):
        return source.lazy().collect() if isinstance(source, pl.LazyFrame) else source
    if isinstance(source, Mapping):
        return pl.DataFrame({str(name): column for name, column in source.items()}, strict=False)
    if not hasattr(source, "reset_index"):
        raise TypeError(f"a {type(source).__name__} is not a file name, a data frame or a dict of columns")
    # Column by column, since Polars needs PyArrow to convert a whole pandas frame.
    named = [name for name in source.index.names if name is not None and name not in source.columns]
    return pl.DataFrame(
        [
            pl.Series(str(name), column.to_numpy())
            if isinstance(column.dtype, np.dtype) and column.dtype != object
            else pl.Series(str(name), column.astype(str).to_numpy(object).tolist(), pl.String, strict=False).scatter(
                np.flatnonzero(column.isna()), None
            )
            for name, column in (source.reset_index(named) if named else source).items()
        ]
    )


def _tidy(table: Table) -> Table:
    """Drop wholly empty rows and unnamed columns that are empty or only count the rows."""
    frame = table.frame
    names: dict[str, str] = {}
    for name in frame.columns:
        base = name.split("_duplicated_")[0].strip()
        if base and not base.startswith("Unnamed: "):
            if key(base) in map(key, names.values()):
                raise InputError(f"{table.name} has two columns named {base!r}.")
            names[name] = base
        elif frame[name].null_count() < len(frame) and not frame[name].drop_nulls().is_unique().all():
            raise InputError(
                f"{table.name} has a column with no name. The line taken as its header is {table.header!r}."
            )
    if not names:
        raise InputError(f"{table.name} has no columns.")
    table = replace(table, frame=pl.DataFrame([frame[old].alias(new) for old, new in names.items()]))
    # An empty row leaves the last column null, or blank: only then is it worth a look.
    last = table.frame[:, -1]
    if last.null_count() or (last.dtype == pl.String and (last.str.starts_with(" ") | (last == "")).any()):
        blank = [
            column.str.strip_chars().fill_null("") == "" if column.dtype == pl.String else column.is_null()
            for column in table.frame
        ]
        if (empty := np.logical_and.reduce([column.to_numpy() for column in blank])).any():
            table = table.take(np.flatnonzero(~empty))
    if not len(table):
        raise InputError(f"{table.name} has no rows.")
    return table


class Reader:
    """Reads the tables of one job, under the user's own column names: {"episode": "bus_id"}.

    Those `remembered` by a model apply too, but need not be used.
    """

    def __init__(self, columns: Names | None = None, remembered: Names | None = None) -> None:
        known, given = (
            {
                key(role): tuple(name.strip() for name in (names.split(",") if isinstance(names, str) else names))
                for role, names in (own or {}).items()
            }
            for own in (remembered, columns)
        )
        self.columns, self._found = known | given, set[str]()
        self._new = {role: names for role, names in given.items() if names != known.get(role)}

    def __call__(self, source: Any, role: str) -> Table:
        """`source` is a CSV or Parquet file, a folder of Parquet parts, a data frame or a dict of columns."""
        try:
            if isinstance(source, Table):
                table = source
            elif not isinstance(source, str | os.PathLike):
                table = Table(f"The {role} table", _frame(source))
            elif Path(source).is_dir():
                table = Table(str(source), pl.read_parquet(parquet_parts(source), glob=False))
            else:
                table = _read_file(Path(source))
        except OSError as error:
            raise InputError(f"{source} cannot be read: {error.strerror or error}.") from None
        except (pl.exceptions.PolarsError, pl.exceptions.PanicException, TypeError) as error:
            name = source if isinstance(source, str | os.PathLike) else f"The {role} table"
            raise InputError(f"{name} cannot be read: {str(error).splitlines()[0]}.") from None
        table = _tidy(table)
        found = {ours: theirs for ours, theirs in self.columns.items() if all(name in table for name in theirs)}
        self._found |= set(found)
        renames = {table[theirs[0]].name: ours for ours, theirs in found.items() if len(theirs) == 1}
        displaced = {table[ours].name: f"{ours} (as read)" for ours in renames.values() if ours in table}
        return replace(table, frame=table.frame.rename(displaced | renames)) if renames else table

    def check_used(self) -> None:
        """Refuse a column name that had no effect."""
        for role, names in self._new.items():
            if role not in ROLES and not re.fullmatch(r"(obs|action)_\d+", role):
                raise InputError(
                    f"--column {role}=…: no table has a part called {role!r}. They are {listing(ROLES, 30)}."
                )
            if len(names) > 1 and role != "state":
                raise InputError(f"--column {role}=…: only a state can be made of several columns.")
            if role not in self._found:
                raise InputError(f"--column {role}=…: no table has the column {listing(names)}.")


def parquet_parts(folder: Any) -> list[Path]:
    if not (parts := sorted(Path(folder).glob("*.parquet"))):
        raise InputError(f"{folder} is a folder with no .parquet files in it.")
    return parts
