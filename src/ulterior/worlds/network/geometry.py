"""The shapes of links: reading them, the angles at which they meet, and where they lie on the globe."""

from typing import NamedTuple

import numpy as np
import polars as pl

from ...data.tables import Table
from ...errors import InputError, needs_extra
from ...kernels.jit import Array, ranges
from ..globe import distances

_WGS_84 = ("EPSG:4326", "OGC:CRS84")


class Shapes(NamedTuple):
    """Link k passes through points[bounds[k] : bounds[k + 1]]. One with no shape has no points."""

    bounds: Array
    points: Array

    @classmethod
    def straight(cls, lines: Array) -> "Shapes":
        """From links × 2 ends × (x, y)."""
        return cls(2 * np.arange(len(lines) + 1), lines.reshape(-1, 2))

    @property
    def sizes(self) -> Array:
        return np.diff(self.bounds)

    @property
    def ends(self) -> Array:
        """2 × links × (x, y); NaN for a link with no shape."""
        places = np.where(self.sizes > 0, [self.bounds[:-1], self.bounds[1:] - 1], -1)
        return np.vstack([self.points, [np.nan, np.nan]])[places]

    def take(self, links: Array, is_reversed: Array | bool = False) -> "Shapes":
        sizes = self.sizes[links]
        along = ranges(np.zeros(len(links), np.int64), sizes)
        along = np.where(
            np.repeat(np.broadcast_to(is_reversed, len(links)), sizes), np.repeat(sizes, sizes) - 1 - along, along
        )
        return Shapes(np.append(0, np.cumsum(sizes)), self.points[np.repeat(self.bounds[links], sizes) + along])

    def filled(self, others: "Shapes") -> "Shapes":
        """With the others' shapes where it has none."""
        both = Shapes(
            np.append(self.bounds, self.bounds[-1] + others.bounds[1:]), np.vstack([self.points, others.points])
        )
        count = len(self.sizes)
        return both.take(np.arange(count) + count * (self.sizes == 0))

    def lines(self) -> list[Array]:
        return np.split(self.points, self.bounds[1:-1])

    def lengths(self, is_geographic: bool) -> Array:
        """By link: in km on the globe, and else in the points' own unit."""
        link = np.repeat(np.arange(len(self.sizes)), self.sizes)
        starts = np.flatnonzero(link[:-1] == link[1:])
        return np.bincount(link[starts], distances(self.points, starts, starts + 1, is_geographic), len(self.sizes))

    def headings(self, is_geographic: bool) -> Array:
        """2 × links, as complex numbers: the direction in which each leaves its tail, and that in which it arrives."""
        start, stop = self.points[:-1], self.points[1:]
        east, north = (stop - start).T
        if is_geographic:
            east = ((east + 180) % 360 - 180) * np.cos(np.radians((start + stop)[:, 1] / 2))
        pieces = np.append(east + 1j * north, 0)
        pieces[self.bounds[1:] - 1] = 0  # These join one link to the next.
        real = np.append(np.flatnonzero(pieces), len(pieces) - 1)  # A point that repeats has no direction.
        places = real[[np.searchsorted(real, self.bounds[:-1]), np.searchsorted(real, self.bounds[1:] - 1) - 1]]
        return np.where((places >= self.bounds[:-1]) & (places < self.bounds[1:]), pieces[places], 0)


def read_shapes(table: Table) -> Shapes | None:
    """From a column `geometry` of lines in well-known text. The parts of a MULTILINESTRING follow one another."""
    if not table.plays("geometry") or table["geometry"].dtype != pl.String:
        return None
    text = table["geometry"].str.strip_chars().str.replace(r"(?i)^(SRID=\d+;)?(.*EMPTY$)?", "").replace("", None)
    is_line = text.str.contains(r"(?i)^(MULTI)?LINESTRING")
    if not is_line.any():
        return None
    points = text.str.extract_all(r"[(,]\s*[^\s,()]+\s+[^\s,()]+")
    sizes = points.list.len().fill_null(0).to_numpy().astype(np.int64)
    pairs = points.filter(sizes > 0).explode(empty_as_null=False).str.extract_groups(r"([^\s,(]+)\s+(\S+)")
    numbers = pairs.struct.unnest().select(pl.all().cast(pl.Float64, strict=False)).to_numpy()
    bounds = np.append(0, np.cumsum(sizes))
    bad = text.is_not_null().to_numpy() & (~is_line.fill_null(True).to_numpy() | (sizes < 2))
    bad[np.searchsorted(bounds, np.flatnonzero(~np.isfinite(numbers).all(axis=1)), "right") - 1] = True
    if bad.any():
        raise table.error(
            bad.argmax(), f"the geometry {text[int(bad.argmax())][:60]!r} is not a LINESTRING of numbers."
        )
    return Shapes(bounds, numbers)


def is_geographic(crs: str) -> bool:
    if crs.upper() in _WGS_84:
        return True
    with needs_extra("maps", f"The coordinate system {crs[:40]!r}"):
        import pyproj
    try:
        return bool(pyproj.CRS(crs).is_geographic)
    except pyproj.exceptions.CRSError:
        raise InputError(
            f"{crs[:80]!r} is no coordinate system. Give `coordinates` as 'lonlat', 'projected' or as in 'EPSG:3035'."
        ) from None


def on_globe(points: Array, crs: str) -> Array:
    """As longitude and latitude, in WGS 84."""
    if crs.upper() in _WGS_84:
        return points
    is_geographic(crs)  # It refuses what cannot be converted.
    import pyproj

    return np.column_stack(pyproj.Transformer.from_crs(crs, 4326, always_xy=True).transform(*points.T))
