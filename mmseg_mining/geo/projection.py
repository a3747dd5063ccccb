"""Moving geometry between coordinate systems. Geometry comes and goes as arrays."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyproj
import shapely
from affine import Affine

LON_LAT = pyproj.CRS("EPSG:4326")
WGS84 = pyproj.Geod(ellps="WGS84")


def apply_affine(geometry: np.ndarray, transform: Affine) -> np.ndarray:
    return shapely.transform(geometry, lambda x, y: transform @ (x, y), interleaved=False)


def reproject(
    geometry: np.ndarray, source: Any, target: Any, near_longitude: float | None = None
) -> np.ndarray:
    """Move vertices from one CRS to another.

    In a lon/lat target, longitudes are kept within half a turn of `near_longitude`, so that
    ground across the antimeridian stays in one piece.
    """
    transformer = _transformer(source.to_wkt(), target.to_wkt())

    def move(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        x, y = transformer.transform(x, y)
        if near_longitude is not None and target.is_geographic:
            x = x - 360 * np.round((x - near_longitude) / 360)
        return x, y

    return shapely.transform(geometry, move, interleaved=False)


def metres_per_unit(crs: pyproj.CRS) -> float:
    """Roughly: for choosing tolerances, and not for measuring."""
    return 111_000 if crs.is_geographic else crs.axis_info[0].unit_conversion_factor


def equal_area_crs(centres: Sequence[tuple[float, float]]) -> pyproj.CRS:
    """A CRS in metres around the given (lon, lat) points, true to area all over the globe."""
    lon, lat = np.radians(centres).T
    mean_lon, mean_lat = np.degrees([np.angle(np.exp(1j * lon).sum()), lat.mean()])
    return pyproj.CRS(f"+proj=laea +lon_0={mean_lon} +lat_0={mean_lat} +datum=WGS84 +units=m")


@lru_cache(maxsize=64)
def _transformer(source_wkt: str, target_wkt: str) -> pyproj.Transformer:
    return pyproj.Transformer.from_crs(source_wkt, target_wkt, always_xy=True)
