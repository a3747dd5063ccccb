"""Turning a class raster into polygons, block by block, and whole across the blocks' edges."""

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import shapely
from affine import Affine
from rasterio.features import shapes
from rasterio.windows import Window
from scipy.cluster.hierarchy import DisjointSet
from skimage.measure import label

from mmseg_mining.classes import IGNORE
from mmseg_mining.geo.grid import Grid, blocks, window_box
from mmseg_mining.geo.shapes import repaired

BLOCK = 1024
# Gives a window's classes, with 255 where nothing is to be traced, and values to average or None.
ReadBlock = Callable[[Window], tuple[np.ndarray, np.ndarray | None]]


@dataclass(frozen=True)
class Regions:
    """Pixels of one class that share edges, as parallel arrays. Corners do not connect.

    Attributes:
        polygons: In pixel coordinates.
        means: The mean of the values that were read beside the classes, or NaN.
    """

    polygons: np.ndarray
    classes: np.ndarray
    means: np.ndarray

    def __getitem__(self, chosen: np.ndarray | list[int]) -> "Regions":
        return Regions(self.polygons[chosen], self.classes[chosen], self.means[chosen])


def trace(read: ReadBlock, grid: Grid) -> Iterator[Regions]:
    """Yield every region once, as soon as it is complete. Only open regions stay in memory."""
    open_parts = _OpenParts()
    above = np.full(grid.width, -1)  # the number of the open part in the row above, or -1
    beside = np.empty(0, int)
    for block, regions, labels in _traced_blocks(read, grid):
        edges = labels[0], labels[-1], labels[:, 0], labels[:, -1]
        is_open = np.isin(np.arange(len(regions.classes)), np.concatenate(edges))
        numbers = np.full(len(is_open) + 1, -1)  # the last entry serves label -1
        numbers[:-1][is_open] = open_parts.add(regions[is_open])
        top, bottom, left, right = (numbers[edge] for edge in edges)

        cols = slice(block.col_off, block.col_off + block.width)
        open_parts.join(above[cols], top)
        if block.col_off:
            open_parts.join(beside, left)
        above[cols], beside = bottom, right
        if not is_open.all():
            yield regions[~is_open]
        if cols.stop == grid.width:
            is_last_row = block.row_off + block.height == grid.height
            yield from open_parts.close(still_open=set() if is_last_row else set(above.tolist()))


def _traced_blocks(read: ReadBlock, grid: Grid) -> Iterator[tuple[Window, Regions, np.ndarray]]:
    """Other threads trace the blocks, while this one reads the next and joins the last."""
    with ThreadPoolExecutor(2) as workers:
        waiting: deque[tuple[Window, Future]] = deque()
        for block in blocks(grid.whole, BLOCK):
            waiting.append((block, workers.submit(_trace_block, *read(block), block)))
            if len(waiting) > 2:
                yield waiting[0][0], *waiting.popleft()[1].result()
        yield from ((block, *traced.result()) for block, traced in waiting)


def _trace_block(
    classes: np.ndarray, values: np.ndarray | None, block: Window
) -> tuple[Regions, np.ndarray]:
    """The regions of one block, and the index of each pixel's region, or -1."""
    if classes.min() == classes.max():  # most blocks, and much quicker
        count = int(classes.flat[0] != IGNORE)
        mean = np.nan if values is None else values.mean()
        whole = Regions(np.array([window_box(block)]), classes[0, :1], np.array([mean]))
        return whole[[0] * count], np.broadcast_to(count - 1, classes.shape)
    labels, count = label(classes, background=IGNORE, connectivity=1, return_num=True)
    labels, traced = labels.astype(np.int32) - 1, classes != IGNORE
    region_classes = np.empty(count, np.uint8)
    rings: list[list] = []
    owners: list[int] = []
    corner = Affine.translation(block.col_off, block.row_off)
    for outline, index in shapes(labels, traced, transform=corner):
        rings += outline["coordinates"]
        owners += [int(index)] * len(outline["coordinates"])
    # All at once, since a call for each ring would take longer than tracing it.
    order, lengths = np.argsort(owners, kind="stable"), list(map(len, rings))
    points = np.array([point for ring in rings for point in ring])
    closed = shapely.linearrings(points, indices=np.repeat(np.arange(len(rings)), lengths))
    polygons = shapely.polygons(closed[order], indices=np.array(owners)[order])
    inside = labels[traced]
    region_classes[inside] = classes[traced]
    means = np.full(count, np.nan)
    if values is not None:
        means = np.bincount(inside, values[traced]) / np.bincount(inside)
    return Regions(repaired(polygons), region_classes, means), labels


class _OpenParts:
    """The parts that touch a block's edge, until all of their region has been seen."""

    def __init__(self) -> None:
        self._parts: dict[int, tuple[shapely.Polygon, int, float]] = {}
        self._regions = DisjointSet()
        self._count = 0

    def add(self, parts: Regions) -> range:
        numbers = range(self._count, self._count + len(parts.classes))
        for number, *part in zip(numbers, parts.polygons, parts.classes, parts.means, strict=True):
            self._parts[number] = (part[0], part[1], part[2])
            self._regions.add(number)
        self._count = numbers.stop
        return numbers

    def join(self, these: np.ndarray, those: np.ndarray) -> None:
        """Connect the parts that face each other across an edge, where their class is the same."""
        for this, that in set(zip(these.tolist(), those.tolist(), strict=True)):
            if min(this, that) >= 0 and self._parts[this][1] == self._parts[that][1]:
                self._regions.merge(this, that)

    def close(self, still_open: set[int]) -> Iterator[Regions]:
        regions, self._regions, closed = self._regions.subsets(), DisjointSet(), []
        for numbers in map(sorted, regions):
            if still_open.intersection(numbers):
                for number in numbers:
                    self._regions.add(number)
                    self._regions.merge(numbers[0], number)
                continue
            polygons, classes, means = zip(*map(self._parts.pop, numbers), strict=True)
            mean = np.average(means, weights=shapely.area(polygons))
            closed.append((shapely.union_all(polygons), classes[0], mean))
        if closed:
            yield Regions(*map(np.array, zip(*closed, strict=True)))
