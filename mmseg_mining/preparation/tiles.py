"""Cutting a piece of a scene into tiles, and gathering their band statistics in bounded memory."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

import geopandas as gpd
import numpy as np
from rasterio.windows import Window

from mmseg_mining.classes import IGNORE
from mmseg_mining.errors import InputError
from mmseg_mining.geo.grid import blocks, within
from mmseg_mining.geo.shapes import burn
from mmseg_mining.io.second_modality import AuxReader
from mmseg_mining.preparation.labels import LabelReader
from mmseg_mining.preparation.splits import Piece

SAMPLE_SIZE = 100_000


@dataclass(frozen=True)
class Cut:
    """One tile's arrays.

    Attributes:
        counted: Its labelled pixels that no earlier tile holds.
    """

    window: Window
    image: np.ndarray
    aux: np.ndarray | None
    mask: np.ndarray
    counted: np.ndarray


def cut_tiles(piece: Piece, labels: LabelReader, size: int) -> Iterator[Cut]:
    """The tiles that hold any labelled ground."""
    area, ground = piece.window, gpd.GeoSeries([piece.ground])
    labelled = covered = 0
    with ExitStack() as stack:
        scene = stack.enter_context(piece.source)
        read_labels = stack.enter_context(labels.open(piece.source))
        second = piece.aux and stack.enter_context(AuxReader(piece.aux, scene))
        for block in blocks(area, size):
            window = _grown_back(block, area, size)
            own = np.zeros((window.height, window.width), bool)
            own[within(block, window)] = True
            usable = burn(ground, window).astype(bool)
            if not usable[own].any():
                continue
            image, mask = scene.read(window), read_labels(window)
            if piece.limit is not None:
                image[:, burn(gpd.GeoSeries([piece.limit]), window) == 0] = np.nan
            mask[~usable | np.isnan(image[0])] = IGNORE
            if piece.split != "train":
                mask[~own] = IGNORE  # so that no pixel is scored twice
            counted = own & (mask != IGNORE)
            if not counted.any():
                continue
            aux = np.where(np.isnan(image[0]), np.nan, second.read(window)) if second else None
            labelled += counted.sum()
            covered += 0 if aux is None else np.isfinite(aux[0][counted]).sum()
            yield Cut(window, image, aux, mask, counted)
    # Voids are common in height models, and are filled with the mean; but not on this scale.
    if piece.aux and covered < labelled / 2:
        raise InputError(
            piece.aux.scene,
            f"covers only {covered / labelled:.0%} of the labelled ground of {piece.source}.",
            "Check that both show the same place, or limit the ground with --aoi.",
        )


def _grown_back(block: Window, area: Window, size: int) -> Window:
    """An edge block, grown to full size over its neighbours, so that it has as much context."""
    width, height = min(size, area.width), min(size, area.height)
    right, bottom = block.col_off + block.width, block.row_off + block.height
    return Window(right - width, bottom - height, width, height)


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
