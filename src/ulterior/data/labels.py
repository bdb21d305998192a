"""Identifiers: the user's own labels, and the integer codes that stand for them.

A label is trimmed text, less a whole number's `.0`, so that CSV and Parquet agree. A set of labels
that are all plain integers is held as integers, which is only a matter of speed and sorting.
"""

from collections.abc import Iterable
from typing import NamedTuple, SupportsIndex, TypeAlias

import numpy as np
import polars as pl

from ..errors import InputError, listing
from ..kernels.jit import Array, gather, gather_into, in_place
from .lookup import find_sorted

# A spreadsheet runs text that starts like this, so CSV output puts an apostrophe in front.
FORMULA = r"[=@\t\r]|[-+].*[A-DF-Za-df-z(=!]"

Label: TypeAlias = str | int | float | np.generic


class Ids(NamedTuple):
    labels: pl.Series  # distinct: integers in order, text as first seen
    codes: Array  # into labels, or −1 where the value is missing

    def among(self, labels: pl.Series) -> Array:
        """Each value's code in another set of labels; −1 if it is missing or not there."""
        if self.labels.dtype == labels.dtype and self.labels.equals(labels):
            return self.codes
        return gather(np.append(find(self.labels, labels), np.int32(-1)), self.codes)

    def trimmed(self) -> "Ids":
        """Without the labels that no value has."""
        labels = union(self.labels.gather(np.unique(self.codes[self.codes >= 0])))
        return Ids(labels, self.among(labels))

    def __call__(self, row: SupportsIndex) -> str:
        """The label in one row, quoted for a message."""
        return repr(str(self.labels[int(self.codes[row])]))


@in_place
def _mark(values: Array, low: int, present: Array, codes: Array) -> None:
    for i in range(len(values)):
        codes[i] = values[i] - low
        present[codes[i]] = True


def encode_integers(values: Array) -> Ids:
    low, high = (int(values.min()), int(values.max())) if len(values) else (0, -1)
    if high - low > min(16 * len(values) + 1000, 2**31 - 2):
        labels, codes = np.unique(values, return_inverse=True)
        return Ids(pl.Series(labels, dtype=pl.Int64), codes.astype(np.int32))
    present, codes = np.zeros(high - low + 1, bool), np.empty(len(values), np.int32)
    _mark(values, low, present, codes)
    found = np.flatnonzero(present)
    if len(found) < len(present):
        ranks = np.empty(len(present), np.int32)
        ranks[found] = np.arange(len(found))
        gather_into(codes, ranks, codes)
    return Ids(pl.Series(found + low), codes)


def _encode_integers(values: pl.Series) -> Ids:
    if not values.null_count():
        return encode_integers(values.to_numpy())
    known, codes = encode_integers(values.drop_nulls().to_numpy()), np.full(len(values), -1, np.int32)
    codes[values.is_not_null().to_numpy()] = known.codes
    return Ids(known.labels, codes)


def _encode_digits(text: pl.Series) -> Ids | None:
    """As integers, if they print as the very same text. Any other spelling is longer: 007 is not 7."""
    if not all(value is None or value.lstrip("-").isdigit() for value in text.head(20)):
        return None
    frame, sizes = pl.LazyFrame({"text": text}), pl.col("text").str.len_bytes()
    longest, written = frame.select(sizes.max(), total=sizes.cast(pl.UInt64).sum()).collect().row(0)
    kind = pl.Int32 if (longest or 0) < 10 else pl.Int64  # Fresh memory costs as much as the parsing.
    integers = frame.cast(kind, strict=False).collect().to_series()
    if integers.null_count() > text.null_count():
        return None
    ids = _encode_integers(integers)
    printed = np.append(ids.labels.cast(pl.String).str.len_bytes().to_numpy(), 0).astype(np.uint8)
    return ids if gather(printed, ids.codes).sum() == written else None


def _encode_text(values: pl.Series) -> Ids:
    def code(labels: pl.Series) -> pl.Series:
        codes = pl.col("text").cast(pl.Enum(labels), strict=False).to_physical().cast(pl.Int32)
        return pl.LazyFrame({"text": values}).select(codes).collect().to_series()

    # A column of actions shows all its labels early, which saves a pass over the rest.
    labels = values.head(2000).drop_nulls().unique(maintain_order=True)
    codes = code(labels) if len(labels) <= 100 else None
    if codes is None or codes.null_count() > values.null_count():
        labels = values.drop_nulls().unique(maintain_order=True)
        codes = code(labels)
    return Ids(labels, codes.fill_null(-1).to_numpy(writable=True))


def encode(values: pl.Series) -> Ids:
    """Labels and codes for a column of any type."""
    if values.dtype.is_float():
        values = values.fill_nan(None)
        if ((values == values.floor()) & (values.abs() < 2**53)).all():
            values = values.cast(pl.Int64)
    if values.dtype.is_integer() and values.dtype not in (pl.UInt64, pl.Int128):
        return _encode_integers(values.cast(pl.Int64))
    values = values.dt.to_string() if values.dtype == pl.Duration else values.cast(pl.String)
    integers = _encode_digits(values)
    if integers is not None:
        return integers
    raw = _encode_text(values)
    if not raw.labels.str.contains(r"^(\s|'|$)|(\s|\.0+)$").any():
        return raw
    clean = raw.labels.str.strip_chars().str.replace(r"^(-?\d+)\.0+$", "${1}").replace("", None)
    clean = clean.str.replace(f"^'+({FORMULA})", "${1}")
    if clean.equals(raw.labels):
        return raw
    merged = encode(clean)
    return Ids(merged.labels, gather(np.append(merged.codes, np.int32(-1)), raw.codes))


def find(values: pl.Series, labels: pl.Series) -> Array:
    """The place of each of `values` in the distinct `labels`, or −1."""
    if values.dtype != labels.dtype:
        values, labels = values.cast(pl.String), labels.cast(pl.String)
    if len(labels) == 0:
        return np.full(len(values), -1, np.int32)
    if labels.dtype == pl.Int64 and labels.is_sorted():
        return find_sorted(values.to_numpy(), labels.to_numpy()).astype(np.int32)
    codes = pl.Series(np.arange(len(labels), dtype=np.int32))
    return values.replace_strict(labels, codes, default=-1).to_numpy(writable=True)


def union(*sets: pl.Series) -> pl.Series:
    """The distinct labels of several sets."""
    if any(labels.dtype != pl.Int64 for labels in sets):
        sets = tuple(labels.cast(pl.String) for labels in sets)
    return encode(pl.concat([labels.alias("") for labels in sets])).labels


def twins(labels: pl.Series) -> list[list[int]]:
    """The codes of labels that differ only in their case or Unicode form. Single letters are symbols, and may."""
    if labels.dtype != pl.String:
        return []
    normal = labels.str.normalize("NFKC")
    folded = normal.str.to_lowercase().zip_with(normal.str.len_chars() > 1, normal)
    if folded.n_unique() == len(folded):
        return []
    groups = pl.DataFrame({"folded": folded}).with_row_index().group_by("folded", maintain_order=True).agg("index")
    return groups["index"].filter(groups["index"].list.len() > 1).to_list()


def turnovers(values: pl.Series) -> pl.Series:
    """For each row but the last: whether the next one differs."""
    column = pl.col("values")
    return pl.LazyFrame({"values": values}).select(column.ne_missing(column.shift())).collect().to_series()[1:]


def as_category(labels: pl.Series) -> pl.Series:
    """A column that is taken for a category even if its labels are numbers."""
    return labels.cast(pl.String).cast(pl.Categorical)


def labels_at(labels: pl.Series, codes: Array) -> pl.Series:
    """The label for each code, and null for −1."""
    return labels.gather(pl.Series(codes).replace(-1, None))


def locate(values: Label | Iterable[Label], labels: pl.Series, kind: str) -> Array:
    """The codes of labels that a caller passed, one or many; an unknown one is an error."""
    many = isinstance(values, Iterable) and not isinstance(values, str)
    names = [str(value) for value in values] if many else [str(values)]  # type: ignore[union-attr]
    codes = encode(pl.Series(names, dtype=pl.String)).among(labels)
    if (codes < 0).any():
        raise InputError(f"There is no {kind} {names[codes.argmin()]!r}. Known: {listing(labels.head(6))}, ….")
    return codes.astype(np.int64)
