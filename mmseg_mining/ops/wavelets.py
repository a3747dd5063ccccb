"""One level of the 2-D discrete wavelet transform, for feature maps of any size and type.

ptwt does it, except in export, where it would fix the batch size. There it is a convolution.
"""

import ptwt
import pywt
import torch
import torch.nn.functional as F
from torch import Tensor

from mmseg_mining.ops.exporting import is_exporting


def dwt(x: Tensor, wavelet: str = "haar") -> tuple[Tensor, Tensor]:
    """Split (B, C, H, W) into its low band (B, C, h, w) and high bands (B, 3, C, h, w).

    The high bands are PyWavelets' horizontal, vertical and diagonal details, in that order.
    """
    even = F.pad(x.float(), (0, x.shape[-1] % 2, 0, x.shape[-2] % 2), mode="replicate")
    if is_exporting():
        channels, kernels = x.shape[1], _kernels(wavelet, x)
        padded = F.pad(even, [kernels.shape[-1] - 2] * 4, mode="replicate")
        stacked = F.conv2d(padded, kernels, stride=2, groups=channels).unflatten(1, (channels, 4))
        return stacked[:, :, 0], stacked[:, :, 1:].transpose(1, 2)
    # ptwt takes no half precision, and autocast would hand it some.
    with torch.autocast(x.device.type, enabled=False):
        bands: tuple = ptwt.wavedec2(even.contiguous(), wavelet, level=1, mode="constant")
    return bands[0].to(x.dtype), torch.stack(tuple(bands[1]), dim=1).to(x.dtype)


def idwt(low: Tensor, high: Tensor, size: tuple[int, ...], wavelet: str = "haar") -> Tensor:
    """Invert `dwt`, to a map of `size` (H, W)."""
    if is_exporting():
        stacked = torch.stack([low, *high.unbind(1)], 2).flatten(1, 2)
        kernels = _kernels(wavelet, low, inverse=True)
        x = F.conv_transpose2d(
            stacked, kernels, stride=2, padding=kernels.shape[-1] - 2, groups=low.shape[1]
        )
    else:
        with torch.autocast(low.device.type, enabled=False):
            details = tuple(band.contiguous() for band in high.float().unbind(1))
            x = ptwt.waverec2((low.float().contiguous(), details), wavelet)  # type: ignore[arg-type]
    return x[..., : size[0], : size[1]].to(low.dtype)


def _kernels(wavelet: str, like: Tensor, inverse: bool = False) -> Tensor:
    """The four bands' filters for each channel in turn, (4 C, 1, k, k)."""
    bank = pywt.Wavelet(wavelet).filter_bank
    low, high = (like.new_tensor(taps) for taps in (bank[2:] if inverse else bank[:2]))
    kernels = torch.stack([down.outer(across) for across in (low, high) for down in (low, high)])
    return (kernels if inverse else kernels.flip(1, 2))[:, None].repeat(like.shape[1], 1, 1, 1)
