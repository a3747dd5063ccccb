"""Band statistics, gathered tile by tile in bounded memory."""

from typing import Any

import numpy as np

SAMPLE_SIZE = 100_000


class BandStatistics:
    """The exact mean and deviation of each band, and percentiles from an even sample."""

    def __init__(self, bands: int) -> None:
        self.count = 0
        self.mean = np.zeros(bands)
        self._squares = np.zeros(bands)
        self._sample = np.empty((bands, 0), np.float32)
        self._keep = 1.0
        self._random = np.random.default_rng(0)

    def add(self, pixels: np.ndarray) -> None:
        """Take (bands, n) values. NaN is left out."""
        pixels = pixels[:, ~np.isnan(pixels[0])]
        count = pixels.shape[1]
        if not count:
            return
        # Chan's update, which stays accurate when the mean is large beside the deviation.
        shift = pixels.mean(1, dtype=np.float64) - self.mean
        self._squares += count * pixels.var(1, dtype=np.float64)
        self._squares += shift**2 * self.count * count / (self.count + count)
        self.count += count
        self.mean += shift * count / self.count

        self._sample = np.hstack([self._sample, self._thin(pixels, self._keep)])
        while self._sample.shape[1] > SAMPLE_SIZE:
            self._sample, self._keep = self._thin(self._sample, 0.5), self._keep / 2

    @property
    def figures(self) -> dict[str, Any]:
        """The fields of `Imagery`. A constant band's deviation is 1, so that it can divide."""
        std = np.sqrt(self._squares / self.count)
        return {
            "value_range": np.percentile(self._sample, [1, 99], axis=1).T.tolist(),
            "mean": self.mean.tolist(),
            "std": np.where(std > 0, std, 1.0).tolist(),
        }

    def _thin(self, pixels: np.ndarray, share: float) -> np.ndarray:
        return pixels[:, self._random.random(pixels.shape[1]) < share]
