"""Augmentation that changes values."""

import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.registry import TRANSFORMS


@TRANSFORMS.register_module()
class RandomRadiometry(BaseTransform):
    """Gain, offset and colour jitter for any bands and units.

    It stands in for mmseg's 8-bit `PhotoMetricDistortion`, and rounds and clips nothing. The
    defaults are strong, so that a model bears other sensors, haze and processing levels. A factor
    x draws from 1 / (1 + x) to 1 + x. A second modality is left alone.

    Args:
        brightness: A factor for all bands.
        contrast: A factor for each band's distance from the tile's mean.
        saturation: A factor for the differences between bands, in that distance.
        band_gain: A factor for each band on its own.
        invert: The chance that light and dark swap. Asphalt is light in a forest, and dark on sand.
        offset: The most that is added to all bands or taken from them, in standard deviations:
            the dataset's (the sample's `deviation`), or else the tile's own.
        band_offset: Likewise, for each band on its own.
    """

    def __init__(
        self,
        brightness: float = 1.2,
        contrast: float = 0.3,
        saturation: float = 0.3,
        band_gain: float = 0.1,
        invert: float = 0,
        offset: float = 2.0,
        band_offset: float = 0.6,
    ) -> None:
        self.limits = np.log1p([brightness, contrast, saturation])
        self.band_limit = np.log1p(band_gain)
        self.brightness, self.invert = brightness, invert
        self.offset, self.band_offset = offset, band_offset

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
        shifts = np.random.uniform(-self.offset, self.offset)
        shifts += np.random.uniform(-self.band_offset, self.band_offset, bands)
        deviation = results.get("deviation") or valid.std(0, dtype=np.float64).mean()
        mean = valid.mean(0, dtype=np.float64)
        mixing = contrast * (saturation * np.eye(bands) + (1 - saturation) / bands)
        offset = gains * (mean - mean @ mixing) + shifts * deviation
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
