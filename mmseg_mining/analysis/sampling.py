"""Stratified random points, and the areas that they estimate.

Olofsson et al. (2014), "Good practices for estimating area and assessing accuracy of land change",
Remote Sensing of Environment 148. The strata are the map's classes.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window

from mmseg_mining.classes import IGNORE
from mmseg_mining.geo.grid import blocks
from mmseg_mining.geo.plane import Plane
from mmseg_mining.geo.tracing import BLOCK
from mmseg_mining.io.class_raster import ClassMap

Z_95 = 1.96


def stratum_areas(raster: ClassMap) -> dict[int, float]:
    """Square metres of each class that the raster holds."""
    areas = np.zeros(IGNORE + 1)
    for _, _, ids, pixel_areas in _blocks(raster):
        areas += np.bincount(ids.ravel(), pixel_areas.ravel(), IGNORE + 1)
    return {int(index): float(areas[index]) for index in np.flatnonzero(areas[:IGNORE])}


def allocate(areas: Mapping[int, float], total: int, minimum: int) -> dict[int, int]:
    """Points in proportion to area, after each rare class has had its minimum."""
    counts: dict[int, int] = {}
    shared = dict(areas)
    for index in sorted(areas, key=areas.__getitem__):
        share = shared[index] / sum(shared.values())
        counts[index] = max(minimum, round(share * (total - sum(counts.values()))))
        del shared[index]
    return counts


def draw(raster: ClassMap, counts: Mapping[int, int], seed: int) -> np.ndarray:
    """Rows of (grid, column, row, class), shuffled. No pixel comes twice.

    A pixel's chance goes with its ground area, which varies across a lon/lat or Mercator raster:
    each gets an exponential waiting time at that rate, and the earliest win.
    """
    random = np.random.default_rng(seed)
    earliest = {index: np.empty((0, 4)) for index in counts}
    for grid, block, ids, pixel_areas in _blocks(raster):
        times = random.standard_exponential(ids.shape) / pixel_areas
        for index, count in counts.items():
            held = earliest[index]
            limit = held[-1, 0] if len(held) == count else np.inf
            rows, cols = np.nonzero((ids == index) & (times < limit))
            places = np.c_[np.full(len(rows), grid), cols + block.col_off, rows + block.row_off]
            held = np.vstack([held, np.c_[times[rows, cols], places]])
            earliest[index] = held[np.argsort(held[:, 0])[:count]]
    points = [np.c_[held[:, 1:], np.full(len(held), index)] for index, held in earliest.items()]
    return random.permutation(np.vstack(points).astype(int))


@dataclass(frozen=True)
class Estimate:
    """Estimates for each class, each with half the width of its 95 % interval."""

    area: np.ndarray
    area_margin: np.ndarray
    users_accuracy: np.ndarray
    users_margin: np.ndarray
    producers_accuracy: np.ndarray
    producers_margin: np.ndarray
    overall_accuracy: float
    overall_margin: float


def estimate_areas(mapped: np.ndarray, counts: np.ndarray) -> Estimate:
    """Correct mapped areas by a sample. What the sample cannot estimate is NaN.

    Args:
        mapped: Each class's area on the map, in any unit.
        counts: Points by map class (rows) and true class (columns). A class that is on the map
            needs two at least.
    """
    points = counts.sum(1, keepdims=True)
    shares = counts / np.maximum(points, 1)
    share_variances = shares * (1 - shares) / np.maximum(points - 1, 1)
    areas, variances = mapped[:, None] * shares, mapped[:, None] ** 2 * share_variances
    area, own = areas.sum(0), np.diag(variances)
    with np.errstate(invalid="ignore", divide="ignore"):
        producers = np.diag(areas) / area
        others = variances.sum(0) - own
        producers_error = np.sqrt((1 - producers) ** 2 * own + producers**2 * others) / area
    is_mapped = np.where(mapped > 0, 1, np.nan)
    return Estimate(
        area=area,
        area_margin=Z_95 * np.sqrt(variances.sum(0)),
        users_accuracy=np.diag(shares) * is_mapped,
        users_margin=Z_95 * np.sqrt(np.diag(share_variances)) * is_mapped,
        producers_accuracy=producers,
        producers_margin=Z_95 * producers_error,
        overall_accuracy=float(np.trace(areas) / mapped.sum()),
        overall_margin=float(Z_95 * np.sqrt(own.sum()) / mapped.sum()),
    )


def _blocks(raster: ClassMap) -> Iterator[tuple[int, Window, np.ndarray, np.ndarray]]:
    for index, grid in enumerate(raster.grids):
        plane = Plane.of_grids([grid])
        for block in blocks(grid.whole, BLOCK):
            yield index, block, raster.read(block, grid), plane.pixel_areas(grid, block)
