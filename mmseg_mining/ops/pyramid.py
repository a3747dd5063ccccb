"""A 3x3 convolution over a pyramid of maps, without upsampling them first.

Upsampling and convolution are both linear. So each tap's mixing of channels, which is nearly all
of the work, can be done at a level's own resolution, and then spread by two small matrices.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mmseg_mining.ops.winograd import conv3x3


def pyramid_conv(
    levels: Sequence[Tensor], weight: Tensor, bias: Tensor | None, align_corners: bool
) -> Tensor:
    """Equals `conv2d(cat(levels resized bilinearly to the first), weight, bias, padding=1)`.

    Args:
        levels: Maps of (B, C_i, h_i, w_i), finest first.
        weight: (C, sum of C_i, 3, 3).
        bias: (C), or None.
        align_corners: As for `interpolate`.
    """
    own_weight, *weights = weight.split([level.shape[1] for level in levels], dim=1)
    result = conv3x3(levels[0], own_weight, bias)
    _, channels, height, width = result.shape
    # Summed in place: at this size, fresh memory costs more than the arithmetic.
    total = result.permute(0, 2, 3, 1).flatten(2)
    total = total.clone() if total.requires_grad else total
    for level, taps in zip(levels[1:], weights, strict=True):
        h, w = level.shape[2:]
        if h * (1 + 3 * w / height) > 3 * level.shape[1]:  # spreading would be the more work
            large = F.interpolate(
                level, (height, width), mode="bilinear", align_corners=align_corners
            )
            total += conv3x3(large, taps).permute(0, 2, 3, 1).flatten(2)
            continue
        across = _shifted_upsampling(w, width, align_corners, total).permute(1, 2, 0).flatten(1)
        downs = _shifted_upsampling(h, height, align_corners, total)
        for down, row_of_taps in zip(downs, taps.permute(2, 3, 0, 1).flatten(1, 2), strict=True):
            mixed = F.linear(level.permute(0, 2, 3, 1), row_of_taps).reshape(-1, 3 * w, channels)
            rows = torch.bmm(_for_each(mixed, across), mixed).reshape(-1, h, width * channels)
            total.baddbmm_(_for_each(rows, down), rows)
    return total.unflatten(2, (width, channels)).permute(0, 3, 1, 2)


def _for_each(batch: Tensor, matrix: Tensor) -> Tensor:
    """A plain `matrix @ batch` would transpose and copy the batch."""
    return matrix.expand(batch.shape[0], -1, -1)


def _shifted_upsampling(source: int, target: int, align_corners: bool, like: Tensor) -> Tensor:
    """For each of three taps, what it reads of a line that was upsampled: (3, target, source)."""
    impulses = torch.eye(
        source, dtype=torch.promote_types(like.dtype, torch.float32), device=like.device
    )
    matrix = F.interpolate(
        impulses[None, None], (target, source), mode="bilinear", align_corners=align_corners
    )
    padded = F.pad(matrix[0, 0], (0, 0, 1, 1)).to(like.dtype)
    return torch.stack([padded[tap : tap + target] for tap in range(3)])
