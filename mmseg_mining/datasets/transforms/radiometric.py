"""Augmentation that changes values."""

import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.registry import TRANSFORMS


@TRANSFORMS.register_module()
class RandomRadiometry(BaseTransform):
    """Colour jitter for any bands and units, in place of the 8-bit `PhotoMetricDistortion`.

    Each change is relative to the tile's own values, and nothing is rounded or clipped. An
    argument x draws a factor between 1 / (1 + x) and 1 + x. A second modality is left alone.

    Args:
        brightness: Scales all bands.
        contrast: Scales each band's distance from its mean, as haze does.
        saturation: Scales the differences between bands, of a pixel's distance from the mean.
        band_gain: Scales each band on its own, as another sensor or season does.
        invert: The chance that light and dark swap. Asphalt is light in a forest, and dark on sand.
    """

    def __init__(
        self,
        brightness: float = 0.2,
        contrast: float = 0.3,
        saturation: float = 0.3,
        band_gain: float = 0.05,
        invert: float = 0,
    ) -> None:
        self.limits = np.log1p([brightness, contrast, saturation])
        self.invert = invert
        self.band_limit = np.log1p(band_gain)

    def transform(self, results: dict) -> dict:
        stack = np.atleast_3d(results["img"]).astype(np.float32)
        image = stack[..., : results.get("image_bands")]
        valid = image[~np.isnan(image[..., 0])]
        if not valid.size:
            return results
        bands = image.shape[-1]
        brightness, contrast, saturation = np.exp(np.random.uniform(-self.limits, self.limits))
        gains = brightness * np.exp(np.random.uniform(-self.band_limit, self.band_limit, bands))
        if self.invert and np.random.random() < self.invert:
            contrast = -contrast
        mean = valid.mean(0, dtype=np.float64)
        mixing = contrast * (saturation * np.eye(bands) + (1 - saturation) / bands)
        offset = gains * (mean - mean @ mixing)
        image[:] = image @ (mixing * gains).astype(np.float32) + offset.astype(np.float32)
        results["img"] = stack
        return results


@TRANSFORMS.register_module()
class RandomNoise(BaseTransform):
    """Add Gaussian noise, of `sigma` times the tile's own deviation."""

    def __init__(self, sigma: float = 0.1) -> None:
        self.sigma = sigma

    def transform(self, results: dict) -> dict:
        image = results["img"]
        if np.isfinite(image).any():
            noise = np.random.normal(0, self.sigma * np.nanstd(image), image.shape)
            results["img"] = image + noise.astype(np.float32)
        return results
