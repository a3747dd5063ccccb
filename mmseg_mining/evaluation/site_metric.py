"""Scores by site, as an inspector meets them: mines that are found, and visits that are wasted."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmseg.registry import METRICS
from rasterio.windows import Window, union
from scipy import ndimage

from mmseg_mining.classes import IGNORE
from mmseg_mining.errors import InputError
from mmseg_mining.evaluation.confusion_metric import truth_and_prediction
from mmseg_mining.geo.grid import within
from mmseg_mining.geo.plane import SQUARE_METRES_PER_HECTARE
from mmseg_mining.io.dataset_folder import Manifest


@METRICS.register_module()
class SiteMetric(BaseMetric):
    """`MinesFound`, in per cent, and `FalseSites`, for each 100 km2 of labelled ground.

    A mine or a site is a connected patch of any class but the first. A scene's tiles are joined
    first, so that one that crosses their edges counts once.

    Args:
        data_root: The dataset folder.
        min_area: Smaller mines and sites, in hectares, do not count.
        min_overlap: A mine is found if this share of it is mapped, and a site is false if less than
            this share of it is mine.
        **kwargs: As for mmengine's `BaseMetric`.
    """

    default_prefix = ""

    def __init__(
        self, data_root: str, min_area: float = 1, min_overlap: float = 0.25, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        manifest = Manifest.read(Path(data_root))
        if not manifest.imagery.pixel_size:
            raise InputError(data_root, "has no pixel size.", "Leave SiteMetric out.")
        self._tiles = {tile.name: tile for tile in manifest.tiles}
        self._hectares = manifest.imagery.pixel_size**2 / SQUARE_METRES_PER_HECTARE  # of a pixel
        self.min_area, self.min_overlap = min_area, min_overlap

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            truth, prediction = truth_and_prediction(sample)
            layers = (truth != IGNORE) & np.stack([truth >= 0, truth > 0, prediction > 0])
            self.results.append((Path(sample["img_path"]).stem, np.packbits(layers, axis=-1)))

    def compute_metrics(self, results: list[tuple[str, np.ndarray]]) -> dict[str, float]:
        scenes = defaultdict(list)
        for name, packed in results:
            tile = self._tiles[name]
            scenes[tile.source, tile.site].append((Window(*tile.window), packed))
        found, false, pixels = [], 0, 0
        for tiles in scenes.values():
            labelled, mines, sites = _joined(tiles)
            found += self._overlaps(mines, sites).tolist()
            false += int((~self._overlaps(sites, mines)).sum())
            pixels += int(labelled.sum())
        metrics = {"FalseSites": false / (pixels * self._hectares / 10_000)} if pixels else {}
        return metrics | ({"MinesFound": 100 * float(np.mean(found))} if found else {})

    def _overlaps(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        """For each patch of `these` that is large enough, whether `those` cover enough of it."""
        patches = ndimage.label(these)[0][these]
        sizes, covered = np.bincount(patches)[1:], np.bincount(patches, those[these])[1:]
        return (covered >= self.min_overlap * sizes)[sizes * self._hectares >= self.min_area]


def _joined(tiles: Sequence[tuple[Window, np.ndarray]]) -> np.ndarray:
    whole = union(*(window for window, _ in tiles))
    layers = np.zeros((3, whole.height, whole.width), bool)
    for window, packed in tiles:
        unpacked = np.unpackbits(packed, axis=-1, count=window.width).view(bool)
        layers[(slice(None), *within(window, whole))] |= unpacked
    return layers
