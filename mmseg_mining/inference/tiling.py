"""Running a model over overlapping windows and blending the results, in bounded memory.

All of a scene's windows lie on one lattice. So any area of it comes out the same, whichever other
areas are asked for, and by whichever process.
"""

import math
from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np
from rasterio.windows import Window, union
from scipy import ndimage

from mmseg_mining.geo.grid import within

Read = Callable[[Window], np.ndarray]
# From (bands, h, w) windows to their (classes, h, w) results, in order. None stays None.
PredictAll = Callable[[Iterable[np.ndarray | None]], Iterator[np.ndarray | None]]
Corner = tuple[int, int]


@dataclass(frozen=True)
class Windowing:
    """Windows of `size` pixels a side, or the scene's if that is less, that share `overlap`.

    Attributes:
        step: If given, the side shrinks by steps of this while as few windows cover the scene.
    """

    size: int
    overlap: int
    step: int | None = None


class _Axis:
    """Each window's start along one axis, and its weights, which sum to one on every pixel."""

    def __init__(self, length: int, windowing: Windowing) -> None:
        size, overlap = min(windowing.size, length), windowing.overlap
        self.starts = [*range(0, length - size, windowing.size - overlap), length - size]
        if (count := len(self.starts)) > 1 and windowing.step:
            needed = (length + (count - 1) * overlap) / count
            size = min(math.ceil(needed / windowing.step) * windowing.step, size)
            self.starts = np.linspace(0, length - size, count).round().astype(int).tolist()
        centres = np.arange(size) + 0.5
        self._taper = np.minimum(np.minimum(centres, size - centres), max(overlap, 0.5))
        self.size, self._total = size, np.zeros(length)
        for start in self.starts:
            self._total[start : start + size] += self._taper

    def weights(self, start: int) -> np.ndarray:
        return (self._taper / self._total[start : start + self.size]).astype(np.float32)

    def touching(self, start: int, stop: int) -> list[int]:
        first, last = (bisect_left(self.starts, edge) for edge in (start - self.size + 1, stop))
        return self.starts[first:last]


class Lattice:
    """The windows over a scene of some height and width. Up to `run` neighbours are read as one."""

    def __init__(self, shape: tuple[int, int], windowing: Windowing, run: int = 1000) -> None:
        self._run = run
        self._down, self._across = (_Axis(length, windowing) for length in shape)

    def corners(self, area: Window) -> list[Corner]:
        """The top row and left column of each window that touches an area, row by row."""
        rows, cols = area.toranges()
        return [(y, x) for y in self._down.touching(*rows) for x in self._across.touching(*cols)]

    def window(self, corner: Corner) -> Window:
        return Window(corner[1], corner[0], self._across.size, self._down.size)

    def cut(self, read: Read, corners: Sequence[Corner]) -> Iterator[np.ndarray | None]:
        """Each window's pixels, or None if it has no data."""
        rows = (list(map(self.window, row)) for _, row in groupby(corners, lambda x: x[0]))
        for windows in (
            row[i : i + self._run] for row in rows for i in range(0, len(row), self._run)
        ):
            image = read(span := union(*windows))
            cuts = deque(image[(slice(None), *within(x, span))].copy() for x in windows)
            del image  # so that each window's memory is free as soon as it has been used
            while cuts:
                yield None if np.isnan((pixels := cuts.popleft())[0]).all() else pixels

    def blend(
        self, read: Read, predict: PredictAll, classes: int, areas: Sequence[Window]
    ) -> Iterator[np.ndarray]:
        """Yield each area as (classes, H, W). A window that the area before needed is not redone.

        Args:
            read: Gives (bands, H, W), with NaN for nodata.
            predict: Its results have NaN where their windows do. It may draw windows ahead.
            classes: How many layers `predict` gives.
            areas: Best in vertical strips, each from top to bottom.
        """

        def windows() -> Iterator[np.ndarray | None]:
            earlier: set[Corner] = set()
            for corners in map(self.corners, areas):
                yield from self.cut(read, [x for x in corners if x not in earlier])
                earlier = set(corners)

        results = predict(windows())
        held: dict[Corner, np.ndarray | None] = {}
        for area in areas:
            corners = self.corners(area)
            held = {corner: held[corner] for corner in corners if corner in held}
            sums = np.zeros((classes, area.height, area.width), np.float32)
            for corner in corners:
                if corner not in held:
                    held[corner] = next(results)
                self._add(sums, area, corner, held[corner])
            yield sums

    def _add(
        self, sums: np.ndarray, area: Window, corner: Corner, result: np.ndarray | None
    ) -> None:
        window = self.window(corner)
        shared = window.intersection(area)
        (rows, cols), place = within(shared, window), (slice(None), *within(shared, area))
        if result is None:
            sums[place] = np.nan
        else:
            down, across = self._down.weights(corner[0]), self._across.weights(corner[1])
            sums[place] += np.outer(down[rows], across[cols]) * result[:, rows, cols]


def fill_gaps(window: np.ndarray) -> np.ndarray:
    """Mirror the ground into the nodata beside it. A flat fill would be an edge to the model."""
    missing = np.isnan(window[0])
    if not missing.any():
        return window
    nearest = ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)
    last = np.subtract(missing.shape, 1)[:, None, None]
    mirrored = (2 * nearest - np.indices(missing.shape)).clip(0, last)
    rows, cols = np.where(missing[tuple(mirrored)], nearest, mirrored)
    return window[:, rows, cols]
