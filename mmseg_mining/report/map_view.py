"""The report's map: a small north-up canvas for a map of any size, and its pictures and shapes."""

import base64
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import shapely
from affine import Affine
from PIL import Image
from rasterio.crs import CRS
from rasterio.features import rasterize
from scipy import ndimage

from mmseg_mining.classes import IGNORE
from mmseg_mining.geo.grid import Grid, window_around
from mmseg_mining.geo.plane import UPSIDE_DOWN, Plane
from mmseg_mining.geo.projection import apply_affine
from mmseg_mining.geo.shapes import polygon_parts, small_pieces
from mmseg_mining.io.rasters import warp_image
from mmseg_mining.io.scene import Scene, reopen
from mmseg_mining.report.pictures import class_edges, to_picture

LONG_SIDE = 1400
SHORTEST_SIDE = 280

PAPER = (244, 243, 240)
UNOBSERVED = (110, 115, 122)
MOST_LABELS = 25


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
        if grid.crs and not scene.focus:
            frame = shapely.box(0, 0, *self.ids.shape[::-1]).segmentize(LONG_SIDE / 16)
            on_plane = apply_affine(np.array([frame]), self.transform)
            near = self.plane.outline(grid).intersection(on_plane[0])
            if 0 < near.area < self.plane.outline(grid).area / 2:
                shown = grid.to_pixels(np.array([near]), self.plane.crs)[0].buffer(2)
                scene = replace(scene, focus=window_around(shown, grid))
        preview, small = scene.preview()
        canvas = Grid(len(self.ids), self.ids.shape[1], self.transform, self.plane.crs)
        if canvas.crs is None:  # the plane is the scene's pixels, upside down, and any CRS will do
            canvas = replace(canvas, crs=CRS.from_epsg(3857))
            small = replace(grid, transform=UPSIDE_DOWN, crs=canvas.crs).resized(*small.shape)
        if shape:
            return warp_image(preview, small, canvas.resized(*shape))
        detail = (self.plane.outline(small if grid.crs else grid).area / preview[0].size) ** 0.5
        return warp_image(
            preview, small, canvas.thinned(self.ids.size * (2 * self.pixel_size / detail) ** 2)
        )


@dataclass(frozen=True)
class MapView:
    """Coordinates are the canvas's pixels, and pictures are data URLs.

    Attributes:
        permits: For each, its name, its outline as an SVG path, and where its label goes, if any.
        scale_bar: Its length in pixels and its label, if the map has a scale.
    """

    width: int
    height: int
    imagery: str | None
    earlier_imagery: str | None
    overlay: str
    extent: str
    lines: str | None
    permits: list[dict[str, Any]]
    markers: list[tuple[float, float]]
    scale_bar: tuple[float, str] | None

    @classmethod
    def of(
        cls, canvas: Canvas, summary: Mapping[str, Any], scene: Scene | None = None
    ) -> "MapView":
        """`scene` is the summary's own, if that is open already."""
        height, width = canvas.ids.shape
        origin, frame = summary["origin"], shapely.box(0, 0, width, height)
        permits = []
        for name, shape in canvas.outlines:
            shown = canvas.to_pixels(shape).intersection(frame.buffer(20))
            has_label = len(canvas.outlines) <= MOST_LABELS and shown.area > width**2 / 400
            # Towards the top, where it hides less of the mine.
            top = shown.intersection(frame).buffer(-width / 60)
            label = None
            if has_label and not top.is_empty:
                left, upper, right, _ = top.bounds
                label = (
                    top.intersection(shapely.box(left, upper, right, upper + width / 50))
                    .point_on_surface()
                    .coords[0]
                )
            permits.append({"name": name, "path": _svg_path(shown), "label": label})
        return cls(
            width,
            height,
            _imagery(canvas, [scene] if scene else map(reopen, origin.get("scenes", []))),
            _imagery(canvas, map(reopen, origin.get("earlier_scenes", []))),
            _overlay(canvas, summary.get("classes", [])),
            _svg_path(canvas.to_pixels(canvas.extent)),
            _lines(canvas),
            permits,
            [canvas.to_pixels(point).coords[0] for point in canvas.markers],
            _scale_bar(canvas),
        )


def _imagery(canvas: Canvas, scenes: Iterable[Scene | None]) -> str | None:
    """The first scene lies on top, as it does in the figures."""
    mosaic: np.ndarray | None = None
    for scene in filter(None, scenes):  # the report does without any that has been moved
        with scene:
            is_comparable = bool(scene.grid.crs) == bool(canvas.plane.crs)
            if not is_comparable:
                continue
            image = canvas.image_of(scene, None if mosaic is None else mosaic.shape[1:])
        mosaic = image if mosaic is None else np.where(np.isnan(mosaic), image, mosaic)
    if mosaic is None:
        return None
    picture = to_picture(mosaic)
    picture[np.isnan(mosaic[0])] = PAPER
    return _data_url(Image.fromarray(picture), "jpeg", quality=85)


def _overlay(canvas: Canvas, classes: Sequence[Mapping[str, Any]]) -> str:
    ids, colours = canvas.ids, np.zeros((IGNORE + 1, 4), np.uint8)
    for entry in classes:
        colours[entry["id"]] = (*entry["colour"], 100 * (entry["id"] > 0))
    colours[IGNORE] = (*UNOBSERVED, 190)
    rgba = colours.take(ids, axis=0)
    rgba[class_edges(ids) & (ids > 0) & (ids < IGNORE), 3] = 255
    return _data_url(Image.fromarray(rgba), "png", compress_level=3)


def _lines(canvas: Canvas) -> str | None:
    """As a picture, which stays small however long the network is."""
    if not len(canvas.lines):
        return None
    drawn = rasterize(canvas.lines, canvas.ids.shape, transform=canvas.transform, dtype="uint8")
    rgba = np.zeros((*drawn.shape, 4), np.uint8)
    rgba[ndimage.maximum_filter(drawn, 5) > 0] = (29, 35, 41, 255)
    rgba[ndimage.maximum_filter(drawn, 3) > 0] = (255, 214, 0, 255)
    return _data_url(Image.fromarray(rgba), "png", compress_level=3)


def _data_url(picture: Image.Image, kind: str, **options: Any) -> str:
    content = io.BytesIO()
    picture.save(content, kind, **options)
    return f"data:image/{kind};base64,{base64.b64encode(content.getvalue()).decode()}"


def _svg_path(shape: shapely.Geometry) -> str:
    rings = shapely.get_rings(polygon_parts(shape.simplify(0.3)))
    return "".join(f"M{' '.join(f'{x:.1f},{y:.1f}' for x, y in ring.coords)}Z" for ring in rings)


def _scale_bar(canvas: Canvas) -> tuple[float, str] | None:
    if canvas.plane.crs is None:
        return None
    longest = canvas.ids.shape[1] * canvas.pixel_size / 4
    decade = 10 ** math.floor(math.log10(longest))
    metres = max(step * decade for step in (1, 2, 5) if step * decade <= longest)
    return (
        metres / canvas.pixel_size,
        f"{metres / 1000:g} km" if metres >= 1000 else f"{metres:g} m",
    )
