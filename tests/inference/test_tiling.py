import numpy as np
import pytest

from mmseg_mining.inference import tiling as blending
from mmseg_mining.inference.tiling import Windowing, blend, fill_gaps


def model(windows):
    """Depends on the position in the window and on all of its content, so any slip shows."""
    assert np.isfinite(windows).all()
    ramp = np.linspace(0, 1, windows[0, 0].size).reshape(windows.shape[2:])
    context = windows.mean((1, 2, 3))[:, None, None]
    return np.stack([windows[:, 0] * ramp, windows[:, 1] + context, 1 + 0 * windows[:, 0]], 1)


def in_memory(image, size, overlap):
    _, height, width = image.shape
    padding = [(0, 0), (0, max(size - height, 0)), (0, max(size - width, 0))]
    padded = np.pad(image, padding, constant_values=np.nan)
    taper = [min(i + 0.5, size - i - 0.5, overlap or 0.5) for i in range(size)]
    sums, weights = np.zeros((3, *padded.shape[1:])), np.zeros(padded.shape[1:])
    rows, cols = ({min(s, n - size) for s in range(0, n, size - overlap)} for n in weights.shape)
    for row in rows:
        for col in cols:
            place = np.s_[..., row : row + size, col : col + size]
            if not np.isnan(padded[place]).all():
                sums[place] += np.outer(taper, taper) * model(fill_gaps(padded[place])[None])[0]
                weights[place] += np.outer(taper, taper)
    return (sums / np.where(np.isnan(padded[0]), np.nan, weights))[:, :height, :width]


def streamed(image, windowing, predict=model):
    result, visits = np.zeros((3, *image.shape[1:])), np.zeros(image.shape[1:])
    for window, part in blend(
        lambda w: image[(slice(None), *w.toslices())], predict, visits.shape, 3, windowing
    ):
        result[(slice(None), *window.toslices())] = part
        visits[window.toslices()] += 1
    assert (visits == 1).all()
    return result


@pytest.mark.parametrize("seed", range(60))
def test_streaming_equals_a_blend_in_memory(seed, monkeypatch):
    random = np.random.default_rng(seed)
    size = int(random.integers(2, 17))
    overlap, batch = int(random.integers(size)), int(random.integers(1, 9))
    monkeypatch.setattr(blending, "STRIP", int(random.integers(5, 60)))
    image = random.random((2, *random.choice([1, size, *range(2, 60, 7)], 2)), "float32")
    for row, col, height, width in random.integers(0, 35, (seed % 4, 4)):
        image[:, row : row + height, col : col + width] = np.nan
    if seed % 20 == 0:
        image[:] = np.nan
    expected = in_memory(image, size, overlap)
    np.testing.assert_allclose(
        streamed(image, Windowing(size, overlap, batch)), expected, atol=1e-5
    )


def test_nodata_is_skipped_and_batches_span_rows():
    image, batches = np.ones((2, 80, 8), "float32"), []
    image[:, 8:32] = np.nan
    streamed(image, Windowing(8, 0, 4), lambda x: batches.append(len(x)) or model(x))
    assert batches == [4, 3]


def test_gaps_are_filled_with_the_mirrored_ground():
    window = np.tile([1, 2, 3, np.nan, np.nan], (1, 5, 1))
    assert fill_gaps(window)[0, 2].tolist() == [1, 2, 3, 2, 1]
