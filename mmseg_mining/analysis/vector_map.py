"""Polygons as a map: an analyst's corrections, or reference outlines."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import shapely

from mmseg_mining.analysis.maps import Map, dissolved, solid_parts
from mmseg_mining.errors import InputError
from mmseg_mining.geo.classes import MapClass, find_class
from mmseg_mining.geo.plane import Plane
from mmseg_mining.io.vectors import Layer


def class_ids(layer: Layer, field: str | None, classes: Sequence[MapClass]) -> np.ndarray:
    """Each feature's class, by its field. Where there is one class to choose, a blank means it."""
    foreground = [entry.id for entry in classes if entry.id]
    if field is None:
        return np.full(len(layer.features), foreground[0] if foreground else 1, np.uint8)
    texts = layer.texts(field)
    ids = {text: find_class(classes, text) for text in set(texts)}
    if len(foreground) == 1:
        ids[""] = foreground[0]
    if unknown := sorted(text or "(blank)" for text, found in ids.items() if found is None):
        raise InputError(
            layer.source,
            f"has values in '{field}' that are not classes of the map: {', '.join(unknown)}.",
            f"Use these, or their numbers: {', '.join(entry.name for entry in classes)}.",
        )
    return texts.map(ids).to_numpy(np.uint8)


def vector_map(
    layer: Layer,
    ids: np.ndarray,
    classes: Sequence[MapClass],
    plane: Plane,
    aoi: Layer | None = None,
    observed: Layer | None = None,
) -> Map:
    """Ground under several polygons counts once; between classes, the smaller polygon wins."""
    crs = layer.features.crs
    drawn = plane.from_crs(layer.features.geometry.to_numpy(), crs)
    shapes, order = drawn.copy(), np.argsort(np.argsort(shapely.area(drawn), kind="stable"))
    for under, over in shapely.STRtree(drawn).query(drawn, "intersects").T:
        if ids[under] != ids[over] and order[over] < order[under]:
            shapes[under] = shapes[under].difference(drawn[over])

    # Whatever the analyst drew was seen, if not on this scene then on another.
    seen = shapely.union_all([plane.cover_of(observed.features), *drawn]) if observed else None
    extent = shapely.GeometryCollection([seen, *drawn]).convex_hull
    if aoi:
        area = plane.cover_of(aoi.features)
        shapes = shapely.intersection(shapes, area)
        extent, seen = (
            (extent.intersection(area), seen.intersection(area)) if seen else (area, area)
        )
    parts, origin = solid_parts(shapes)
    table = pd.DataFrame({"polygon": parts, "class_id": ids[origin], "confidence": np.nan})
    return Map(
        classes, plane, crs, extent, seen, [dissolved(table[table.class_id > 0], plane, crs)]
    )
