"""One level of the 2-D discrete wavelet transform, for feature maps of any size and type.

It is a strided convolution. Haar's is only sums and differences of neighbours, which are quicker.
"""

import pywt
import torch
import torch.nn.functional as F
from torch import Tensor


def dwt(x: Tensor, wavelet: str = "haar") -> tuple[Tensor, Tensor]:
    """Split (B, C, H, W) into its low band (B, C, h, w) and high bands (B, 3, C, h, w).

    The high bands are PyWavelets' horizontal, vertical and diagonal details, in that order.
    """
    if x.shape[2] % 2 or x.shape[3] % 2:
        x = F.pad(x.float(), (0, x.shape[3] % 2, 0, x.shape[2] % 2), mode="replicate").to(x.dtype)
    if wavelet == "haar":
        corners = x.permute(0, 2, 3, 1).unflatten(2, (-1, 2)).unflatten(1, (-1, 2))
        low, *high = _haar(*(corner for column in corners.unbind(4) for corner in column.unbind(2)))
        return low.permute(0, 3, 1, 2), torch.stack(high, 1).permute(0, 1, 4, 2, 3)
    channels, kernels = x.shape[1], _kernels(wavelet, x)
    padded = F.pad(x.float(), [kernels.shape[-1] - 2] * 4, mode="replicate").to(x.dtype)
    stacked = F.conv2d(padded, kernels, stride=2, groups=channels).unflatten(1, (channels, 4))
    return stacked[:, :, 0], stacked[:, :, 1:].transpose(1, 2)


def idwt(low: Tensor, high: Tensor, size: tuple[int, ...], wavelet: str = "haar") -> Tensor:
    """Invert `dwt`, to a map of `size` (H, W)."""
    bands = [low, *high.to(low.dtype).unbind(1)]
    if wavelet == "haar":
        corners = _haar(*(band.permute(0, 2, 3, 1) for band in bands))
        rows = [torch.stack(corners[::2], 3), torch.stack(corners[1::2], 3)]
        x = torch.stack(rows, 2).flatten(3, 4).flatten(1, 2).permute(0, 3, 1, 2)
    else:
        kernels, stacked = _kernels(wavelet, low, inverse=True), torch.stack(bands, 2).flatten(1, 2)
        margin = kernels.shape[-1] - 2
        x = F.conv_transpose2d(stacked, kernels, stride=2, padding=margin, groups=low.shape[1])
    return x[..., : size[0], : size[1]]


def _haar(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> list[Tensor]:
    """Between four bands and a square's corners, column by column. It is its own inverse."""
    left, right, left_step, right_step = (x / 2 for x in (a + b, c + d, a - b, c - d))
    return [left + right, left_step + right_step, left - right, left_step - right_step]


def _kernels(wavelet: str, like: Tensor, inverse: bool = False) -> Tensor:
    """The four bands' filters for each channel in turn, (4 C, 1, k, k)."""
    bank = pywt.Wavelet(wavelet).filter_bank
    low, high = (like.new_tensor(taps) for taps in (bank[2:] if inverse else bank[:2]))
    kernels = torch.stack([down.outer(across) for across in (low, high) for down in (low, high)])
    return (kernels if inverse else kernels.flip(1, 2))[:, None].repeat(like.shape[1], 1, 1, 1)
