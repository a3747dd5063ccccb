"""The flat, equal-area surface on which everything is measured."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import geopandas as gpd
import numpy as np
import pyproj
import shapely
from affine import Affine
from rasterio.windows import Window

from mmseg_mining.geo.grid import Grid
from mmseg_mining.geo.projection import (
    LON_LAT,
    WGS84,
    apply_affine,
    equal_area_crs,
    metres_per_unit,
    reproject,
)
from mmseg_mining.geo.shapes import densified, repaired, spans, touching_groups

SQUARE_METRES_PER_HECTARE = 10_000
# An edge that is straight in one CRS bends in another: over this many metres, by under a mm.
LONGEST_EDGE = 100
# Shapes the size of countries get longer edges, of this share of the widest.
EDGES_ACROSS = 5000
UPSIDE_DOWN = Affine.scale(1, -1)


@dataclass(frozen=True)
class Plane:
    """Metres in a Lambert azimuthal projection centred on the work, with north up.

    A map with no CRS gets a plane with none: its units are pixels, and it has no hectares.
    """

    crs: pyproj.CRS | None
    longitude: float = 0

    @classmethod
    def around(cls, centres: Sequence[tuple[float, float]]) -> "Plane":
        return cls(equal_area_crs(centres), centres[0][0])

    @classmethod
    def of_grids(cls, grids: Sequence[Grid]) -> "Plane":
        return cls.around([grid.centre() for grid in grids]) if grids[0].crs else cls(None)

    def from_pixels(self, geometry: np.ndarray, grid: Grid) -> np.ndarray:
        if pixel_size := grid.pixel_size():
            geometry = densified(geometry, max(1, LONGEST_EDGE / pixel_size))
        return repaired(self.move_vertices(geometry, grid))

    def move_vertices(self, geometry: np.ndarray, grid: Grid) -> np.ndarray:
        """As `from_pixels`, for geometry that is dense already, and vertex for vertex."""
        return grid.to_map(geometry, self.crs) if self.crs else apply_affine(geometry, UPSIDE_DOWN)

    def to_map_of(self, geometry: np.ndarray, grid: Grid) -> np.ndarray:
        if self.crs is None:
            return apply_affine(geometry, grid.transform @ UPSIDE_DOWN)
        return self.to_crs(geometry, grid.crs)

    def outline(self, grid: Grid) -> shapely.Geometry:
        return self.from_pixels(np.array([grid.outline]), grid)[0]

    def from_crs(self, geometry: np.ndarray, crs: pyproj.CRS) -> np.ndarray:
        edge = max(
            LONGEST_EDGE / metres_per_unit(crs), spans(geometry).max(initial=0) / EDGES_ACROSS
        )
        dense = shapely.segmentize(geometry, edge)
        return repaired(reproject(dense, crs, self.crs))

    def cover_of(self, features: gpd.GeoDataFrame) -> shapely.Geometry:
        """All the ground under some features, as one shape."""
        return shapely.union_all(self.from_crs(features.geometry.to_numpy(), features.crs))

    def to_crs(self, geometry: np.ndarray, crs: Any) -> np.ndarray:
        return repaired(reproject(geometry, self.crs, crs, near_longitude=self.longitude))

    def lon_lat(self, points: np.ndarray) -> np.ndarray:
        """The coordinates of all the vertices, (n, 2)."""
        return shapely.get_coordinates(reproject(points, self.crs, LON_LAT))

    def stretch(self, geometry: np.ndarray | shapely.Geometry) -> float:
        """How many times longer one direction can look than another, around some geometry."""
        farthest = np.hypot(*shapely.get_coordinates(geometry).T).max(initial=0)
        return 1 / max(1 - (farthest / (2 * WGS84.a)) ** 2, 0.01)

    def can_hold(self, geometry: np.ndarray, crs: pyproj.CRS) -> bool:
        """Not large shapes on the far side of the globe, which the plane stretches into its rim."""
        wide = LONGEST_EDGE * EDGES_ACROSS / metres_per_unit(crs)
        large = shapely.segmentize(geometry[spans(geometry) > wide], wide)
        distances = np.hypot(*shapely.get_coordinates(reproject(large, crs, self.crs)).T)
        return bool((distances < 1.95 * WGS84.a).all())

    def hectares(self, area: float | None) -> float | None:
        if area is None or self.crs is None:
            return None
        return round(max(float(area), 0) / SQUARE_METRES_PER_HECTARE, 6)

    def pixel_areas(self, grid: Grid, window: Window) -> np.ndarray:
        """Each pixel's square metres, (H, W): exact on a lattice, and smooth in between."""
        (top, bottom), (left, right) = window.toranges()
        rows, cols = np.linspace(top, bottom, 5), np.linspace(left, right, 5)
        y, x = np.meshgrid(rows, cols, indexing="ij")
        areas = shapely.area(grid.to_map(shapely.box(x - 0.5, y - 0.5, x + 0.5, y + 0.5), self.crs))
        down, across = (_quartic_weights(count) for count in (bottom - top, right - left))
        return down @ areas @ across.T


def _quartic_weights(pixels: int) -> np.ndarray:
    """(pixels, 5): from values at five even steps along a window to its pixels' centres."""
    centres = (np.arange(pixels) + 0.5) / pixels
    return np.vander(centres, 5) @ np.linalg.inv(np.vander(np.linspace(0, 1, 5)))


def local_planes(points: np.ndarray, crs: Any) -> Iterator[tuple[np.ndarray, Plane]]:
    """Which points lie in each square degree, and a plane there. So near, lengths are true too."""
    places = shapely.get_coordinates(reproject(points, crs, LON_LAT))
    cells, cell_of = np.unique(places.round(), axis=0, return_inverse=True)
    for index, (lon, lat) in enumerate(cells):
        yield cell_of.ravel() == index, Plane.around([(lon, lat)])


def merge_grids(grids: Sequence[Grid]) -> list[Grid]:
    """Grids that cover the same ground and do not touch, each in the pixels of its first member."""
    merged, plane = list(grids), Plane.of_grids(grids)
    while len(merged) > 1:
        outlines = np.array([plane.outline(grid) for grid in merged])
        groups = touching_groups(outlines, merged[0].pixel_size() or 0)
        if len(set(groups)) == len(merged):
            break
        members = [np.flatnonzero(groups == group) for group in dict.fromkeys(groups)]
        merged = [merged[own[0]].around(outlines[own], plane.crs) for own in members]
    return merged
