"""Values by link, and routes, as GeoJSON."""

import numpy as np

from ...data.plain import plain
from ...data.tables import Table
from .drawing import segments
from .geometry import on_globe
from .streets import Streets

# With no such member a GIS would take metres for degrees. This one says that the place is not known.
_UNKNOWN_CRS = {"type": "name", "properties": {"name": 'LOCAL_CS["unknown"]'}}


def geojson(network: Streets, table: Table) -> dict[str, object]:
    frame, shapes = segments(network, table)
    if network.crs is not None:
        shapes = shapes._replace(points=on_globe(shapes.points, network.crs))
    features = []
    for row, line in zip(frame.iter_rows(named=True), shapes.lines(), strict=False):
        geometry = {"type": "LineString", "coordinates": line.tolist()} if np.isfinite(line).all() else None
        features.append({"type": "Feature", "geometry": geometry, "properties": plain(row)})
    place = {} if network.geographic or network.crs is not None else {"crs": _UNKNOWN_CRS}
    return {"type": "FeatureCollection", **place, "features": features}
