"""A GeoTIFF, as a table of the cells that some bins make."""

import warnings
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import polars as pl

from ..errors import InputError, needs_extra
from ..machine import require_memory
from .files import file_ending
from .tables import Table, key


def is_raster(source: object) -> bool:
    return file_ending(source, ".tif", ".tiff") is not None


def read_raster(path: Path, widths: Mapping[str, float], is_geographic: bool, categories: Collection[str]) -> Table:
    """A column for each band: a cell's mean or, for one of the `categories`, its commonest value.

    Longitude and latitude are converted. Other coordinates are taken to be the raster's own.
    """
    if len(widths) != 2:
        raise InputError(f"{path} is a raster, so the track needs `bins` for its x and its y, in that order.")
    with needs_extra("maps", "Reading a GeoTIFF"):
        import rasterio
        from rasterio.warp import Resampling, reproject, transform_bounds

    across, up = widths.values()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            rasterio.open(path.resolve(strict=True), driver="GTiff") as raster,
        ):
            own = raster.crs or rasterio.CRS.from_epsg(4326 if is_geographic else 3857)
            if own.is_geographic and not is_geographic:
                raise InputError(
                    f"{path} is in longitude and latitude. If the track is too, give `coordinates='lonlat'`."
                )
            target = rasterio.CRS.from_epsg(4326) if is_geographic else own
            left, bottom, right, top = np.divide(transform_bounds(own, target, *raster.bounds), [across, up] * 2)
            columns = np.arange(np.floor(left + 1e-6), np.ceil(right - 1e-6))
            rows = np.arange(np.floor(min(bottom, top) + 1e-6), np.ceil(max(bottom, top) - 1e-6))[::-1]
            job = f"{path}, as {len(columns):,} × {len(rows):,} cells,"
            require_memory(200.0 * len(columns) * len(rows), job, "Crop it, or use wider `bins`.")
            grid = rasterio.Affine(across, 0, columns[0] * across, 0, -up, (rows[0] + 1) * up)
            bands = {}
            for band, description in enumerate(raster.descriptions, 1):
                name = description or (path.stem if raster.count == 1 else f"{path.stem}_{band}")
                is_category = {key(name), f"next_{key(name)}"} & set(map(key, categories))
                require_memory(16.0 * raster.width * raster.height, str(path), "Crop it.")
                pixels = raster.read(band, masked=True).astype(float).filled(np.nan)
                cells = np.full((len(rows), len(columns)), np.nan)
                reproject(
                    pixels * raster.scales[band - 1] + raster.offsets[band - 1],
                    cells,
                    src_transform=raster.transform,
                    src_crs=own,
                    src_nodata=np.nan,
                    dst_transform=grid,
                    dst_crs=target,
                    dst_nodata=np.nan,
                    resampling=Resampling.mode if is_category else Resampling.average,
                )
                bands[name] = cells.ravel()
    except (OSError, rasterio.errors.RasterioError) as error:
        raise InputError(f"{path} cannot be read as a GeoTIFF: {error}") from None
    centres = np.meshgrid((columns + 0.5) * across, (rows + 0.5) * up)
    frame = pl.DataFrame({**{name: along.ravel() for name, along in zip(widths, centres, strict=True)}, **bands})
    frame = frame.drop_nans()
    if frame.is_empty():
        raise InputError(f"{path} has no cell with a value in every band.")
    return Table(str(path), frame)
