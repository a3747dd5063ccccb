import pytest
import pywt
import torch

from mmseg_mining.ops import dwt, idwt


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
def test_any_bands_are_merged_as_pywavelets_merges_them(wavelet, size):
    low, high = (torch.randn_like(band) for band in dwt(torch.randn(2, 3, *size), wavelet))
    expected = pywt.idwt2((low.numpy(), tuple(high.transpose(0, 1).numpy())), wavelet, "constant")
    expected = torch.from_numpy(expected[..., : size[0], : size[1]])
    torch.testing.assert_close(idwt(low, high, size, wavelet), expected)
