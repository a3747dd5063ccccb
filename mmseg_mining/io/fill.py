"""Fill that a file does not declare: a flat area of a usual fill value, in every band."""

import numpy as np
from scipy import ndimage

# No ground has these, so one pixel in one band is enough.
SENTINELS = (-9999, -32767, -32768, -99999)
LARGEST_VALUE = 1e9

# Ground has these by chance, but not over an area. Zero is an ordinary height.
HEIGHT_FILL = (-999, 9999, 32767, 65535)
IMAGE_FILL = (0, -1, -10_000, 4095, 10_000, *HEIGHT_FILL)
FLAT_AREA = 64  # pixels

# White is a collar's value, and also that of a roof, cloud or quarry that saturates the sensor.
WHITE = 255
DOUBTFUL_WHITE_AREA = 1024
# Ground fades into a value if most pixels this near to it are within so many levels of it.
RIM, FADED = 6, 10


def is_sentinel(stored: np.ndarray) -> np.ndarray:
    """Which pixels of (bands, H, W) hold NaN, or a value that no ground has, in any band."""
    if stored.dtype.itemsize <= 2 and stored.dtype.kind == "u":
        return np.zeros(stored.shape[1:], bool)
    lowest, highest = stored.min(0), stored.max(0)
    is_ordinary = (lowest > -LARGEST_VALUE) & (highest < LARGEST_VALUE)  # NaN fails this too
    if (lowest <= max(SENTINELS)).any():
        is_ordinary &= ~np.isin(stored, SENTINELS).any(0)
    return ~is_ordinary


def is_flat(stored: np.ndarray, value: float) -> np.ndarray:
    """Which pixels of (bands, H, W) hold the value in every band."""
    flat = stored[0] == value
    return flat & (stored[1:] == value).all(0) if flat.any() else flat


def patch_areas(chosen: np.ndarray) -> np.ndarray:
    """For each chosen pixel, the size of its connected patch. For the others, 0."""
    patches, _ = ndimage.label(chosen, np.ones((3, 3)))
    return np.where(chosen, np.bincount(patches.ravel())[patches], 0)


def fill_areas(stored: np.ndarray, value: float, missing: np.ndarray) -> np.ndarray:
    """For each pixel in a flat area of the value, that area's size. For the others, 0.

    Fill has a hard edge. Sand that saturates the sensor, or black water, fades into its value.
    """
    flat = is_flat(stored, value) & ~missing
    areas = patch_areas(flat)
    areas[areas < FLAT_AREA] = 0
    if not areas.any() or stored.dtype.kind == "f":
        return areas
    patches, count = ndimage.label(areas, np.ones((3, 3)))
    rims = np.where(flat | missing, 0, ndimage.maximum_filter(patches, 2 * RIM + 1))
    is_near = (np.abs(stored[:, rims > 0].astype(np.int64) - value) <= FADED).all(0)
    near, total = (np.bincount(rims[rims > 0], x, count + 1) for x in (is_near, None))
    return np.where((near > total / 2)[patches], 0, areas)
