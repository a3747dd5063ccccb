"""Augmentation that makes paved roads look more like haul roads."""

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.registry import TRANSFORMS


@TRANSFORMS.register_module()
class RoadDropout(BaseTransform):
    """Cover stretches of road with ground from nearby, as dust and spoil do. The labels stay.

    Args:
        share: The range of the share of road pixels (class 1) that is covered.
        length: Roughly how long a stretch is, in pixels.
    """

    def __init__(self, share: tuple[float, float] = (0.15, 0.2), length: int = 12) -> None:
        self.share, self.length = share, length

    def transform(self, results: dict) -> dict:
        image, road = results["img"], results["gt_seg_map"] == 1
        if road.any():
            coarse = np.random.random([side // self.length + 2 for side in road.shape])
            field = cv2.resize(coarse, road.shape[::-1], interpolation=cv2.INTER_CUBIC)
            covered = road & (field < np.quantile(field[road], np.random.uniform(*self.share)))
            shift = np.random.choice([-2, 2], 2) * self.length
            ground = np.roll(image, shift, axis=(0, 1))
            results["img"] = np.where(covered[..., None], ground, image)
        return results
