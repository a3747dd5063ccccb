"""Augmentation for any bands and units."""

from collections.abc import Callable

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.registry import TRANSFORMS

from mmseg_mining.classes import IGNORE


@TRANSFORMS.register_module()
class RandomZoom(BaseTransform):
    """Resize by a log-uniform factor. Unlike `RandomResize`, it assumes no tile size."""

    def __init__(self, ratio_range: tuple[float, float] = (0.5, 2.0)) -> None:
        self.ratio_range = ratio_range

    def draw(self) -> float:
        return np.exp(np.random.uniform(*np.log(self.ratio_range)))

    def transform(self, results: dict) -> dict:
        ratio = self.draw()
        return resize_sample(results, *(max(1, round(n * ratio)) for n in results["img"].shape[:2]))


def resize_sample(results: dict, height: int, width: int) -> dict:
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
        mirror, is_transposed = (None, 0, 1, -1)[np.random.randint(4)], np.random.randint(2)
        for key in ("img", *results.get("seg_fields", [])):
            # OpenCV moves a pixel's bands together, and NumPy each on its own.
            layer = results[key]
            moved = _by_fours(cv2.transpose, layer) if is_transposed else layer
            moved = moved if mirror is None else cv2.flip(moved, mirror)
            results[key] = np.atleast_3d(moved) if layer.ndim == 3 else moved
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
            return cv2.warpAffine(
                layer, matrix, (width, height), flags=flags, borderValue=[fill] * 4
            )

        image = np.atleast_3d(results["img"])
        results["img"] = _by_fours(lambda bands: warp(bands, cv2.INTER_LINEAR, np.nan), image)
        for key in results.get("seg_fields", []):
            results[key] = warp(results[key], cv2.INTER_NEAREST, IGNORE)
        return results


@TRANSFORMS.register_module()
class RandomRadiometry(BaseTransform):
    """Gain, offset and colour jitter for any bands and units.

    It stands in for mmseg's 8-bit `PhotoMetricDistortion`, and rounds and clips nothing. The
    defaults are strong, so that a model bears other sensors, haze and processing levels. A factor
    x draws from 1 / (1 + x) to 1 + x.

    Args:
        brightness: A factor for all bands.
        contrast: A factor for each band's distance from the tile's mean.
        saturation: A factor for the differences between bands, in that distance.
        band_gain: A factor for each band on its own.
        invert: The chance that light and dark swap. Asphalt is light in a forest, and dark on sand.
        offset: The most that is added to all bands or taken from them, in standard deviations:
            the dataset's (the sample's `deviation`), or else the tile's own.
        band_offset: Likewise, for each band on its own.
        aux_gain: A factor for the second modality, which is otherwise left alone. Each of its
            bands gets the root of such a factor on top.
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
        aux_gain: float = 0,
    ) -> None:
        self.limits = np.log1p([brightness, contrast, saturation])
        self.band_limit, self.aux_limit = np.log1p([band_gain, aux_gain])
        self.brightness, self.invert = brightness, invert
        self.offset, self.band_offset = offset, band_offset

    def transform(self, results: dict) -> dict:
        stack = np.atleast_3d(results["img"]).astype(np.float32, copy=False)
        image = stack[..., : results.get("image_bands")]
        if not (statistics := _band_statistics(image)):
            return results
        mean, std = statistics
        bands = image.shape[-1]
        brightness, contrast, saturation = np.exp(np.random.uniform(-self.limits, self.limits))
        gains = brightness * np.exp(np.random.uniform(-self.band_limit, self.band_limit, bands))
        if self.invert and np.random.random() < self.invert:
            contrast = -contrast
        shifts = np.random.uniform(-self.offset, self.offset)
        shifts += np.random.uniform(-self.band_offset, self.band_offset, bands)
        deviation = results.get("deviation") or std.mean()
        mixing = contrast * (saturation * np.eye(bands) + (1 - saturation) / bands)
        offset = gains * (mean - mean @ mixing) + shifts * deviation
        changed = np.atleast_3d(cv2.transform(image, np.vstack([mixing * gains, offset]).T))
        aux = stack[..., bands:]
        if self.aux_limit and aux.size:
            shared, *own = np.random.uniform(-self.aux_limit, self.aux_limit, 1 + aux.shape[2])
            aux = aux * np.exp(shared + np.array(own) / 2, dtype=np.float32)
        results["img"] = np.dstack([changed, aux]) if aux.size else changed
        return results


@TRANSFORMS.register_module()
class RandomNoise(BaseTransform):
    """Add Gaussian noise, of `sigma` times the tile's own deviation."""

    def __init__(self, sigma: float = 0.1) -> None:
        self.sigma = sigma

    def transform(self, results: dict) -> dict:
        image = results["img"]
        if statistics := _band_statistics(np.atleast_3d(image)):
            mean, std = statistics
            cv2.setRNGSeed(np.random.randint(2**31))  # its generator is several times NumPy's speed
            sigma = self.sigma * np.sqrt(mean.var() + np.mean(std**2))
            noise = cv2.randn(np.empty((len(image), image[0].size), np.float32), 0, sigma)  # type: ignore[call-overload]
            results["img"] = image + noise.reshape(image.shape)
        return results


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
            field = cv2.resize(
                coarse.astype(np.float32), road.shape[::-1], interpolation=cv2.INTER_CUBIC
            )
            covered = road & (field < np.quantile(field[road], np.random.uniform(*self.share)))
            (rows, cols), (down, across) = (
                covered.nonzero(),
                np.random.choice([-2, 2], 2) * self.length,
            )
            results["img"] = image.copy()
            results["img"][rows, cols] = image[
                (rows - down) % len(road), (cols - across) % road.shape[1]
            ]
        return results


def _by_fours(operation: Callable[[np.ndarray], np.ndarray], layer: np.ndarray) -> np.ndarray:
    """Some of OpenCV's functions take at most four bands, and all drop the axis of a lone one."""
    if layer.ndim == 2:
        return operation(layer)
    parts = [operation(layer[..., first : first + 4]) for first in range(0, layer.shape[2], 4)]
    return np.atleast_3d(parts[0]) if len(parts) == 1 else np.dstack(parts)


def _band_statistics(image: np.ndarray) -> tuple[np.ndarray, np.ndarray] | None:
    """Each band's mean and deviation over the pixels that have data, if any do."""
    has_data = ~np.isnan(image[..., 0])
    if not has_data.any():
        return None
    mean, std = cv2.meanStdDev(image, mask=None if has_data.all() else has_data.view(np.uint8))
    return mean.ravel(), std.ravel()
