"""Reading a window of a raster as if the raster had another number of pixels.

GDAL's resampled reads know only declared nodata, and would smear any other kind into its
neighbours. Here NaN is left out of every average, and a window's values do not depend on where
the window was cut.
"""

from collections.abc import Callable

import numpy as np
from rasterio.windows import Window
from scipy import sparse

from mmseg_mining.geo.grid import Grid, blocks, within

# Source pixels along one side of the piece that is in memory at a time.
PIECE = 2048


def resample(
    read: Callable[[Window], np.ndarray], source: Grid, target: Grid, window: Window
) -> np.ndarray:
    """Bilinear when enlarging, and antialiased when shrinking.

    Args:
        read: Gives a window of `source` as (bands, H, W), with NaN in all bands of a pixel or none.
        source: The grid that `read` uses.
        target: The same ground in another number of pixels.
        window: The part of `target` wanted.
    """
    shrink = max(source.height / target.height, source.width / target.width, 1)
    result = None
    for piece in blocks(window, max(1, int(PIECE / shrink))):
        rows, top = _weights(source.height, target.height, piece.row_off, piece.height)
        cols, left = _weights(source.width, target.width, piece.col_off, piece.width)
        image = read(Window(left, top, cols.shape[1], rows.shape[1]))
        layers = [~np.isnan(image[0]), *np.nan_to_num(image)]
        coverage, *sums = (rows @ layer.astype(np.float32) @ cols.T for layer in layers)
        if result is None:
            result = np.empty((len(image), window.height, window.width), np.float32)
        result[(slice(None), *within(piece, window))] = sums / np.where(coverage, coverage, np.nan)
    assert result is not None
    return result


def _weights(source: int, target: int, start: int, count: int) -> tuple[sparse.csr_array, int]:
    """Tent weights from source pixels to `count` target pixels, and the first source pixel."""
    step = source / target
    radius = max(step, 1)
    centres = (np.arange(start, start + count)[:, None] + 0.5) * step - 0.5
    taps = np.floor(centres - radius).astype(int) + np.arange(1, int(2 * radius) + 2)
    weights = 1 - np.abs(taps - centres) / radius
    used = (weights > 0) & (taps >= 0) & (taps < source)
    first = int(taps[used].min())
    positions = (used.nonzero()[0], taps[used] - first)
    return sparse.csr_array((weights[used].astype(np.float32), positions)), first
