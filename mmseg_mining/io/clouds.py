"""Cloud and shadow masks, and any other ground that the user outlines as hidden."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import shapely
from rasterio.windows import Window

from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.geo.grid import Grid
from mmseg_mining.geo.plane import Plane
from mmseg_mining.geo.shapes import burn
from mmseg_mining.io.masks import NOT_A_NUMBER, Mask, code_name
from mmseg_mining.io.rasters import is_raster
from mmseg_mining.io.vectors import Layer

HiddenPixels = Callable[[Window], np.ndarray]

# Sentinel-2's scene classes: no data, defective, cloud shadow, two of cloud, cirrus, snow.
SCL_HIDDEN = (0, 1, 3, 8, 9, 10, 11)
SCL_CLASSES = range(12)
# The bits of Landsat's QA_PIXEL: fill, dilated cloud, cirrus, cloud, shadow, snow.
QA_PIXEL_HIDDEN = 0b111111


class CloudMask:
    """Polygons, or a raster on any grid. Ground beyond its edge is not hidden.

    Args:
        source: The file.
        values: The raster values that hide the ground, where they cannot be told from the file.
    """

    def __init__(self, source: PathLike, values: Sequence[int] | None = None) -> None:
        self._path = Path(source)
        self._layer = None if is_raster(self._path) else Layer.read(source).check_polygons()
        if not self._layer:
            with Mask(self._path) as mask:
                self._grid = mask.grid
                self._values = list(values or _hiding_values(mask))

    def check_overlap(self, ground: shapely.Geometry, plane: Plane) -> None:
        if self._layer:
            cover = plane.cover_of(self._layer.features).convex_hull
        else:
            cover = plane.outline(self._grid) if self._grid.crs else ground
        if not (cover.is_empty or cover.intersects(ground)):
            raise InputError(
                self._path,
                "does not overlap the imagery.",
                "Open both in a GIS, and check that it is the right mask and has the right CRS.",
            )

    def check_fits(self, scene: object, grid: Grid) -> None:
        is_placed = grid.crs and (self._layer or self._grid.crs)
        if not is_placed and (self._layer or self._grid.shape != grid.shape):
            raise InputError(
                scene,
                f"cannot be laid over {self._path}: one of them has no coordinate system.",
                "Georeference both, or give a mask raster of the scene's size.",
            )

    def on_grid(self, grid: Grid) -> HiddenPixels:
        """A function that says which pixels of a window of `grid` are hidden."""
        if self._layer:
            shapes = self._layer.on_grid(grid)
            return lambda window: burn(shapes, window) > 0
        mask = Mask(self._path)  # it closes with the function
        return lambda window: np.isin(mask.read(grid, window), self._values)


def _hiding_values(mask: Mask) -> Sequence[int]:
    values, name = set(mask.contents().counts) - {NOT_A_NUMBER}, mask.path.stem.casefold()
    if values <= {0, 1, 255}:
        return (1, 255)
    if "qa_pixel" in name:
        return [value for value in values if value & QA_PIXEL_HIDDEN]
    # Fmask's classes end at 4, which is cloud there and vegetation here; 5 is SCL's bare soil.
    if re.search(r"(?<![a-z])scl(?![a-z])", name) or {4, 5} <= values <= set(SCL_CLASSES):
        return SCL_HIDDEN
    shown = ", ".join(map(code_name, sorted(values)[:12]))
    raise InputError(
        mask.path,
        f"is neither a mask of 0 and 1, nor SCL or QA_PIXEL by name: it holds {shown}.",
        "List the values that hide the ground with --mask-values; for SCL they are "
        f"{','.join(map(str, SCL_HIDDEN))}.",
    )
