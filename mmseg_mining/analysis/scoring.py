"""A map against reference labels, by area."""

from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import shapely

from mmseg_mining.analysis.maps import Map, ReadClasses, mosaic, raster_map, vector_map
from mmseg_mining.classes import IGNORE, MapClass, class_scores
from mmseg_mining.errors import InputError
from mmseg_mining.geo.grid import Grid
from mmseg_mining.geo.shapes import burn
from mmseg_mining.io.class_raster import ClassMap
from mmseg_mining.io.polygon_map import PolygonMap, class_ids
from mmseg_mining.io.vectors import Layer

# A map's classes, and the ids of those that are disturbed land.
ClassScheme = tuple[Sequence[MapClass], Sequence[int]]


def reference_map(
    labels: Layer | ClassMap, field: str | None, classes: Sequence[MapClass], the_map: Map
) -> Map:
    """The labels as a map. They go on a raster's grid, so that a perfect raster scores 1."""
    grids, plane = the_map.grids if the_map.observed_pixels is not None else [], the_map.plane
    if isinstance(labels, ClassMap):
        if not grids:
            labels.check_has_crs("scoring polygons against it")
        grids, own = grids or labels.grids, labels.classes
    else:
        own = list(classes if field else classes[:2])
        if not grids:
            return vector_map(PolygonMap(labels, _label_ids(labels, field, own), own), plane)

    def map_on(grid: Grid) -> Map:
        return raster_map(reference_reader(labels, field, classes, grid), grid, own, plane)

    if len(grids) == 1:
        return map_on(grids[0])
    return mosaic([partial(lambda x: nullcontext(map_on(x)), grid) for grid in grids], plane)


def reference_reader(
    labels: Layer | ClassMap, field: str | None, classes: Sequence[MapClass], grid: Grid
) -> ReadClasses:
    """Reads the labels in windows of a grid, as ids of `classes`."""
    if isinstance(labels, Layer):
        if grid.crs is None:
            raise InputError(
                labels.source, "cannot be laid over a raster with no CRS.", "Give a mask instead."
            )
        ids, placed = _label_ids(labels, field, classes), labels.small_on_top(labels.on_grid(grid))
        return lambda window: burn(placed, window, ids[placed.index])
    if not (labels.is_placed and grid.crs) and grid.shape != labels.grids[0].shape:
        raise InputError(
            labels.path,
            "has another size than the map, and one of them has no coordinate system.",
            "Export the labels at the map's size, or georeference both.",
        )
    own = [entry.id for entry in labels.classes]
    if len(own) > 2 and not set(own) <= {entry.id for entry in classes}:
        raise InputError(
            labels.path,
            f"has the classes {own}, which are not all the map's.",
            "Give the map's class for each value with --label-value-map, such as '10=1,*=0'.",
        )
    return lambda window: labels.read(window, grid)


def _label_ids(labels: Layer, field: str | None, classes: Sequence[MapClass]) -> np.ndarray:
    if field:
        labels.field(field, "--label-field")
    return class_ids(labels, field, classes)


class ScoreTally:
    """Adds up the area that each mapped class shares with each reference class."""

    def __init__(
        self,
        labels: Layer | ClassMap,
        field: str | None,
        the_map: Map,
        labelled_as: ClassScheme | None = None,
    ) -> None:
        classes, counted = labelled_as or (the_map.classes, the_map.counted)
        self._map, reference = the_map, reference_map(labels, field, classes, the_map)
        # A reference of one class says only what is disturbed, and not as which class.
        has_classes = len(reference.classes) > 2
        self._true_ids = list(counted if has_classes else range(1, IGNORE))
        self._is_by_class = has_classes and len(classes) > 2 and not labelled_as
        self._labelled = reference.observed
        tables = [table for table in reference.patches if len(table)]
        polygons = np.array([polygon for table in tables for polygon in table.polygon], object)
        self._ids = np.array([index for table in tables for index in table.class_id], int)
        self._tree = shapely.STRtree(polygons)
        self._shared = np.zeros((IGNORE, IGNORE))
        self._mapped = np.zeros(IGNORE)
        self._true = np.bincount(self._ids, _areas_inside(polygons, the_map.observed), IGNORE)

    def add(self, patches: pd.DataFrame) -> None:
        polygons, ids = patches.polygon.to_numpy(), patches.class_id.to_numpy(int)
        np.add.at(self._mapped, ids, _areas_inside(polygons, self._labelled))
        patch, true = self._tree.query(polygons, "intersects")
        areas = shapely.area(shapely.intersection(polygons[patch], self._tree.geometries[true]))
        np.add.at(self._shared, (self._ids[true], ids[patch]), areas)

    def table(self) -> list[dict[str, Any]]:
        """A row for all disturbed land, and one for each class if both sides have several."""
        rows = [self._row("disturbed land", self._true_ids, list(self._map.counted))]
        if self._is_by_class:
            rows += [self._row(c.name, [c.id], [c.id]) for c in self._map.classes if c.id]
        return rows

    def _row(self, name: str, true_ids: list[int], mapped_ids: list[int]) -> dict[str, Any]:
        hit = self._shared[np.ix_(true_ids, mapped_ids)].sum()
        false_alarm = max(self._mapped[mapped_ids].sum() - hit, 0)
        missed = max(self._true[true_ids].sum() - hit, 0)
        scores = class_scores(np.array([[0, false_alarm], [missed, hit]]))
        hectares = self._map.plane.hectares
        return {
            "name": name,
            **{
                key.lower(): None if np.isnan(scores[key][1]) else round(float(scores[key][1]), 6)
                for key in ("IoU", "F1", "Precision", "Recall")
            },
            "hit_hectares": hectares(hit),
            "false_alarm_hectares": hectares(false_alarm),
            "missed_hectares": hectares(missed),
        }


def _areas_inside(polygons: np.ndarray, ground: shapely.Geometry | None) -> np.ndarray:
    areas = shapely.area(polygons)
    if ground is not None:
        shapely.prepare(ground)
        cut = ~shapely.contains_properly(ground, polygons)
        areas[cut] = shapely.area(shapely.intersection(polygons[cut], ground))
    return areas
