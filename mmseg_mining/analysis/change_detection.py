"""Gained, lost and stable land between two class rasters."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import shapely
from rasterio.windows import Window
from scipy import ndimage

from mmseg_mining.classes import CHANGE_CLASSES, GAINED, IGNORE, LOST, STABLE, UNDISTURBED
from mmseg_mining.geo.grid import Grid, blocks, grown, window_box, within
from mmseg_mining.geo.plane import SQUARE_METRES_PER_HECTARE, Plane
from mmseg_mining.geo.shapes import burn
from mmseg_mining.geo.tracing import BLOCK, trace
from mmseg_mining.io.class_raster import ClassMap, creating_class_raster
from mmseg_mining.runtime import track

# Change that is too slight to believe takes the later date's state, without being change.
SETTLED = {GAINED: STABLE, LOST: UNDISTURBED}


# The hectares of each kind of change that each filter removed.
Removed = dict[str, dict[str, Any]]


@dataclass(frozen=True)
class Date:
    """A map, and the ids of its classes that are disturbed land."""

    raster: ClassMap
    counted: Sequence[int]

    def read(self, window: Window, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        """Which pixels are disturbed, and which were observed."""
        ids = self.raster.read(window, grid)
        return np.isin(ids, self.counted), ids != IGNORE


@dataclass(frozen=True)
class DatePair:
    """Two dates on one grid.

    Attributes:
        tolerance: Change no wider than this many pixels, along the other date's edge, is a sliver.
        min_area: Patches of change of fewer hectares are dropped.
    """

    before: Date
    after: Date
    grid: Grid
    plane: Plane
    tolerance: int
    min_area: float

    def write(self, path: Path) -> Removed:
        """Write the change raster, and return the hectares that each filter removed."""
        slivers = dict.fromkeys(SETTLED, 0.0)
        with creating_class_raster(path, self.grid, CHANGE_CLASSES) as raster:
            for block in track(blocks(self.grid.whole, BLOCK), "Comparing"):
                change, is_sliver = self._compare(block)
                for kind, settled in SETTLED.items():
                    if (removed := is_sliver & (change == kind)).any():
                        slivers[kind] += self.plane.pixel_areas(self.grid, block)[removed].sum()
                        change[removed] = settled
                raster.write(change, 1, window=block)
            small = self._drop_small_patches(raster)
        return {
            name: {CHANGE_CLASSES[kind].name: self.plane.hectares(areas[kind]) for kind in SETTLED}
            for name, areas in (("edge_slivers", slivers), ("below_min_area", small))
        }

    def _compare(self, block: Window) -> tuple[np.ndarray, np.ndarray]:
        margin = self.tolerance
        around = grown(block, margin, self.grid)
        was, seen_before = self.before.read(around, self.grid)
        now, seen_after = self.after.read(around, self.grid)
        seen = seen_before & seen_after
        gained, lost = now & ~was & seen, was & ~now & seen
        change = np.select([~seen, gained, lost, now], [IGNORE, GAINED, LOST, STABLE], UNDISTURBED)

        # Thin and beside the other date's land: a real advance stays whole, and so does a new road.
        is_sliver = np.zeros_like(seen)
        for changed, other in ((gained, was), (lost, now)):
            if margin and changed.any():
                wide = ndimage.grey_opening(changed, margin + 1, mode="constant")
                is_sliver |= changed & ~wide & ndimage.maximum_filter(other, 2 * margin + 1)
        own = within(block, around)
        return change[own].astype(np.uint8), is_sliver[own]

    def _drop_small_patches(self, raster: Any) -> dict[int, float]:
        def read(window: Window) -> tuple[np.ndarray, None]:
            change = raster.read(1, window=window)
            return np.where(np.isin(change, list(SETTLED)), change, IGNORE), None

        removed = dict.fromkeys(SETTLED, 0.0)
        # A region is complete when it is yielded, so repainting it disturbs no later one.
        for regions in trace(read, self.grid) if self.min_area else ():
            areas = shapely.area(self.plane.from_pixels(regions.polygons, self.grid))
            is_small = areas < self.min_area * SQUARE_METRES_PER_HECTARE
            for kind in SETTLED:
                removed[kind] += areas[is_small & (regions.classes == kind)].sum()
            if is_small.any():
                self._settle(raster, gpd.GeoSeries(regions.polygons[is_small]))
        return removed

    def _settle(self, raster: Any, patches: gpd.GeoSeries) -> None:
        left, top, right, bottom = map(int, patches.total_bounds)
        for block in blocks(Window(left, top, right - left, bottom - top), BLOCK):
            if patches.sindex.query(window_box(block)).size:
                change, inside = raster.read(1, window=block), burn(patches, block) > 0
                for kind, settled in SETTLED.items():
                    change[inside & (change == kind)] = settled
                raster.write(change, 1, window=block)


def total_removed(parts: Sequence[Removed]) -> Removed:
    """The sum over the grids of a batch. With none, all is zero."""
    return {
        name: {kind: round(sum(x[name][kind] for x in parts), 6) for kind in ("gained", "lost")}
        for name in ("edge_slivers", "below_min_area")
    }


def change_figures(classes: Sequence[Mapping[str, Any]], removed: Removed) -> dict[str, Any]:
    """The totals of a map of change, from the figures of its classes."""
    stable, gained, lost = (classes[index]["hectares"] for index in (STABLE, GAINED, LOST))
    # Filtered change took the later date's state, so the earlier total needs it back.
    correction = sum(kinds["lost"] - kinds["gained"] for kinds in removed.values())
    figures = {
        "kind": "change",
        "gained_hectares": gained,
        "lost_hectares": lost,
        "stable_hectares": stable,
        "before_hectares": round(max(stable + lost + correction, 0), 6),
        "after_hectares": round(stable + gained, 6),
        "removed_hectares": removed,
    }
    if "outside_permits_hectares" in classes[GAINED]:
        figures["gained_outside_permits_hectares"] = classes[GAINED]["outside_permits_hectares"]
    return figures
