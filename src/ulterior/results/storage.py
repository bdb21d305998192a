"""The model file: an uncompressed ZIP of `model.json` and NumPy arrays. It never holds code.

The JSON is {"format": "ulterior", "version": 2, "model": value}. A value is JSON's own, a list (read
as a tuple), or an object with one key that names its type: "array", "dict", "series", "frame", or one
of `_TYPES` with its fields. A new field needs a default and a new version; a renamed one, a migration here too.
"""

import dataclasses
import importlib
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from ..data.files import FilePath, replacing
from ..errors import InputError

# Version 1 lacks `normalised` and `scattered` in `Settings`, and `profile` and `verdict` in `SimulatorFit`.
VERSION = 2
_TYPES = {
    "Table": "data.tables",
    "Source": "data.features",
    "Selection": "data.features",
    "Dynamics": "kernels.dynamics",
    "Starts": "interfaces",
    "Tally": "interfaces",
    "Coding": "tabular.coding",
    "Past": "tabular.world",
    "World": "tabular.world",
    "Network": "network.network",
    "Effects": "rewards.terms",
    "Neural": "rewards.terms",
    "Apprentice": "methods.estimate",
    "Estimate": "methods.estimate",
    "Record": "results.record",
    "Fit": "results.fit",
    "Mixture": "results.mixture",
    "Spaces": "simulator.spaces",
    "Scaling": "simulator.spaces",
    "Settings": "simulator.settings",
    "LearnedReward": "simulator.reward",
    "Agent": "simulator.agent",
    "SimulatorFit": "simulator.result",
}


def _encode(value: Any, arrays: dict[int, tuple[int, Any]]) -> Any:
    if isinstance(value, np.ndarray):
        return {"array": arrays.setdefault(id(value), (len(arrays), value))[0]}
    if isinstance(value, pl.Series):
        plain = (value.dtype.is_numeric() or value.dtype == pl.Boolean) and not value.null_count()
        return {"series": [value.name, _encode(value.to_numpy(), arrays) if plain else value.to_list()]}
    if isinstance(value, pl.DataFrame):
        return {"frame": [_encode(column, arrays) for column in value]}
    if (name := type(value).__name__) in _TYPES:
        fields = getattr(value, "_fields", None) or [field.name for field in dataclasses.fields(value)]
        return {name: {field: _encode(getattr(value, field), arrays) for field in fields}}
    if isinstance(value, Mapping):
        return {"dict": {key: _encode(item, arrays) for key, item in value.items()}}
    if isinstance(value, tuple | list):
        return [_encode(item, arrays) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _decode(value: Any, archive: zipfile.ZipFile, arrays: dict[int, Any]) -> Any:
    if not isinstance(value, dict):
        return tuple(_decode(item, archive, arrays) for item in value) if isinstance(value, list) else value
    [(kind, body)] = value.items()
    if kind == "array":
        if body not in arrays:
            with archive.open(f"{body}.npy") as file:
                arrays[body] = np.lib.format.read_array(file, allow_pickle=False)
                if file.read(1):  # Reading to the end also checks the checksum.
                    raise ValueError("an array is longer than it says")
        return arrays[body]
    if kind == "series":
        return pl.Series(body[0], body[1] if isinstance(body[1], list) else _decode(body[1], archive, arrays))
    if kind == "frame":
        return pl.DataFrame(list(_decode(body, archive, arrays)))
    fields = {name: _decode(item, archive, arrays) for name, item in body.items()}
    if kind == "dict":
        return fields
    return getattr(importlib.import_module(f"ulterior.{_TYPES[kind]}"), kind)(**fields)


def save(model: Any, path: FilePath) -> None:
    arrays: dict[int, tuple[int, Any]] = {}
    text = json.dumps({"format": "ulterior", "version": VERSION, "model": _encode(model, arrays)})
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo("model.json"), text)
        for number, array in arrays.values():
            with archive.open(f"{number}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)


def read(path: FilePath) -> Any:
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}.") from None
    try:
        with file, zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            if any(member.compress_type for member in members) or sum(m.file_size for m in members) > file.seek(0, 2):
                raise ValueError("it unpacks to more than its own size, and model files are not compressed")
            content = json.loads(archive.read("model.json"))
            if content["format"] != "ulterior":
                raise ValueError("it is another program's")
            if (version := content["version"]) in range(1, VERSION + 1):
                return _decode(content["model"], archive, {})
    except InputError:  # A missing extra is not damage.
        raise
    except Exception as error:  # Damage can surface as nearly any exception.
        raise InputError(f"{path} is not an ulterior model, or is damaged ({error}).") from None
    raise InputError(
        f"{path} has format version {version}, and this ulterior reads up to version {VERSION}. Upgrade ulterior."
    )
