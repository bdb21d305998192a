"""Files and data frames as tables. Each format is one call to a library; what follows is the same for all."""

import csv
import gzip
import os
import re
import struct
import zipfile
import zlib
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias
from urllib.parse import unquote

import numpy as np
import polars as pl

from ..errors import InputError, listing, needs_extra
from ..machine import memory_limit, require_memory
from .files import FilePath
from .labels import FORMULA
from .tables import Table, decimal_mark, key

if TYPE_CHECKING:
    import pandas

TableLike: TypeAlias = "FilePath | pl.DataFrame | pl.LazyFrame | pandas.DataFrame | Mapping[str, object] | Table"

_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")  # what pandas and Dask call an index with no name
_NO_NAME = re.compile(r"|Unnamed: .*|__UNNAMED__\d+")
_DAMAGE = (
    pl.exceptions.PolarsError,
    pl.exceptions.PanicException,
    zipfile.BadZipFile,
    zlib.error,
    struct.error,
    EOFError,
)


def read_table(source: TableLike, role: str, encoding: str | None) -> Table:
    """A tidy table. `encoding` is that of a text file, if it is not UTF-8."""
    name = str(source) if isinstance(source, str | os.PathLike) else f"The {role} table"
    try:
        if isinstance(source, str | os.PathLike):
            table = _read_path(Path(source), encoding)
        else:
            table = source if isinstance(source, Table) else Table(name, _frame(source))
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"{name} cannot be read: {error.strerror or error}.") from None
    except (*_DAMAGE, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{name} cannot be read: {(str(error) or 'it is damaged').splitlines()[0]}.") from None
    table = _without_filler(_named_columns(table))
    if not len(table):
        raise InputError(f"{table.name} has no rows.")
    return table


def _read_path(path: Path, encoding: str | None) -> Table:
    if path.is_dir():
        parts = [read_part(path, part) for part in parquet_parts(path)]
        return Table(str(path), pl.concat(parts, how="diagonal_relaxed"))
    reader = {".xlsx": _read_excel, ".dta": _read_stata, ".npz": _read_arrays}.get(path.suffix.lower())
    if reader is not None:
        return Table(str(path), reader(path))
    with path.open("rb") as file:
        start = file.read(1 << 20)
    if start.startswith(b"PAR1"):
        return Table(str(path), pl.read_parquet(path, glob=False))
    packed = path.suffix.lower() == ".gz"
    if not packed and encoding is None:
        return _read_text(path, path, start)
    content = _unpack(path) if packed else path.read_bytes()
    if encoding is not None:
        content = content.decode(encoding).encode()
    return _read_text(path, content, content[: 1 << 20])


def parquet_parts(folder: Path) -> list[Path]:
    """A folder's parts, Hive partitions included, with part 2 before part 10."""

    def natural(path: Path) -> list[str | int]:
        return [int(piece) if i % 2 else piece for i, piece in enumerate(re.split(r"(\d+)", str(path)))]

    def is_part(path: Path) -> bool:
        *partitions, name = path.relative_to(folder).parts
        return path.is_file() and name[0] not in "._" and all("=" in partition for partition in partitions)

    parts = sorted(filter(is_part, folder.rglob("*.parquet")), key=natural)
    if not parts:
        raise InputError(f"{folder} is a folder with no .parquet files in it.")
    return parts


def read_part(folder: Path, part: Path, rows: int | None = None) -> pl.DataFrame:
    """One part, with the columns that its partition stands for. Those stay text, so that 007 is not 7."""
    frame = pl.read_parquet(part, n_rows=rows, glob=False, hive_partitioning=False)
    for partition in part.relative_to(folder).parts[:-1]:
        name, value = map(unquote, partition.split("=", 1))
        if name not in frame.columns:
            label = None if value == "__HIVE_DEFAULT_PARTITION__" else value
            frame = frame.with_columns(pl.lit(label, pl.String).alias(name))
    return frame


def _unpack(path: Path) -> bytes:
    most = memory_limit() // 8
    content = bytearray()
    with gzip.open(path) as file:
        while len(content) <= most and (chunk := file.read(1 << 24)):
            content += chunk
    if len(content) > most:
        raise InputError(f"{path} unpacks to over {most / 1e9:.1f} GB, an eighth of the memory. Save it as Parquet.")
    return bytes(content)


def _require_room_to_unzip(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    require_memory(2 * size, f"Reading {path}", "Save it as Parquet.")


def _read_excel(path: Path) -> pl.DataFrame:
    with needs_extra("tables", "Reading an Excel file"):
        import fastexcel
    _require_room_to_unzip(path)
    try:
        sheets = pl.read_excel(path, sheet_id=0, infer_schema_length=None, raise_if_empty=False, drop_empty_rows=False)
    except fastexcel.FastExcelError as error:
        raise ValueError(error) from None
    filled = {name: sheet for name, sheet in sheets.items() if sheet.height}
    if len(filled) > 1:
        raise InputError(f"{path} has several sheets, {listing(filled)}. Save the one that you mean on its own.")
    return next(iter(filled.values()), pl.DataFrame())


def _read_stata(path: Path) -> pl.DataFrame:
    with needs_extra("tables", "Reading a Stata file"):
        import pandas
    return _frame(pandas.read_stata(path))


def _read_arrays(path: Path) -> pl.DataFrame:
    _require_room_to_unzip(path)
    with np.load(path, allow_pickle=False) as arrays:
        return _frame(dict(arrays))


def _read_text(path: Path, source: Path | bytes, start: bytes) -> Table:
    not_utf8 = "it is not UTF-8 text. Save it as CSV UTF-8, or give `encoding='cp1252'` or `encoding='utf-16'`"
    lines = start.decode("utf-8-sig", "replace").split("\n")
    skipped = next((i for i, line in enumerate(lines) if line.strip(',;\t\r" ')), None)
    if skipped is None:
        raise InputError(f"{path} is empty.")
    header = lines[skipped].strip("\r")
    if "\0" in header or "\ufffd" in header:
        raise InputError(f"{path} cannot be read: {not_utf8}.")
    if "\r" in header:
        raise InputError(f"{path} does not have ordinary line ends. Save it as CSV UTF-8.")
    separator = max(",;\t|", key="".join(header.split('"')[::2]).count)
    try:
        frame = pl.read_csv(source, separator=separator, infer_schema=False, skip_lines=skipped, glob=False)
    except pl.exceptions.PolarsError as error:
        cause = str(error).splitlines()[0][:200]
        if "more fields" in cause:
            cause = "a row has more fields than the header"
        elif "utf-8" in cause:
            cause = not_utf8
        elif '"' in cause or "malformed" in cause:
            cause = "a quotation mark is not closed, or stands inside an unquoted field"
        raise InputError(f"{path} cannot be read: {cause}. The line taken as its header is {header[:200]!r}.") from None
    # Polars leaves a header's doubled quotation marks doubled.
    names = next(csv.reader([header[: csv.field_size_limit()]], delimiter=separator))
    renames = {old: new for old, new in zip(frame.columns, names, strict=False) if '""' in old}
    decimal = decimal_mark(frame.get_columns()) if separator == ";" else "."
    return Table(str(path), frame.rename(renames), header, skipped + 2, decimal)


def _column(name: str, values: object) -> object:
    """Polars takes NumPy's times only in a few of their units."""
    if isinstance(values, np.ndarray) and values.dtype.kind in "mM" and np.datetime_data(values.dtype)[0] != "ns":
        return pl.Series(name, values.astype(f"{values.dtype.kind}8[us]"))
    return values


def _pandas_column(name: str, column: "pandas.Series") -> Any:
    if column.dtype.kind == "M" and column.dt.tz is not None:
        column = column.dt.tz_convert(None)
    if isinstance(column.dtype, np.dtype) and column.dtype != object:
        return _column(name, column.to_numpy())
    text = pl.Series(name, column.astype(str).to_numpy(object).tolist(), pl.String, strict=False)
    return text.scatter(np.flatnonzero(column.isna()), None)


def _frame(source: "pl.DataFrame | pl.LazyFrame | pandas.DataFrame | Mapping[str, object]") -> pl.DataFrame:
    if isinstance(source, pl.DataFrame):
        return source
    if isinstance(source, pl.LazyFrame):
        return source.collect()
    if isinstance(source, Mapping):
        return pl.DataFrame({str(name): _column(str(name), values) for name, values in source.items()}, strict=False)
    if not hasattr(source, "reset_index"):
        raise TypeError(f"a {type(source).__name__} is not a file name, a data frame or a dict of columns")
    named = [name for name in source.index.names if name is not None and name not in source.columns]
    columns = (source.reset_index(named) if named else source).items()
    # Column by column, since Polars needs PyArrow to convert a whole pandas frame.
    return pl.DataFrame([pl.Series(str(name), _pandas_column(str(name), column)) for name, column in columns])


def _named_columns(table: Table) -> Table:
    """Drop a saved index, and unnamed columns that are empty or only count the rows."""
    columns: dict[str, pl.Series] = {}
    for column in table.frame:
        name = re.sub(f"^'(?={FORMULA})", "", column.name.split("_duplicated_")[0].strip())
        if _NO_NAME.fullmatch(name):
            values = column.drop_nulls()
            if not (values.is_unique().all() or values.cast(pl.String).str.contains(r"^\d*$").all()):
                raise InputError(
                    f"{table.name} has a column with no name. The line taken as its header is {table.header!r}."
                )
        elif key(name) in columns:
            raise InputError(f"{table.name} has two columns named {name!r}.")
        elif not _INDEX.fullmatch(name):
            columns[key(name)] = column.alias(name)
    if not columns:
        raise InputError(f"{table.name} has no columns.")
    return replace(table, frame=pl.DataFrame(list(columns.values())))


def _in_every(marks: Iterable[pl.Series]) -> np.ndarray:
    return np.logical_and.reduce([mark.fill_null(False).to_numpy() for mark in marks])


def _holds(frame: pl.DataFrame, text: str) -> bool:
    return any(frame.lazy().select((pl.all() == text).any()).collect().row(0))


def _without_filler(table: Table) -> Table:
    """Drop wholly empty rows, and the header where it stands again because files were joined."""
    frame = table.frame
    last = frame[:, -1]
    is_text = [dtype == pl.String for dtype in frame.dtypes]
    filler = np.zeros(len(table), bool)
    # Each shows in one column, which spares most tables a look at the others.
    if last.null_count() or (is_text[-1] and (last < "!").any()):  # Blank text sorts before any other.
        filler |= _in_every(
            column.str.strip_chars().fill_null("") == "" if text else column.is_null()
            for column, text in zip(frame, is_text, strict=True)
        )
    if all(is_text) and (table.header or frame.width > 1) and _holds(frame, last.name):
        cells = [column.str.strip_chars("\ufeff '").str.to_lowercase() for column in frame]
        names = [name.lower() for name in frame.columns]
        headers = _in_every(column.is_in(names) for column in cells)
        reordered = headers & ~_in_every(column == name for column, name in zip(cells, names, strict=True))
        if reordered.any():
            raise table.error(reordered.argmax(), "the header stands again, with its columns in another order.")
        filler |= headers
    return table.take(np.flatnonzero(~filler)) if filler.any() else table
