import pytest
import pywt
import torch

from mmseg_mining.ops import dwt, idwt
from mmseg_mining.ops.exporting import exporting


@pytest.mark.parametrize("wavelet", ["haar", "db2"])
def test_bands_are_those_of_pywavelets(wavelet):
    x = torch.randn(2, 3, 8, 6)
    low, high = dwt(x, wavelet)
    expected_low, expected_high = pywt.dwt2(x.numpy(), wavelet, mode="constant")
    for found, expected in zip([low, *high.unbind(1)], [expected_low, *expected_high], strict=True):
        torch.testing.assert_close(found, torch.from_numpy(expected))


@pytest.mark.parametrize("wavelet", ["haar", "db2", "bior2.2"])
@pytest.mark.parametrize("size", [(1, 1), (1, 4), (5, 7), (8, 8)])
def test_any_size_comes_back(wavelet, size):
    x = torch.randn(1, 2, *size)
    torch.testing.assert_close(idwt(*dwt(x, wavelet), size, wavelet), x)


def test_mixed_precision():
    x = torch.randn(1, 2, 6, 6).bfloat16()
    with torch.autocast("cpu", torch.bfloat16):
        torch.testing.assert_close(idwt(*dwt(x), (6, 6)), x, rtol=0.02, atol=0.02)


@pytest.mark.parametrize("wavelet", ["haar", "db2", "bior2.2"])
@pytest.mark.parametrize("size", [(1, 1), (5, 7), (8, 6)])
def test_the_convolutions_of_export_equal_ptwt(wavelet, size):
    x = torch.randn(2, 3, *size)
    bands = dwt(x, wavelet)
    others = [torch.randn_like(band) for band in bands]
    merged = idwt(*others, size, wavelet)
    with exporting():
        torch.testing.assert_close(dwt(x, wavelet), bands)
        torch.testing.assert_close(idwt(*others, size, wavelet), merged)
