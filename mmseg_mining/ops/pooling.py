"""Adaptive average pooling for any sizes, on any device."""

import torch
import torch.nn.functional as F
from torch import Tensor


def adaptive_mean(x: Tensor, height: int, width: int) -> Tensor:
    """Equals `adaptive_avg_pool2d`, which Apple's GPUs have only for sizes that divide evenly."""
    if x.shape[2] % height == 0 and x.shape[3] % width == 0:
        return F.avg_pool2d(x, (x.shape[2] // height, x.shape[3] // width))
    down, across = _bins(x.shape[2], height, x), _bins(x.shape[3], width, x)
    return down @ x @ across.T


def _bins(source: int, target: int, like: Tensor) -> Tensor:
    """(target, source): each bin's share of each pixel that it touches."""
    bins, pixels = (torch.arange(count, device=like.device) for count in (target, source))
    first, last = bins * source // target, ((bins + 1) * source - 1) // target
    touches = ((first[:, None] <= pixels) & (pixels <= last[:, None])).to(like.dtype)
    return touches / touches.sum(1, keepdim=True)
