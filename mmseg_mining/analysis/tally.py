"""One pass over a map's polygons, which writes them out and adds up every figure."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import shapely

from mmseg_mining.analysis.maps import Map
from mmseg_mining.analysis.permits import Permits, PermitTally
from mmseg_mining.analysis.scoring import ScoreTally
from mmseg_mining.classes import IGNORE
from mmseg_mining.geo.plane import SQUARE_METRES_PER_HECTARE
from mmseg_mining.geo.shapes import polygon_parts
from mmseg_mining.io.geopackage import LayerWriter
from mmseg_mining.report.map_view import Canvas

POLYGON_COLUMNS = {"class": "object", "hectares": "float64", "confidence": "float64"}
OUTSIDE_COLUMNS = {
    **POLYGON_COLUMNS,
    "longitude": "float64",
    "latitude": "float64",
    "nearest_permit": "object",
    "distance_m": "float64",
}
LARGEST_SITES = 10


@dataclass(frozen=True)
class Measurement:
    """The figures for `summary.json`, and the picture for the report."""

    figures: dict[str, Any]
    canvas: Canvas


def tally(
    the_map: Map,
    geopackage: Path,
    min_area: float,
    permits: Permits | None,
    scores: ScoreTally | None,
) -> Measurement:
    """Measure a map.

    Args:
        the_map: Its patches are used up.
        geopackage: Where the layers go.
        min_area: Polygons of fewer hectares become background.
        permits: The permits, if any.
        scores: The tally of the labels to score against, if any.
    """
    counted = the_map.counted
    canvas = Canvas(the_map.plane, the_map.extent)
    canvas.shade_unobserved(the_map.observed)
    classes = _ClassTally(the_map, min_area)
    polygons = LayerWriter(geopackage, "polygons", the_map.crs, POLYGON_COLUMNS)
    outside = _OutsideSites(the_map, geopackage, permits, counted) if permits else None
    for table in the_map.patches:
        patches = classes.add(table)
        polygons.add(_described(patches, the_map))
        canvas.paint(patches.polygon.to_numpy(), patches.class_id.to_numpy())
        if outside:
            outside.add(patches)
        if scores:
            scores.add(patches)
    polygons.flush()

    figures = classes.figures(counted)
    if outside:
        outside.finish(figures, canvas)
    if scores:
        figures["scores"] = scores.table()
    if the_map.observed is not None and the_map.plane.crs:
        for name, ground in (("observed", the_map.observed), ("map_extent", the_map.extent)):
            layer = LayerWriter(geopackage, name, the_map.crs, {})
            parts = the_map.plane.to_crs(polygon_parts(ground), the_map.crs)
            layer.add(pd.DataFrame({"geometry": parts}))
            layer.flush()
    return Measurement(figures, canvas)


def _described(patches: pd.DataFrame, the_map: Map) -> pd.DataFrame:
    names = {entry.id: entry.name for entry in the_map.classes}
    hectares = shapely.area(patches.polygon.to_numpy()) / SQUARE_METRES_PER_HECTARE
    return patches.assign(
        **{"class": patches.class_id.map(names)},
        hectares=hectares.round(6) if the_map.plane.crs else np.nan,
        confidence=patches.confidence.astype(float).round(3),
    )


class _ClassTally:
    """Areas by class. What no polygon covers, of the observed ground, is background."""

    def __init__(self, the_map: Map, min_area: float) -> None:
        self._map, self._smallest = the_map, min_area * SQUARE_METRES_PER_HECTARE
        self._areas, self._pixels = np.zeros((2, IGNORE))
        self._counts = np.zeros(IGNORE, int)
        self._dropped = 0.0

    def add(self, patches: pd.DataFrame) -> pd.DataFrame:
        """Count some patches, and return those that are large enough."""
        areas = shapely.area(patches.polygon.to_numpy())
        kept = areas >= self._smallest
        self._dropped += areas[~kept].sum()
        ids = patches.class_id.to_numpy(int)[kept]
        np.add.at(self._areas, ids, areas[kept])
        np.add.at(self._pixels, ids, patches.pixels.to_numpy(float)[kept])
        np.add.at(self._counts, ids, 1)
        return patches[kept]

    def figures(self, counted: Sequence[int]) -> dict[str, Any]:
        the_map, hectares = self._map, self._map.plane.hectares
        observed = None if the_map.observed is None else the_map.observed.area
        areas: list[float | None] = self._areas.tolist()
        areas[0] = None if observed is None else observed - self._areas[1:].sum()
        pixels: list[int | None] = [None] * IGNORE
        if the_map.observed_pixels is not None:
            pixels = self._pixels.round().astype(int).tolist()
            pixels[0] = the_map.observed_pixels - round(self._pixels[1:].sum())
        return {
            "classes": [
                {
                    "id": entry.id,
                    "name": entry.name,
                    "pixels": pixels[entry.id],
                    "hectares": hectares(areas[entry.id]),
                    "polygons": int(self._counts[entry.id]),
                    "disturbed": entry.id in counted,
                    "colour": list(entry.colour),
                }
                for entry in the_map.classes
            ],
            "disturbed_hectares": hectares(self._areas[list(counted)].sum()),
            "observed_hectares": hectares(observed),
            "unobserved_hectares": hectares(
                None if observed is None else the_map.extent.area - observed
            ),
            "below_min_area_hectares": hectares(self._dropped),
        }


class _OutsideSites:
    """The `outside_permits` layer, and the figures by permit."""

    def __init__(
        self, the_map: Map, geopackage: Path, permits: Permits, counted: Sequence[int]
    ) -> None:
        self._map, self._counted = the_map, list(counted)
        self._tally, self._shapeless = PermitTally(permits, the_map), permits.layer.shapeless
        self._layer = LayerWriter(geopackage, "outside_permits", the_map.crs, OUTSIDE_COLUMNS)
        self._outlines = LayerWriter(
            geopackage, "permit_outlines", the_map.crs, {"permit": "object"}
        )
        self._largest: list[dict[str, Any]] = []
        self._count = 0

    def add(self, patches: pd.DataFrame) -> None:
        outside = self._tally.add(patches)
        outside = outside[outside.class_id.isin(self._counted)]
        if outside.empty:
            return
        plane, polygons = self._map.plane, outside.polygon.to_numpy()
        # A point on the site itself: the centroid of a ring or a crescent is not.
        points = shapely.point_on_surface(polygons)
        longitude, latitude = plane.lon_lat(points).round(6).T
        names, distances = self._tally.nearest(polygons)
        sites = _described(outside, self._map).assign(
            geometry=plane.to_crs(polygons, self._map.crs),
            point=points,
            longitude=longitude,
            latitude=latitude,
            nearest_permit=names,
            distance_m=distances.round(1),
        )
        self._layer.add(sites)
        self._count += len(sites)
        candidates = sites.nlargest(LARGEST_SITES, "hectares")[[*OUTSIDE_COLUMNS, "point"]]
        self._largest += candidates.drop(columns="confidence").to_dict("records")
        self._largest = sorted(self._largest, key=lambda site: -site["hectares"])[:LARGEST_SITES]

    def finish(self, figures: dict[str, Any], canvas: Canvas) -> None:
        self._layer.flush()
        hectares = self._map.plane.hectares
        outside = hectares(self._tally.outside[self._counted].sum())
        for row in figures["classes"]:
            if row["id"] or row["disturbed"]:
                row["outside_permits_hectares"] = hectares(self._tally.outside[row["id"]])
        canvas.outlines = self._tally.outlines
        outlines = pd.DataFrame(canvas.outlines, columns=["permit", "geometry"])
        shapes = self._map.plane.to_crs(outlines.geometry.to_numpy(), self._map.crs)
        self._outlines.add(outlines.assign(geometry=shapes))
        self._outlines.flush()
        canvas.markers = [site.pop("point") for site in self._largest]
        figures.update(
            inside_permits_hectares=round(max(figures["disturbed_hectares"] - outside, 0), 6),
            outside_permits_hectares=outside,
            permits_without_shape=self._shapeless,
            outside_permits_sites=self._count,
            largest_outside_permits=self._largest,
            permits=self._tally.table(self._counted),
        )
