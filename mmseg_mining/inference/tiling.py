"""Running a model over overlapping windows and blending the results, in bounded memory.

The scene is worked in vertical strips, each from top to bottom, so memory depends on neither its
height nor its width. All strips share one lattice of windows, so they leave no seam.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from rasterio.windows import Window
from scipy import ndimage

from mmseg_mining.runtime import prefetched

Read = Callable[[Window], np.ndarray]
Predict = Callable[[np.ndarray], np.ndarray]
STRIP = 4096


@dataclass(frozen=True)
class Windowing:
    """Square windows of `size` pixels that share `overlap` with each neighbour."""

    size: int
    overlap: int
    batch: int

    def lattice(self, length: int) -> dict[int, np.ndarray]:
        """Each window's start along one axis, and its weights, which sum to one on every pixel."""
        last = max(length - self.size, 0)
        starts = [*range(0, last, self.size - self.overlap), last]
        centres = np.arange(self.size) + 0.5
        taper = np.minimum(np.minimum(centres, self.size - centres), max(self.overlap, 0.5))
        total = np.zeros(last + self.size)
        for start in starts:
            total[start : start + self.size] += taper
        return {s: (taper / total[s : s + self.size]).astype(np.float32) for s in starts}


@dataclass(frozen=True)
class _Row:
    """A row of windows: where it has data, if anywhere, and the windows that hold some."""

    valid: np.ndarray | None
    windows: dict[int, np.ndarray]


def blend(
    read: Read, predict: Predict, shape: tuple[int, int], classes: int, windowing: Windowing
) -> Iterator[tuple[Window, np.ndarray]]:
    """Yield parts that cover the scene once, as (classes, H, W) with NaN where it has no data.

    Args:
        read: Gives (bands, H, W), with NaN for nodata. It is called from another thread.
        predict: Maps (N, bands, size, size) to (N, classes, size, size).
        shape: The scene's height and width.
        classes: How many layers `predict` gives.
        windowing: The windows.
    """
    (height, width), size = shape, windowing.size
    row_weights, col_weights = windowing.lattice(height), windowing.lattice(width)
    for left in range(0, width, STRIP):
        right = min(left + STRIP, width)
        cols = [col for col in col_weights if left - size < col < right]
        first, span = cols[0], cols[-1] + size - cols[0]
        areas = (
            Window(first, top, min(span, width - first), min(size, height)) for top in row_weights
        )
        rows = _predicted(prefetched(_cut(read, areas, cols, size)), predict, windowing.batch)
        sums = np.zeros((classes, size, span), np.float32)
        bottoms = [*list(row_weights)[1:], height]
        for top, bottom, row in zip(row_weights, bottoms, rows, strict=True):
            for col, result in row.windows.items():
                weights = np.outer(row_weights[top], col_weights[col])
                sums[:, :, col - first : col - first + size] += weights * result
            done = np.s_[: bottom - top, left - first : right - first]
            valid = False if row.valid is None else row.valid[done]
            part = np.where(valid, sums[(slice(None), *done)], np.float32(np.nan))
            yield Window(left, top, right - left, bottom - top), part
            sums = np.roll(sums, top - bottom, axis=1)
            sums[:, top - bottom :] = 0


def fill_gaps(window: np.ndarray) -> np.ndarray:
    """Mirror the ground into the nodata beside it. A flat fill would be an edge to the model."""
    missing = np.isnan(window[0])
    if not missing.any():
        return window
    nearest = ndimage.distance_transform_edt(missing, return_distances=False, return_indices=True)
    mirrored = (2 * nearest - np.indices(missing.shape)).clip(0, len(missing) - 1)
    rows, cols = np.where(missing[tuple(mirrored)], nearest, mirrored)
    return window[:, rows, cols]


def _cut(read: Read, areas: Iterable[Window], cols: list[int], size: int) -> Iterator[_Row]:
    for area in areas:
        image, windows = read(area), {}
        valid = ~np.isnan(image[0])
        for col in cols:
            own = np.s_[col - area.col_off : col - area.col_off + size]
            if valid[:, own].any():
                window = image[:, :, own]
                padding = [(0, 0), *((0, size - side) for side in window.shape[1:])]
                windows[col] = fill_gaps(np.pad(window, padding, constant_values=np.nan))
        yield _Row(valid if windows else None, windows)


def _predicted(rows: Iterable[_Row], predict: Predict, batch_size: int) -> Iterator[_Row]:
    """The same rows, with results in place of their windows. A batch may span rows."""
    waiting: deque[_Row] = deque()
    batch: list[tuple[_Row, int]] = []

    def run_batch() -> None:
        results = predict(np.stack([row.windows[col] for row, col in batch]))
        for (row, col), result in zip(batch, results, strict=True):
            row.windows[col] = result
        batch.clear()

    for row in rows:
        waiting.append(row)
        for col in row.windows:
            batch.append((row, col))
            if len(batch) == batch_size:
                run_batch()
        while waiting and not (batch and batch[0][0] is waiting[0]):
            yield waiting.popleft()
    if batch:
        run_batch()
    yield from waiting
