"""Telling files by their names, and writing them so that a failure never damages what was there."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

import polars as pl

from ..errors import InputError
from .labels import FORMULA

FilePath = str | os.PathLike[str]


def file_ending(source: object, *suffixes: str) -> Path | None:
    """The source as a path, if it is one with any of these suffixes, in whatever case."""
    if isinstance(source, str | os.PathLike) and Path(source).suffix.lower() in suffixes:
        return Path(source)
    return None


def _beside(path: Path) -> Path:
    return path.with_name(f".{path.name[:100]}.{secrets.token_hex(4)}.tmp")


def _refusal(path: FilePath, error: OSError) -> InputError:
    return InputError(f"{path} cannot be written: {error.strerror or error}.")


def check_writable(path: FilePath) -> None:
    """Find out now, and not after a long fit, that `path` cannot be written."""
    target = Path(path).resolve()
    if target.is_dir():
        raise InputError(f"{path} is a folder. Give a file name.")
    if Path(path).exists() and not (Path(path).is_file() and os.access(target, os.W_OK)):
        raise InputError(f"{path} cannot be written: it is read-only, or not an ordinary file.")
    try:
        trial = _beside(target)
        trial.touch(exist_ok=False)
        trial.unlink()
    except OSError as error:
        raise _refusal(path, error) from None


@contextmanager
def replacing(path: FilePath) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` once it is whole and on disk."""
    check_writable(path)
    target = Path(path).resolve()
    draft = _beside(target)
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise _refusal(path, error) from None
    except pl.exceptions.PolarsError as error:  # which is how a full disk reaches us through its writers
        raise InputError(f"{path} cannot be written: {str(error).splitlines()[0]}.") from None
    finally:
        draft.unlink(missing_ok=True)


def write_text(text: str, path: FilePath) -> None:
    with replacing(path) as file:
        file.write(text.encode())


def as_csv(frame: pl.DataFrame) -> pl.DataFrame:
    """The frame with any text that a spreadsheet would run as a formula made harmless."""

    def defuse(text: pl.Series) -> pl.Series:
        risky = text.str.contains(f"^({FORMULA})").fill_null(False)
        return ("'" + text).zip_with(risky, text) if risky.any() else text

    names = defuse(pl.Series(frame.columns, dtype=pl.String))
    columns = (defuse(column) if column.dtype == pl.String else column for column in frame)
    return pl.DataFrame([column.alias(name) for column, name in zip(columns, names, strict=True)])


def write_table(frame: pl.DataFrame, path: FilePath) -> None:
    """Write Parquet if the name ends in .parquet, and otherwise CSV."""
    suffix = Path(path).suffix.lower()
    with replacing(path) as file:
        if suffix == ".parquet":
            frame.write_parquet(file)
        else:
            as_csv(frame).write_csv(file, separator="\t" if suffix == ".tsv" else ",")
