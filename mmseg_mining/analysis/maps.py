"""What is measured: a map as a stream of polygons on a plane, whatever it was made from."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import shapely
from rasterio.windows import Window

from mmseg_mining.geo.classes import IGNORE, MapClass
from mmseg_mining.geo.grid import Grid
from mmseg_mining.geo.plane import Plane
from mmseg_mining.geo.shapes import burn, polygon_parts, touching_groups
from mmseg_mining.geo.tracing import trace
from mmseg_mining.io.vectors import Layer

ReadClasses = Callable[[Window], np.ndarray]
# The probability of each pixel's class, given the window and those classes.
ReadConfidence = Callable[[Window, np.ndarray], np.ndarray]
# Metres. Thinner shapes and gaps are rounding errors between edges that were meant to be one.
HAIRLINE = 0.02


@dataclass(frozen=True)
class Map:
    """Ground in classes.

    Attributes:
        crs: The CRS that results are written in.
        extent: The ground that the map set out to cover.
        observed: The part of it that was seen, if that is known.
        patches: Tables of single polygons that do not overlap, to be read once. The columns are
            `polygon` (on the plane), `class_id`, `confidence`, `pixels` and `geometry` (in `crs`).
        observed_pixels: For a raster, how many pixels were seen.
        grids: Those that it was made on, if they are known.
        counted: The ids of the classes that are disturbed land.
    """

    classes: Sequence[MapClass]
    plane: Plane
    crs: Any
    extent: shapely.Geometry
    observed: shapely.Geometry | None
    patches: Iterable[pd.DataFrame]
    observed_pixels: int | None = None
    grids: Sequence[Grid] = ()
    counted: Sequence[int] = ()


def raster_map(
    read: ReadClasses,
    grid: Grid,
    classes: Sequence[MapClass],
    plane: Plane,
    aois: Sequence[Layer] = (),
    confidence: ReadConfidence | None = None,
    trace_background: bool = False,
) -> Map:
    """Trace what lies inside all the AOIs. A pixel does if its centre does."""
    bounds = [aoi.on_grid(grid) for aoi in aois]

    def read_inside(window: Window) -> np.ndarray:
        ids = read(window)
        for shapes in bounds:
            ids = np.where(burn(shapes, window), ids, IGNORE)
        return ids

    def read_observed(window: Window) -> tuple[np.ndarray, None]:
        return (read_inside(window) == IGNORE) * np.uint8(IGNORE), None

    def read_patches(window: Window) -> tuple[np.ndarray, np.ndarray | None]:
        ids = read_inside(window)
        ids = ids if trace_background else np.where(ids == 0, IGNORE, ids)
        return ids, confidence(window, ids) if confidence and ids.min() < IGNORE else None

    def patches() -> Iterator[pd.DataFrame]:
        for regions in trace(read_patches, grid):
            yield pd.DataFrame(
                {
                    "polygon": plane.from_pixels(regions.polygons, grid),
                    "class_id": regions.classes,
                    "confidence": regions.means,
                    "pixels": shapely.area(regions.polygons),
                    "geometry": grid.to_map(regions.polygons, None),
                }
            )

    seen = shapely.MultiPolygon(
        [p for regions in trace(read_observed, grid) for p in regions.polygons]
    )
    observed = plane.from_pixels(np.array([seen]), grid)[0]
    extent = shapely.intersection_all(
        [plane.outline(grid), *(plane.cover_of(x.features) for x in aois)]
    )
    return Map(classes, plane, grid.crs, extent, observed, patches(), round(seen.area), [grid])


def inside_aoi(ground: shapely.Geometry, aoi: Layer | None, plane: Plane) -> shapely.Geometry:
    return ground if aoi is None else shapely.intersection(ground, plane.cover_of(aoi.features))


def solid_parts(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The single polygons in some shapes, less the hairlines, and the shape that each came from."""
    members, outer = shapely.get_parts(shapes, return_index=True)
    parts, inner = shapely.get_parts(members, return_index=True)
    is_solid = 2 * shapely.area(parts) > HAIRLINE * shapely.length(parts)
    return parts[is_solid], outer[inner[is_solid]]


def dissolved(patches: pd.DataFrame, plane: Plane, crs: Any) -> pd.DataFrame:
    """Join the polygons of a class that overlap or share an edge. It needs no `geometry` column."""
    rows = []
    for class_id, same_class in patches.groupby("class_id"):
        polygons, confidence = same_class.polygon.to_numpy(), same_class.confidence.to_numpy()
        groups = touching_groups(polygons, HAIRLINE)
        for members in pd.Series(groups).groupby(groups).indices.values():
            whole = polygons[members[0]]
            if len(members) > 1:
                grown = shapely.buffer(polygons[members], HAIRLINE, join_style="mitre")
                whole = shapely.union_all(grown).buffer(-HAIRLINE, join_style="mitre")
            mean = np.average(confidence[members], weights=shapely.area(polygons[members]))
            rows += [(part, class_id, mean) for part in polygon_parts(whole)]
    table = pd.DataFrame(rows, columns=["polygon", "class_id", "confidence"])
    return with_geometry(table, plane, crs)


def with_geometry(table: pd.DataFrame, plane: Plane, crs: Any) -> pd.DataFrame:
    """Complete patches that were not traced from pixels."""
    return table.assign(pixels=np.nan, geometry=plane.to_crs(table.polygon.to_numpy(), crs))
