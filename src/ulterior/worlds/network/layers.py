"""Links as a GIS holds them: GeoJSON, GeoPackage and shapefiles."""

import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from ...data.files import file_ending
from ...data.tables import Table
from ...errors import InputError, listing, needs_extra

_FORMATS = {".geojson": b"{", ".gpkg": b"SQLite format 3", ".shp": b"\0\0\x27\n"}  # and how each begins


class Layer(NamedTuple):
    table: Table  # with `geometry` as well-known text or, for points, with x and y
    crs: str | None


def is_layer(source: object) -> bool:
    return file_ending(source, *_FORMATS) is not None


def read_layer(path: Path, kind: str) -> Layer:
    """The file's only layer, or its only one whose geometry is of this `kind`: "LineString" or "Point"."""
    with needs_extra("maps", f"Reading {path.suffix} files"):
        import pyogrio
        import shapely
    try:
        with warnings.catch_warnings(action="ignore"):
            path = path.resolve(strict=True)
            with path.open("rb") as file:
                start = file.read(200).lstrip(b"\xef\xbb\xbf \t\r\n")
            # GDAL goes by what a file holds, and some of its formats point to other files.
            if not start.startswith(_FORMATS[path.suffix.lower()]):
                raise InputError(f"{path} does not hold what its name ends in.")
            layers = pyogrio.list_layers(path).tolist()
            names = [name for name, shape in layers if len(layers) == 1 or kind in str(shape)]
            if len(names) != 1:
                raise InputError(f"{path} must have one layer of {kind}s, and it has {listing(names) or 'none'}.")
            meta, _, geometry, columns = pyogrio.raw.read(path, layer=names[0], force_2d=True)
    except (OSError, pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise InputError(f"{path} cannot be read: {error}") from None
    frame = {name: _column(values) for name, values in zip(meta["fields"], columns, strict=True)}
    shapes = shapely.from_wkb(geometry)
    if kind == "Point":
        frame |= {"x": pl.Series(shapely.get_x(shapes)), "y": pl.Series(shapely.get_y(shapes))}
    else:
        frame["geometry"] = pl.Series(shapely.to_wkt(shapes, rounding_precision=-1).tolist(), dtype=pl.String)
    return Layer(Table(str(path), pl.DataFrame(frame)), meta["crs"])


def _column(values: np.ndarray) -> pl.Series:
    if values.dtype.kind in "biuf":
        return pl.Series(values, nan_to_null=True)
    listed = (value.tolist() if isinstance(value, np.ndarray) else value for value in values.tolist())
    return pl.Series([None if value is None else str(value) for value in listed], dtype=pl.String)
