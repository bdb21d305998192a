"""A table that knows where its rows came from, and checks its columns with errors that say where."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import SupportsIndex

import numpy as np
import polars as pl

from ..errors import InputError, listing
from ..kernels.jit import Array
from .labels import Ids, encode, twins

MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "none"]
_TRUTH = {"true": "1", "false": "0"}
_FLAGS = {"yes": "1", "no": "0", "y": "1", "n": "0", "t": "1", "f": "0"}
_GROUPED = r"^[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+$"  # could be thousands, set apart by this mark
_REMEDIES = {
    ",": "Write a decimal point, and no thousands separator.",
    "|": "Keep one of the merged values, or take the column as a category with `categories`.",
}


def key(name: str) -> str:
    """Column names match whatever their case and spacing."""
    return "_".join(name.lower().split())


def decimal_mark(columns: list[pl.Series]) -> str | None:
    """The point or the comma, if some number in these columns of text shows that it is the decimal mark."""
    proven = []
    for mark, other in (".,", ",."):
        decimal = rf"^[-+]?(\d*|\d{{1,3}}(\{other}\d{{3}})+)\{mark}\d+([eE][-+]?\d+)?$"
        for column in columns:
            text = column.filter(column.str.contains(mark, literal=True)).str.strip_chars()
            if (text.str.contains(decimal) & ~text.str.contains(_GROUPED.format(mark=mark))).any():
                proven.append(mark)
                break
    return proven[0] if len(proven) == 1 else None


@dataclass(frozen=True, eq=False)
class Table:
    name: str
    frame: pl.DataFrame
    header: str = ""  # the line taken as a text file's header
    lines: Array | int = 1  # each row's line in the file, or the first's where none was skipped
    decimal: str | None = "."  # the decimal mark; None in a file that may use either
    ignored: frozenset[str] = frozenset()  # columns that are not to play the part that their name gives them

    def __len__(self) -> int:
        return self.frame.height

    def __contains__(self, column: str) -> bool:
        return key(column) in self._names

    def plays(self, role: str) -> bool:
        return role in self and role not in self.ignored

    @cached_property
    def _names(self) -> dict[str, str]:
        return {key(name): name for name in self.frame.columns}

    def __getitem__(self, column: str) -> pl.Series:
        if column in self:
            return self.frame[self._names[key(column)]]
        seen = f"Its columns are {listing(self.frame.columns)}"
        if self.header:
            seen = f"The line taken as its header is {self.header[:200]!r}"
        raise InputError(
            f"{self.name} has no column {column!r}. {seen}. "
            f"If the column has another name, give it with `columns={{{column!r}: NAME}}`."
        )

    def other_than(self, *columns: str) -> list[str]:
        return [name for name in self.frame.columns if key(name) not in map(key, columns)]

    def without(self, *columns: str) -> "Table":
        return replace(self, frame=pl.DataFrame([self.frame[name] for name in self.other_than(*columns)]))

    def with_columns(self, **columns: pl.Series | Array | int) -> "Table":
        frame = self.frame.with_columns(**columns)
        return replace(self, frame=pl.DataFrame([frame[name] for name in (*self.other_than(*columns), *columns)]))

    def error(self, row: SupportsIndex, problem: str) -> InputError:
        line = self.lines + row.__index__() if isinstance(self.lines, int) else self.lines[row]
        return InputError(f"{self.name}, {'line' if self.header else 'row'} {line}: {problem}")

    def take(self, rows: Array) -> "Table":
        lines = self.lines + rows if isinstance(self.lines, int) else self.lines[rows]
        return replace(self, frame=self.frame[rows], lines=lines)

    def joined(self, other: "Table", on: str, ids: Ids | None = None) -> "Table":
        """With the other's columns, from the row that has the same label. `ids` stands in for our own labels."""
        ours, theirs = ids or self.ids(on), other.ids(on)
        other.distinct(theirs.codes, on)
        codes = ours.among(theirs.labels)
        if codes.min() < 0:
            raise self.error(codes.argmin(), f"{on} {ours(codes.argmin())} is not in {other.name}.")
        rows = np.argsort(theirs.codes)[codes]
        columns = pl.DataFrame([column.gather(rows) for column in other.without(on).typed()])
        for column in columns:
            if column.name in self:
                raise InputError(f"Both {self.name} and {other.name} have a column {column.name!r}. Rename one.")
        if not columns.width:
            return self
        frame = self.frame.hstack(columns) if self.frame.width else columns
        return replace(self, frame=frame, ignored=self.ignored | other.ignored)

    def split(self, column: str) -> dict[str, "Table"]:
        """The rows for each label of an optional column."""
        if column not in self:
            return {column: self}
        ids = self.ids(column)
        return {str(label): self.take(np.flatnonzero(ids.codes == code)) for code, label in enumerate(ids.labels)}

    def typed(self) -> pl.DataFrame:
        """The columns, as numbers wherever they hold nothing else."""
        columns = []
        for column in self.frame:
            if column.dtype == pl.String:
                with suppress(InputError):
                    column = pl.Series(column.name, self.numbers(column.name, optional=True), nan_to_null=True)
            columns.append(column)
        return pl.DataFrame(columns)

    def _single(self, column: str, what: str) -> pl.Series:
        values = self[column]
        if values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary):
            raise InputError(f"{self.name}: column {column!r} holds {values.dtype}, not one {what} a row.")
        return values

    def ids(self, column: str, optional: bool = False) -> Ids:
        ids = encode(self._single(column, "label"))
        if ids.labels.dtype == pl.String:
            rounded = ids.labels.str.contains(r"^\d(\.\d+)?[eE]\+?[1-9]\d$")
            if rounded.any():
                row = (ids.codes == rounded.arg_max()).argmax()
                raise self.error(row, f"{column} {ids(row)} is a long identifier rounded to a float. Save it as text.")
        if not optional and ids.codes.min(initial=0) < 0:
            raise self.error(ids.codes.argmin(), f"{column!r} is empty.")
        return ids

    @cached_property
    def _levels(self) -> dict[str, Ids]:
        return {}

    def levels(self, column: str) -> Ids:
        """A column as a category, whose labels are text."""
        if column not in self._levels:
            ids = encode(self[column])
            if self[column].dtype == pl.String:
                self.one_spelling(repr(column), ids)
            self._levels[column] = Ids(ids.labels.cast(pl.String), ids.codes)
        return self._levels[column]

    def one_spelling(
        self,
        what: str,
        *columns: Ids,
        trust_both: bool = False,
        error: Callable[[SupportsIndex, str], InputError] | None = None,
    ) -> None:
        """Refuse a label that differs from another only in its case or its Unicode form.

        With `trust_both`, the columns are where moves start and end, and labels that stand in both are meant.
        """
        if all(ids.labels.dtype != pl.String for ids in columns):
            return
        labels = pl.concat([ids.labels.cast(pl.String).alias("") for ids in columns]).unique(maintain_order=True)
        groups = twins(labels)
        if not groups:
            return
        codes = [ids.among(labels) for ids in columns]
        counts = np.array([np.bincount(column + 1, minlength=len(labels) + 1)[1:] for column in codes])
        for group in groups:
            if trust_both and counts[:, group].all():
                continue
            rare, *_, usual = sorted(group, key=lambda code: (counts[:, code].sum(), -code))
            row = np.any([column == rare for column in codes], axis=0).argmax()
            raise (error or self.error)(
                row,
                f"{what} {labels[rare]!r} differs from {labels[usual]!r} only in its case or its Unicode form. "
                "Spell it one way, or give the two different names.",
            )

    def text(self, column: str) -> pl.Series:
        """A column as trimmed, lower-case text, null where it is missing."""
        text = self[column].cast(pl.String).str.strip_chars().str.to_lowercase()
        return text.set(text.is_in(MISSING), None) if len(text) else text

    def numbers(self, column: str, optional: bool = False, words: Mapping[str, str] = _TRUTH) -> Array:
        """A column of finite numbers; NaN where it is `optional` and missing."""
        given = self._single(column, "number")
        if given.dtype.is_temporal():
            raise InputError(f"{self.name}: column {column!r} holds times. Give it as a number, in a unit of your own.")
        is_text = not (given.dtype.is_numeric() or given.dtype == pl.Boolean)
        values = (given.cast(pl.String) if is_text else given).cast(pl.Float64, strict=False)
        if is_text and (self.decimal != "." or values.null_count() > given.null_count()):
            values = self._spelled_numbers(column, words)
        numbers = values.to_numpy()
        bad = np.isinf(numbers) if optional else ~np.isfinite(numbers)
        if bad.any():
            row = bad.argmax()
            raise self.error(row, f"{column!r} is {'infinite' if np.isinf(numbers[row]) else 'missing'}.")
        return numbers

    def _spelled_numbers(self, column: str, words: Mapping[str, str]) -> pl.Series:
        """Numbers among words, spaces and local marks. A mark is never guessed at where it could group thousands."""
        text = self.text(column).replace(dict(words))
        mark = decimal_mark([text]) or self.decimal
        if mark is None:
            doubtful = text.str.contains(_GROUPED.format(mark="."))
            if doubtful.any():
                row = doubtful.arg_max() or 0
                raise self.error(
                    row,
                    f"{column!r} is {text[row]!r}. In a file with semicolons that point may mark thousands or "
                    "decimals, and no other number settles it. Save the file with commas between its columns.",
                )
        if mark == ",":
            grouped = text.str.contains(r"^[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$") & (self.decimal != ".")
            text = text.str.replace_all(".", "", literal=True).zip_with(grouped, text)
            if not text.str.contains(".", literal=True).any():
                text = text.str.replace(",", ".", literal=True)
        values = text.cast(pl.Float64, strict=False)
        bad = values.is_null() & text.is_not_null()
        if bad.any():
            row = bad.arg_max() or 0
            value = str(self[column][row])
            remedies = (remedy for sign, remedy in _REMEDIES.items() if sign in value)
            remedy = next(remedies, "Write plain numbers, with no unit or space in them.")
            raise self.error(row, f"{column!r} is {value!r}, which is not a number. {remedy}")
        return values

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
        bad = (numbers != 0) & (numbers != 1) & ~np.isnan(numbers)
        if bad.any():
            row = bad.argmax()
            raise self.error(row, f"{column!r} is {numbers[row]:g}; it must be true or false, 1 or 0.")
        return numbers != 0 if default else numbers == 1

    def distinct(self, codes: Array, what: str, remedy: str = "") -> None:
        """Refuse two rows with the same key; negative codes do not count."""
        if (np.diff(codes) > 0).all():
            return
        order = np.argsort(codes, kind="stable")
        repeats = (np.diff(codes[order]) == 0) & (codes[order[1:]] >= 0)
        if repeats.any():
            raise self.error(order[1:][repeats].min(), f"this {what} is listed a second time.{remedy}")
