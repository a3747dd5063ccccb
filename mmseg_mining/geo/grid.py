"""Where a raster's pixels lie, and how to cut them into windows."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pyproj
import shapely
from affine import Affine
from rasterio.crs import CRS
from rasterio.windows import Window, subdivide

from mmseg_mining.geo.projection import LON_LAT, WGS84, apply_affine, reproject

# A pixel size within this factor of the wanted one is left as it is.
PIXEL_SIZE_TOLERANCE = 1.2


@dataclass(frozen=True)
class Grid:
    """A raster's size, its pixel-to-map transform, and the map's CRS if it has one."""

    height: int
    width: int
    transform: Affine
    crs: CRS | None

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def whole(self) -> Window:
        return Window(0, 0, self.width, self.height)

    @property
    def outline(self) -> shapely.Polygon:
        """The edge in pixel coordinates, with enough points to bend under reprojection."""
        return shapely.box(0, 0, self.width, self.height).segmentize(max(self.shape) / 32)

    def cut(self, window: Window) -> "Grid":
        shift = Affine.translation(window.col_off, window.row_off)
        return Grid(window.height, window.width, self.transform @ shift, self.crs)

    def around(self, geometry: np.ndarray, crs: pyproj.CRS | CRS | None) -> "Grid":
        """The same pixels, over just enough ground to hold some geometry."""
        bounds = shapely.total_bounds(self.to_pixels(geometry, crs)).round(2)
        (left, top), (right, bottom) = np.floor(bounds[:2]), np.ceil(bounds[2:])
        return self.cut(Window(*map(int, (left, top, right - left, bottom - top))))

    def resized(self, height: int, width: int) -> "Grid":
        """The same ground in another number of pixels."""
        stretch = Affine.scale(self.width / width, self.height / height)
        return replace(self, height=height, width=width, transform=self.transform @ stretch)

    def thinned(self, pixels: float) -> "Grid":
        """The same ground in at most about so many pixels."""
        zoom = min((pixels / (self.height * self.width)) ** 0.5, 1)
        return self if zoom == 1 else self._zoomed(zoom, zoom)

    def at_pixel_size(self, metres: float | None, square: bool = True) -> "Grid":
        """The same ground at about this pixel size; this grid, if either size is unknown.

        Without `square`, the pixels keep their shape, and only their area changes.
        """
        if not metres or not (size := self.pixel_size()):
            return self
        zooms = np.divide(self.pixel_sides() if square else (size, size), metres)
        is_near = (zooms > 1 / PIXEL_SIZE_TOLERANCE) & (zooms < PIXEL_SIZE_TOLERANCE)
        return self if is_near.all() else self._zoomed(*zooms)

    def _zoomed(self, down: float, across: float) -> "Grid":
        return self.resized(max(1, round(self.height * down)), max(1, round(self.width * across)))

    def to_map(self, geometry: np.ndarray, crs: pyproj.CRS | CRS | None) -> np.ndarray:
        """Geometry in pixel coordinates to `crs`. Without a CRS, to this grid's own map."""
        on_map = apply_affine(geometry, self.transform)
        return on_map if crs is None else reproject(on_map, self.crs, crs)

    def to_pixels(self, geometry: np.ndarray, crs: pyproj.CRS | CRS | None) -> np.ndarray:
        """The inverse of `to_map`."""
        if crs is not None:
            centre_x, _ = self.transform @ (self.width / 2, self.height / 2)
            geometry = reproject(geometry, crs, self.crs, near_longitude=centre_x)
        return apply_affine(geometry, ~self.transform)

    def centre(self) -> tuple[float, float]:
        """Longitude and latitude of the middle."""
        point = self.to_map(shapely.points([[self.width / 2, self.height / 2]]), LON_LAT)[0]
        return point.x, point.y

    def pixel_size(self) -> float | None:
        """Side, in true ground metres, of a square as large as the middle pixel."""
        if self.crs is None:
            return None
        x, y = self.width / 2, self.height / 2
        pixel = self.to_map(np.array([shapely.box(x, y, x + 1, y + 1)]), LON_LAT)[0]
        return abs(WGS84.geometry_area_perimeter(pixel)[0]) ** 0.5

    def pixel_sides(self) -> tuple[float, ...]:
        """The middle pixel's height and width in true ground metres. Empty with no CRS."""
        if self.crs is None:
            return ()
        x, y = self.width / 2, self.height / 2
        steps = shapely.linestrings([[(x, y), (x, y + 1)], [(x, y), (x + 1, y)]])
        return tuple(map(WGS84.geometry_length, self.to_map(steps, LON_LAT)))


def blocks(area: Window, size: int) -> list[Window]:
    """Cover `area` once, row by row. Blocks at its right and bottom edges may be smaller."""
    return subdivide(area, size, size)


def grown(window: Window, margin: int, grid: Grid) -> Window:
    """A window with a margin all round, as far as the grid goes."""
    col, row, width, height = window.flatten()
    larger = Window(col - margin, row - margin, width + 2 * margin, height + 2 * margin)
    return larger.intersection(grid.whole)


def rescaled(window: Window, source: Grid, target: Grid) -> Window:
    """The smallest window of `target` that holds one of `source`, which has the same ground."""
    spans = zip(window.toranges(), source.shape, target.shape, strict=True)
    return Window.from_slices(*((a * new // old, -(-b * new // old)) for (a, b), old, new in spans))


def window_around(shape: shapely.Geometry, grid: Grid) -> Window | None:
    """The whole pixels under the bounds of a shape in pixel coordinates, within the grid."""
    if shape.is_empty:
        return None
    left, top, right, bottom = np.clip(shape.bounds, 0, [grid.width, grid.height] * 2)
    rows, cols = (math.floor(top), math.ceil(bottom)), (math.floor(left), math.ceil(right))
    return Window.from_slices(rows, cols) if rows[0] < rows[1] and cols[0] < cols[1] else None


def within(window: Window, outer: Window) -> tuple[slice, slice]:
    """The slices that take `window` out of an array that holds `outer`."""
    row, col = window.row_off - outer.row_off, window.col_off - outer.col_off
    return slice(row, row + window.height), slice(col, col + window.width)


def window_box(window: Window) -> shapely.Polygon:
    (top, bottom), (left, right) = window.toranges()
    return shapely.box(left, top, right, bottom)
