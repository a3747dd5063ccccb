"""Polygons as a map: an analyst's corrections, or reference outlines."""

import numpy as np
import pandas as pd
import shapely

from mmseg_mining.analysis.maps import Map, dissolved, solid_parts, with_geometry
from mmseg_mining.geo.plane import Plane
from mmseg_mining.io.polygon_map import PolygonMap
from mmseg_mining.io.vectors import Layer


def vector_map(
    polygons: PolygonMap,
    plane: Plane,
    aoi: Layer | None = None,
    with_background: bool = False,
    is_tidy: bool = False,
) -> Map:
    """Ground under several polygons counts once; between classes, the smaller polygon wins.

    Args:
        polygons: The map.
        plane: Where it is measured.
        aoi: The ground to keep.
        with_background: Whether the polygons of class 0 are patches too.
        is_tidy: Whether they are as a result wrote them: apart, and with their confidence.
    """
    features, ids, crs = polygons.layer.features, polygons.ids, polygons.layer.features.crs
    shapes = drawn = plane.from_crs(features.geometry.to_numpy(), crs)
    extent = polygons.extent_on(plane)
    seen = plane.cover_of(polygons.observed.features) if polygons.observed else None
    if not is_tidy:
        shapes = _smaller_on_top(drawn, ids)
    if not is_tidy and seen is not None:
        # Whatever the analyst drew was seen, if not on this scene then on another.
        seen, extent = (shapely.union_all([ground, *drawn]) for ground in (seen, extent))
    if aoi:
        area = plane.cover_of(aoi.features)
        shapes = shapely.intersection(shapes, area)
        extent, seen = (area, area) if seen is None else shapely.intersection([extent, seen], area)
    parts, origin = solid_parts(shapes)
    confidence = features.confidence.to_numpy(float)[origin] if is_tidy else np.nan
    table = pd.DataFrame({"polygon": parts, "class_id": ids[origin], "confidence": confidence})
    table = table if with_background else table[table.class_id > 0]
    table = with_geometry(table, plane, crs) if is_tidy else dissolved(table, plane, crs)
    return Map(polygons.classes, plane, crs, extent, seen, [table])


def _smaller_on_top(drawn: np.ndarray, ids: np.ndarray) -> np.ndarray:
    shapes, order = drawn.copy(), np.argsort(np.argsort(shapely.area(drawn), kind="stable"))
    for under, over in shapely.STRtree(drawn).query(drawn, "intersects").T:
        if ids[under] != ids[over] and order[over] < order[under]:
            shapes[under] = shapes[under].difference(drawn[over])
    return shapes
