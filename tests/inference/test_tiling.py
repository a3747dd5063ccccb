import numpy as np
import pytest
from rasterio.windows import Window, subdivide

from mmseg_mining.inference.tiling import Lattice, Windowing, fill_gaps


def model(windows):
    """Depends on the position in the window and on all of its content, so any slip shows."""
    assert np.isfinite(windows).all()
    ramp = np.linspace(0, 1, windows[0, 0].size).reshape(windows.shape[2:])
    context = windows.mean((1, 2, 3))[:, None, None]
    return np.stack([windows[:, 0] * ramp, windows[:, 1] + context, 1 + 0 * windows[:, 0]], 1)


def predict_all(windows):
    for window in windows:
        yield None if window is None else model(fill_gaps(window)[None])[0] + 0 * window[0]


def in_memory(image, size, overlap):
    sides = [min(size, side) for side in image.shape[1:]]
    tapers = [[min(i + 0.5, n - i - 0.5, overlap or 0.5) for i in range(n)] for n in sides]
    sums, weights = np.zeros((3, *image.shape[1:])), np.zeros(image.shape[1:])
    rows, cols = (
        {min(start, length - side) for start in range(0, length, size - overlap)}
        for length, side in zip(weights.shape, sides, strict=True)
    )
    for row in rows:
        for col in cols:
            place = np.s_[..., row : row + size, col : col + size]
            if not np.isnan(image[place]).all():
                sums[place] += np.outer(*tapers) * model(fill_gaps(image[place])[None])[0]
                weights[place] += np.outer(*tapers)
    return sums / np.where(np.isnan(image[0]), np.nan, weights)


def streamed(image, windowing, areas, predict=predict_all):
    result, lattice = np.zeros((3, *image.shape[1:])), Lattice(image.shape[1:], windowing)
    parts = lattice.blend(lambda w: image[(slice(None), *w.toslices())], predict, 3, areas)
    for area, part in zip(areas, parts, strict=True):
        result[(slice(None), *area.toslices())] = part
    return result


@pytest.mark.parametrize("seed", range(60))
def test_areas_in_any_order_equal_a_blend_in_memory(seed):
    random = np.random.default_rng(seed)
    size = int(random.integers(2, 17))
    overlap = int(random.integers(size))
    image = random.random((2, *random.choice([1, size, *range(2, 60, 7)], 2)), "float32")
    for row, col, height, width in random.integers(0, 35, (seed % 4, 4)):
        image[:, row : row + height, col : col + width] = np.nan
    if seed % 20 == 0:
        image[:] = np.nan
    areas = subdivide(Window(0, 0, *image.shape[:0:-1]), *random.integers(8, 60, 2).tolist())
    areas = [areas[index] for index in random.permutation(len(areas))]
    found = streamed(image, Windowing(size, overlap), areas)
    np.testing.assert_allclose(found, in_memory(image, size, overlap), atol=1e-5)


def test_down_a_strip_each_window_with_data_is_computed_once():
    image, computed = np.ones((2, 80, 8), "float32"), []
    image[:, 8:32] = np.nan

    def count(windows):
        return predict_all(computed.append(x is not None) or x for x in windows)

    streamed(image, Windowing(8, 0), subdivide(Window(0, 0, 8, 80), 5, 8), count)
    assert (len(computed), sum(computed)) == (10, 7)


@pytest.mark.parametrize("length", [513, 700, 992, 993, 5376, 10980])
def test_windows_shrink_to_fit_and_still_overlap(length):
    lattice = Lattice((1, length), Windowing(512, 32, step=32))
    windows = [lattice.window(corner) for corner in lattice.corners(Window(0, 0, length, 1))]
    starts, side = np.array([x.col_off for x in windows]), windows[0].width
    assert len(windows) == -(-(length - 32) // 480) and starts[-1] + side == length
    assert side % 32 == 0 and (side - np.diff(starts) >= 32).all()
    assert len(windows) * (side - 64) + 32 < length  # so one step less would not reach


def test_gaps_are_filled_with_the_mirrored_ground():
    window = np.tile([1, 2, 3, np.nan, np.nan], (1, 5, 1))
    assert fill_gaps(window)[0, 2].tolist() == [1, 2, 3, 2, 1]
