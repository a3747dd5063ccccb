"""One level of the 2-D discrete wavelet transform, for feature maps of any size and type."""

import ptwt
import torch
import torch.nn.functional as F
from torch import Tensor


def dwt(x: Tensor, wavelet: str = "haar") -> tuple[Tensor, Tensor]:
    """Split (B, C, H, W) into its low band (B, C, h, w) and high bands (B, 3, C, h, w).

    The high bands are PyWavelets' horizontal, vertical and diagonal details, in that order.
    """
    # ptwt takes no half precision, and autocast would hand it some.
    with torch.autocast(x.device.type, enabled=False):
        even = F.pad(x.float(), (0, x.shape[-1] % 2, 0, x.shape[-2] % 2), mode="replicate")
        bands: tuple = ptwt.wavedec2(even.contiguous(), wavelet, level=1, mode="constant")
    return bands[0].to(x.dtype), torch.stack(tuple(bands[1]), dim=1).to(x.dtype)


def idwt(low: Tensor, high: Tensor, size: tuple[int, ...], wavelet: str = "haar") -> Tensor:
    """Invert `dwt`, to a map of `size` (H, W)."""
    with torch.autocast(low.device.type, enabled=False):
        details = tuple(band.contiguous() for band in high.float().unbind(1))
        x = ptwt.waverec2((low.float().contiguous(), details), wavelet)  # type: ignore[arg-type]
    return x[..., : size[0], : size[1]].to(low.dtype)
