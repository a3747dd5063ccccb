"""Making new samples from pairs in a batch: CutMix (Yun et al. 2019), mixup (Zhang et al. 2018)."""

import torch
from torch import Tensor

from mmseg_mining.classes import IGNORE


def random_boxes(like: Tensor) -> Tensor:
    """For each of (B, H, W), a rectangle of half the height and width, anywhere."""
    boxes = torch.zeros_like(like, dtype=torch.bool)
    height, width = (side // 2 for side in like.shape[1:])
    for box in boxes:
        top, left = (int(torch.randint(side + 1, ())) for side in (height, width))
        box[top : top + height, left : left + width] = True
    return boxes


def pasted(images: Tensor, labels: Tensor, chance: float) -> tuple[Tensor, Tensor]:
    """Replace a quarter of some samples by their neighbour's. Both are (B, C, H, W)."""
    is_chosen = torch.rand(len(images), 1, 1, device=images.device) < chance
    boxes = (random_boxes(images[:, 0]) & is_chosen)[:, None]
    return images.roll(1, 0).where(boxes, images), labels.roll(1, 0).where(boxes, labels)


def blended(images: Tensor, labels: Tensor, chance: float) -> tuple[Tensor, Tensor]:
    """Blend up to half of their other neighbour into some samples, wherever that has data.

    The same share of the pixels take its label. On average the cross-entropy is then that of
    blended labels, with any head.
    """
    share, draw = torch.rand(2, len(images), 1, 1, 1, device=images.device)
    others = images.roll(-1, 0)
    share = share / 2 * (draw < chance) * others.isfinite().all(1, keepdim=True)
    is_taken = (torch.rand_like(share) < share) & (labels != IGNORE)
    return images.lerp(others.nan_to_num(), share), labels.roll(-1, 0).where(is_taken, labels)
