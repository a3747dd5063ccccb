"""Boundary F1: how well predicted edges follow true ones."""

from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np
from mmengine.evaluator import BaseMetric
from mmseg.registry import METRICS

from mmseg_mining.classes import IGNORE
from mmseg_mining.evaluation.confusion_metric import indices_of, truth_and_prediction

CROSS = cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))


@METRICS.register_module()
class BoundaryF1Metric(BaseMetric):
    """Boundary F1 of each class (`BF1.road`) and their mean (`mBF1`), in per cent.

    A class's boundary is its pixels that share an edge with another class, so the borders of the
    tile and of ignored ground are none. Precision is the share of the predicted boundary that lies
    near the true one, and recall the reverse. Pixels are counted over all tiles together.

    Args:
        tolerance: How near, in pixels.
        mean_classes: Names of the classes that the mean covers. By default all.
        **kwargs: As for mmengine's `BaseMetric`.
    """

    default_prefix = ""

    def __init__(
        self, tolerance: float = 3, mean_classes: Sequence[str] | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.mean_classes = mean_classes
        offsets = np.arange(-int(tolerance), int(tolerance) + 1)
        self._disc = (np.hypot(offsets[:, None], offsets) <= tolerance).astype(np.uint8)

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            maps, counts = truth_and_prediction(sample), []
            labelled = maps[0] != IGNORE
            for index in range(len(self.dataset_meta["classes"])):
                true, predicted = (
                    labelled & (ids == index) & _grown(labelled & (ids != index), CROSS)
                    for ids in maps
                )
                found, right = (
                    true & _grown(predicted, self._disc),
                    predicted & _grown(true, self._disc),
                )
                counts.append([np.count_nonzero(x) for x in (found, true, right, predicted)])
            self.results.append(np.array(counts, np.int64))

    def compute_metrics(self, results: list[np.ndarray]) -> dict[str, float]:
        classes = self.dataset_meta["classes"]
        found, true, right, predicted = np.sum(results, axis=0).T
        recall, precision = found / np.maximum(true, 1), right / np.maximum(predicted, 1)
        f1 = 200 * precision * recall / np.maximum(precision + recall, 1e-12)
        f1[true + predicted == 0] = np.nan
        mean = float(np.nanmean(f1[indices_of(self.mean_classes, classes)]))
        return {"mBF1": mean, **{f"BF1.{c}": x for c, x in zip(classes, f1.tolist(), strict=True)}}


def _grown(pixels: np.ndarray, shape: np.ndarray) -> np.ndarray:
    return cv2.dilate(pixels.astype(np.uint8), shape).astype(bool)
