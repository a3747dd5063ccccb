"""Augmentation that moves pixels, in the image and its masks alike."""

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.registry import TRANSFORMS

from mmseg_mining.geo.classes import IGNORE


@TRANSFORMS.register_module()
class RandomZoom(BaseTransform):
    """Resize by a log-uniform factor. Unlike `RandomResize`, it assumes no tile size."""

    def __init__(self, ratio_range: tuple[float, float] = (0.5, 2.0)) -> None:
        self.ratio_range = ratio_range

    def transform(self, results: dict) -> dict:
        ratio = np.exp(np.random.uniform(*np.log(self.ratio_range)))
        height, width = (max(1, round(side * ratio)) for side in results["img"].shape[:2])
        results["img"] = np.atleast_3d(cv2.resize(results["img"], (width, height)))
        results["img_shape"] = (height, width)
        for key in results.get("seg_fields", []):
            # Plain INTER_NEAREST would shift the mask half a pixel against the image.
            results[key] = cv2.resize(
                results[key], (width, height), interpolation=cv2.INTER_NEAREST_EXACT
            )
        return results


@TRANSFORMS.register_module()
class RandomDihedral(BaseTransform):
    """One of the eight flips and quarter turns: ground seen from above has no upright."""

    def transform(self, results: dict) -> dict:
        turns, flip = np.random.randint(4), np.random.randint(2)
        for key in ("img", *results.get("seg_fields", [])):
            turned = np.rot90(results[key], turns)
            results[key] = np.ascontiguousarray(turned[::-1] if flip else turned)
        results["img_shape"] = results["img"].shape[:2]
        return results


@TRANSFORMS.register_module()
class RandomWarp(BaseTransform):
    """Rotate, scale and shear about the centre (OMRoadNet's eq. 12). New ground is nodata."""

    def __init__(self, degrees: float = 15, scale: float = 0.1, shear: float = 0.1) -> None:
        self.limits = np.array([degrees, scale, shear])

    def transform(self, results: dict) -> dict:
        degrees, scale, shear = np.random.uniform(-self.limits, self.limits)
        height, width = results["img"].shape[:2]
        x, y = (width - 1) / 2, (height - 1) / 2
        matrix = cv2.getRotationMatrix2D((x, y), degrees, 1 + scale)
        matrix = matrix @ [[1, shear, -shear * y], [0, 1, 0], [0, 0, 1]]

        def warp(layer: np.ndarray, flags: int, fill: float) -> np.ndarray:
            return cv2.warpAffine(layer, matrix, (width, height), flags=flags, borderValue=fill)

        bands = np.moveaxis(np.atleast_3d(results["img"]), 2, 0)
        results["img"] = np.dstack([warp(band, cv2.INTER_LINEAR, np.nan) for band in bands])
        for key in results.get("seg_fields", []):
            results[key] = warp(results[key], cv2.INTER_NEAREST, IGNORE)
        return results
