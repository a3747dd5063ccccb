"""The picture of a result that exists, for a command that adds to it."""

import geopandas as gpd
import numpy as np
import shapely

from mmseg_mining.analysis.canvas import Canvas
from mmseg_mining.analysis.opening import open_result_map
from mmseg_mining.analysis.options import MeasureOptions
from mmseg_mining.geo.plane import SQUARE_METRES_PER_HECTARE, UPSIDE_DOWN, Plane
from mmseg_mining.geo.projection import LON_LAT, apply_affine
from mmseg_mining.io.result import Result
from mmseg_mining.io.result_folder import POLYGONS, ROADS
from mmseg_mining.io.vectors import layers_in


def draw_result(result: Result) -> Canvas:
    with open_result_map(result, MeasureOptions()) as the_map:
        plane, canvas = the_map.plane, Canvas(the_map.plane, the_map.extent)
        canvas.shade_unobserved(the_map.observed)
        for patches in the_map.patches:
            polygons = patches.polygon.to_numpy()
            kept = shapely.area(polygons) >= result.min_area * SQUARE_METRES_PER_HECTARE
            canvas.paint(polygons[kept], patches.class_id.to_numpy()[kept])
    if "permit_outlines" in layers_in(result.folder / POLYGONS):
        permits = gpd.read_file(result.folder / POLYGONS, layer="permit_outlines")
        shapes = plane.from_crs(permits.geometry.to_numpy(), permits.crs)
        canvas.outlines = list(zip(permits.permit, shapes, strict=True))
    if sites := result.get("largest_outside_permits"):
        points = shapely.points([(site["longitude"], site["latitude"]) for site in sites])
        canvas.markers = list(plane.from_crs(points, LON_LAT))
    return canvas


def road_lines(result: Result, plane: Plane) -> np.ndarray:
    """Its centre lines, if it has any, on the plane."""
    if not (path := result.file(ROADS)):
        return np.empty(0, object)
    lines = gpd.read_file(path, layer="roads")
    if plane.crs is None:
        return apply_affine(lines.geometry.to_numpy(), UPSIDE_DOWN)
    return plane.from_crs(lines.geometry.to_numpy(), lines.crs)
