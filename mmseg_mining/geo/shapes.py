"""Repairing, cutting, grouping and rasterising polygons."""

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from affine import Affine
from rasterio.features import rasterize
from rasterio.windows import Window
from scipy.cluster.hierarchy import DisjointSet

from mmseg_mining.geo.grid import window_box

PIECE_VERTICES = 500
MANY_HOLES = 8


def burn(
    shapes: gpd.GeoSeries, window: Window, values: np.ndarray | int = 1, dtype: type = np.uint8
) -> np.ndarray:
    """Rasterise shapes in pixel coordinates onto a window. Later shapes cover earlier ones."""
    near = np.sort(shapes.sindex.query(window_box(window)))
    burnt = np.zeros((window.height, window.width), dtype)
    pairs = zip(shapes.iloc[near], np.broadcast_to(values, len(shapes))[near], strict=True)
    parts = [(part, value) for shape, value in pairs for part in polygon_parts(shape)]
    if parts:
        rasterize(parts, out=burnt, transform=Affine.translation(window.col_off, window.row_off))
    return burnt


def polygon_parts(geometry: np.ndarray | shapely.Geometry) -> np.ndarray:
    """The single polygons in any geometry, collections of multipolygons included."""
    parts = shapely.get_parts(shapely.get_parts(geometry))
    return parts[shapely.area(parts) > 0]


def small_pieces(shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Cut shapes into pieces of few vertices, and say which shape each piece is of.

    Meeting a shape of many holes with many others costs their product; meeting its pieces does not.
    """
    pieces, origin = np.array(shapes, object), np.arange(len(shapes))
    for _ in range(20):
        is_large = shapely.get_num_coordinates(pieces) > PIECE_VERTICES
        if not is_large.any():
            break
        halves = []
        for piece in pieces[is_large]:
            left, bottom, right, top = piece.bounds
            x, y, is_wide = (left + right) / 2, (bottom + top) / 2, right - left > top - bottom
            halves.append(
                shapely.clip_by_rect(piece, left, bottom, *((x, top) if is_wide else (right, y)))
            )
            halves.append(
                shapely.clip_by_rect(piece, *((x, bottom) if is_wide else (left, y)), right, top)
            )
        pieces = np.concatenate([pieces[~is_large], np.array(halves, object)])
        origin = np.concatenate([origin[~is_large], origin[is_large].repeat(2)])
    return repaired(pieces), origin


def areas_within(shapes: np.ndarray, ground: shapely.Geometry) -> np.ndarray:
    """The area of each shape that lies on some ground, which may have many vertices."""
    shapely.prepare(ground)
    areas, is_within = np.zeros(len(shapes)), shapely.contains_properly(ground, shapes)
    areas[is_within] = shapely.area(shapes[is_within])
    if (across := np.flatnonzero(~is_within & shapely.intersects(ground, shapes))).size:
        pieces = small_pieces(polygon_parts(ground))[0]
        shape, piece = shapely.STRtree(pieces).query(shapes[across], "intersects")
        shared = shapely.area(shapely.intersection(shapes[across[shape]], pieces[piece]))
        np.add.at(areas, across[shape], shared)
    return areas


def shared_areas(first: np.ndarray, second: np.ndarray, margin: float = 0) -> pd.Series:
    """By the indices of each pair of shapes that meet, once the second is grown by `margin`."""
    (ones, of_first), (others, of_second) = small_pieces(first), small_pieces(second)
    if margin:
        others = shapely.buffer(others, margin, join_style="mitre")
    other, one = shapely.STRtree(ones).query(others, "intersects")
    areas = pd.Series(shapely.area(shapely.intersection(ones[one], others[other])))
    return areas.groupby([of_first[one], of_second[other]]).sum()


def densified(geometry: np.ndarray, longest: float) -> np.ndarray:
    """`segmentize`, ring by ring where it can be: on a polygon, GEOS validates all the holes."""
    dense, is_holed = geometry.copy(), shapely.get_num_interior_rings(geometry) >= MANY_HOLES
    dense[~is_holed] = shapely.segmentize(geometry[~is_holed], longest)
    if is_holed.any():
        rings, owners = shapely.get_rings(geometry[is_holed], return_index=True)
        dense[is_holed] = shapely.polygons(shapely.segmentize(rings, longest), indices=owners)
    return dense


def spans(geometry: np.ndarray) -> np.ndarray:
    """The diagonal of each shape's bounds. An empty one's is 0."""
    left, bottom, right, top = np.atleast_2d(shapely.bounds(geometry)).T
    return np.nan_to_num(np.hypot(right - left, top - bottom))


def touching_groups(polygons: np.ndarray, distance: float = 0) -> np.ndarray:
    """A number for each polygon, shared by those that chains of neighbours connect."""
    groups = DisjointSet(range(len(polygons)))
    for first, second in shapely.STRtree(polygons).query(polygons, "dwithin", distance).T:
        groups.merge(first, second)
    return np.array([groups[index] for index in range(len(polygons))], int)


def repaired(geometry: np.ndarray) -> np.ndarray:
    geometry, is_broken = geometry.copy(), ~shapely.is_valid(geometry)
    geometry[is_broken] = shapely.make_valid(
        geometry[is_broken], method="structure", keep_collapsed=False
    )
    return geometry
