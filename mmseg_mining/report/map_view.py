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
from rasterio.enums import Resampling
from rasterio.features import rasterize
from rasterio.windows import Window
from scipy import ndimage

from mmseg_mining.classes import IGNORE
from mmseg_mining.geo.grid import Grid, window_around
from mmseg_mining.geo.plane import UPSIDE_DOWN, Plane
from mmseg_mining.geo.projection import apply_affine
from mmseg_mining.geo.shapes import as_geojson, polygon_parts
from mmseg_mining.io.rasters import warp_image
from mmseg_mining.io.scene import Scene, reopen
from mmseg_mining.report.pictures import class_edges, to_picture

LONG_SIDE = 1400
SHORTEST_SIDE = 280

PAPER = (244, 243, 240)
UNOBSERVED = (110, 115, 122)
MOST_LABELS = 25
ANY_CRS = CRS.from_epsg(3857)  # for a map that has none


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
            rasterize(
                zip(map(as_geojson, polygons), ids, strict=True),
                out=self.ids,
                transform=self.transform,
            )

    def shade_unobserved(self, observed: shapely.Geometry | None) -> None:
        if observed is not None:
            for ground, value in ((self.extent, IGNORE), (observed, 0)):
                parts = polygon_parts(ground)
                self.paint(parts, np.full(len(parts), value))

    def to_pixels(self, shape: shapely.Geometry) -> shapely.Geometry:
        return apply_affine(np.array([shape]), ~self.transform)[0]

    def grid_for(self, scene: Scene) -> Grid:
        """The canvas in no more pixels than the scene has detail for: a browser enlarges it."""
        crs = self.plane.crs or ANY_CRS
        detail = (
            self.plane.outline(scene.native_grid).area / math.prod(scene.native_grid.shape)
        ) ** 0.5
        canvas = Grid(len(self.ids), self.ids.shape[1], self.transform, crs)
        return canvas.thinned(self.ids.size * (1.3 * self.pixel_size / detail) ** 2)

    def lay(self, scene: Scene, grid: Grid) -> tuple[Window, np.ndarray] | None:
        """The window of `grid_for` that a scene covers, and its bands there, if it shows at all."""
        native, outline = scene.native_grid, self.plane.outline(scene.native_grid)
        shown = outline.intersection(apply_affine(np.array([grid.outline]), grid.transform)[0])
        window = window_around(apply_affine(np.array([shown]), ~grid.transform)[0], grid)
        if not window:
            return None
        if native.crs and not scene.focus and shown.area < outline.area / 2:
            focus = native.to_pixels(np.array([shown]), self.plane.crs)[0].buffer(2)
            scene = replace(scene, focus=window_around(focus, native))
        preview, small = scene.preview(at_most=4 * max(window.width * window.height, 32**2))
        if self.plane.crs is None:  # the plane is the scene's pixels, upside down
            small = replace(native, transform=UPSIDE_DOWN, crs=ANY_CRS).resized(*small.shape)
        # A preview that is as fine as the canvas gains nothing from interpolation, which is slow.
        is_fine = preview[0].size > 0.8 * window.width * window.height
        resampling = Resampling.nearest if is_fine else Resampling.bilinear
        return window, warp_image(preview, small, grid.cut(window), resampling, tolerance=0.125)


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
    grid: Grid | None = None
    for scene in filter(None, scenes):  # the report does without any that has been moved
        with scene:
            if bool(scene.grid.crs) != bool(canvas.plane.crs):
                continue
            grid = grid or canvas.grid_for(scene)
            if not (laid := canvas.lay(scene, grid)):
                continue
        window, image = laid[0], laid[1][[0, 1, 2] if len(laid[1]) >= 3 else [0, 0, 0]]
        mosaic = np.full((3, *grid.shape), np.nan, np.float32) if mosaic is None else mosaic
        under = mosaic[(slice(None), *window.toslices())]
        np.copyto(under, image, where=np.isnan(under))
    if mosaic is None:
        return None
    picture = to_picture(mosaic)
    picture[np.isnan(mosaic[0])] = PAPER
    return _data_url(Image.fromarray(picture), "jpeg", quality=85)


def _overlay(canvas: Canvas, classes: Sequence[Mapping[str, Any]]) -> str:
    """With a palette, which is much quicker to compress than RGBA."""
    ids, shown = canvas.ids, [entry for entry in classes if entry["id"]]
    colours: list[tuple[int, ...]] = [(0, 0, 0, 0), (*UNOBSERVED, 190)]
    fills = np.zeros(IGNORE + 1, np.uint8)
    fills[IGNORE] = 1
    outlines = fills.copy()
    for entry in shown:
        fills[entry["id"]] = outlines[entry["id"]] = len(colours)
        colours.append((*entry["colour"], 100))
        if len(shown) < IGNORE // 2:  # a palette has room for so many outlines
            outlines[entry["id"]] = len(colours)
            colours.append((*entry["colour"], 255))
    picture = Image.fromarray(np.where(class_edges(ids), outlines.take(ids), fills.take(ids)))
    picture.putpalette(np.array(colours, np.uint8).tobytes(), "RGBA")
    return _data_url(picture, "png", compress_level=3)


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
