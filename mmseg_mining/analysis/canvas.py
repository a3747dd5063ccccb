"""A small north-up picture of the plane, for a map of any size."""

import numpy as np
import pyproj
import shapely
from affine import Affine
from rasterio.enums import Resampling
from rasterio.features import rasterize
from rasterio.warp import reproject

from mmseg_mining.geo.classes import IGNORE
from mmseg_mining.geo.plane import Plane
from mmseg_mining.geo.projection import apply_affine
from mmseg_mining.geo.shapes import polygon_parts, small_pieces
from mmseg_mining.io.scene import Scene

LONG_SIDE = 1400
SHORTEST_SIDE = 280


class Canvas:
    """Class ids painted over some ground, and what is drawn above them.

    Attributes:
        ids: 0 where there is nothing to show, and 255 where the ground was not observed.
        outlines: Named shapes on the plane.
        lines: Centre lines on the plane.
        markers: Points on the plane, to be numbered.
    """

    def __init__(self, plane: Plane, extent: shapely.Geometry) -> None:
        self.plane, self.extent = plane, extent
        left, bottom, right, top = extent.bounds
        self.pixel_size = max(right - left, top - bottom) / LONG_SIDE
        width, height = (
            max(round(side / self.pixel_size), SHORTEST_SIDE)
            for side in (right - left, top - bottom)
        )
        self.transform = (
            Affine.translation((left + right) / 2, (bottom + top) / 2)
            @ Affine.scale(self.pixel_size, -self.pixel_size)
            @ Affine.translation(-width / 2, -height / 2)
        )
        self.ids = np.zeros((height, width), np.uint8)
        self.outlines: list[tuple[str, shapely.Geometry]] = []
        self.lines = np.empty(0, object)
        self.markers: list[shapely.Point] = []

    def paint(self, polygons: np.ndarray, ids: np.ndarray) -> None:
        if len(polygons):
            pieces, origin = small_pieces(polygons)
            kept = ~shapely.is_empty(pieces)
            shapes = zip(pieces[kept], ids[origin[kept]], strict=True)
            rasterize(shapes, out=self.ids, transform=self.transform)

    def shade_unobserved(self, observed: shapely.Geometry | None) -> None:
        if observed is not None:
            for ground, value in ((self.extent, IGNORE), (observed, 0)):
                parts = polygon_parts(ground)
                self.paint(parts, np.full(len(parts), value))

    def to_pixels(self, shape: shapely.Geometry) -> shapely.Geometry:
        return apply_affine(np.array([shape]), ~self.transform)[0]

    def image_of(self, scene: Scene, shape: tuple[int, ...] | None = None) -> np.ndarray:
        """A scene's bands over the canvas, (bands, H, W), with NaN where it has none.

        By default in no more pixels than the scene has detail for: a browser enlarges it.
        """
        grid = scene.native_grid
        preview, small = scene.preview()
        source, crs, own_crs = small.transform, grid.crs, self.plane.crs
        if crs is None or own_crs is None:  # the plane is the scene's pixels, upside down
            source = Affine.scale(grid.width / small.width, -grid.height / small.height)
            crs = own_crs = pyproj.CRS(3857)
        if shape is None:
            detail = (self.plane.outline(grid).area / preview[0].size) ** 0.5
            shape = tuple(
                np.ceil(np.multiply(self.ids.shape, min(2 * self.pixel_size / detail, 1))).astype(
                    int
                )
            )
        stretch = Affine.scale(self.ids.shape[1] / shape[1], self.ids.shape[0] / shape[0])
        image = np.full((len(preview), *shape), np.nan, np.float32)
        reproject(
            preview,
            image,
            src_transform=source,
            src_crs=crs,
            src_nodata=np.nan,
            dst_transform=self.transform @ stretch,
            dst_crs=own_crs,
            dst_nodata=np.nan,
            resampling=Resampling.bilinear,
        )
        return image
