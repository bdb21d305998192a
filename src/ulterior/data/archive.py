"""A document of plain data in a file: an uncompressed ZIP of `model.json` and NumPy arrays. It never holds code.

The JSON is {"format": "ulterior", "version": N, "model": document}. In the document, {"$array": k} stands for the
member `k.npy`, {"$series": [name, values]} for a column and {"$frame": [series, …]} for a table. Any other key
that starts with `$` has it doubled.
"""

import json
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import polars as pl

from ..errors import InputError
from ..forks import require_unforked
from ..kernels.jit import Array
from .files import FilePath, replacing

VERSION = 3
Document = dict[str, Any]


def _encode(value: object, arrays: list[Array]) -> object:
    if isinstance(value, np.ndarray):
        arrays.append(value)
        return {"$array": len(arrays) - 1}
    if isinstance(value, pl.Series):
        is_plain = (value.dtype.is_numeric() or value.dtype == pl.Boolean) and not value.null_count()
        return {"$series": [value.name, _encode(value.to_numpy(), arrays) if is_plain else value.to_list()]}
    if isinstance(value, pl.DataFrame):
        return {"$frame": [_encode(column, arrays) for column in value]}
    if isinstance(value, Mapping):
        return {f"${key}" if key[:1] == "$" else key: _encode(item, arrays) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def decode(value: Any, array: Callable[[int], Array]) -> Any:
    """Plain data from its JSON, with lists as tuples."""
    if isinstance(value, list):
        return tuple(decode(item, array) for item in value)
    if not isinstance(value, dict):
        return value
    if "$array" in value:
        return array(value["$array"])
    if "$series" in value:
        name, values = value["$series"]
        return pl.Series(name, values if isinstance(values, list) else decode(values, array))
    if "$frame" in value:
        return pl.DataFrame(list(decode(value["$frame"], array)))
    return {key.removeprefix("$"): decode(item, array) for key, item in value.items()}


def write(document: Document, path: FilePath) -> None:
    arrays: list[Array] = []
    text = json.dumps({"format": "ulterior", "version": VERSION, "model": _encode(document, arrays)})
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("model.json"), text)
        for number, array in enumerate(arrays):
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


@contextmanager
def reading(path: FilePath) -> Iterator[tuple[int, Any, Callable[[int], Array]]]:
    """The file's version, its JSON and a reader of its arrays. Any failure in the block counts as damage."""
    require_unforked()
    try:
        file = open(path, "rb")  # noqa: SIM115 (a missing file is not a damaged one)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None

    def array(number: int) -> Array:
        with archive.open(f"{number}.npy") as member:
            values = np.lib.format.read_array(member, allow_pickle=False)
            if member.read(1):  # Reading to the end also checks the checksum.
                raise ValueError("an array is longer than it says")
        return values

    try:
        with file, zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            size = sum(member.file_size for member in members)
            if any(member.compress_type for member in members) or size > file.seek(0, 2):
                raise ValueError("it unpacks to more than its own size, and model files are not compressed")
            content = json.loads(archive.read("model.json"))
            if content["format"] != "ulterior":
                raise ValueError("it is another program's")
            if content["version"] not in range(1, VERSION + 1):
                raise InputError(
                    f"{path} has format version {content['version']}, and this ulterior reads up to version "
                    f"{VERSION}. Upgrade ulterior."
                )
            yield content["version"], content["model"], array
    except InputError:  # A missing extra is not damage.
        raise
    except Exception as error:  # Damage can surface as nearly any exception.
        raise InputError(f"{path} is not an ulterior model, or is damaged ({error}).") from None
