"""clDice and PathScore, which score a road network's connectivity as IoU does not."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmseg.registry import METRICS
from scipy import sparse
from scipy.sparse.csgraph import dijkstra
from scipy.spatial import KDTree
from skimage.morphology import skeletonize

from mmseg_mining.analysis.centre_lines import skeleton_links
from mmseg_mining.classes import IGNORE, road_class
from mmseg_mining.evaluation.confusion_metric import truth_and_prediction

CONTROL_POINTS = 32


@METRICS.register_module()
class RoadMetric(BaseMetric):
    """`clDice`, `PathScore`, and IoU and F1 by how much road a tile holds, in per cent.

    The road is the class of that name, or else class 1. `PathScore` is APLS on each tile's
    skeleton: pairs of points that one network connects are looked up in the other, and score
    1 - |difference in path length| / length, or 0 with no path. Both ways are combined as in F1.

    Args:
        snap: How many pixels a point may lie from the other network.
        fractions: The shares of road, in per cent, between the groups of tiles.
        **kwargs: As for mmengine's `BaseMetric`.
    """

    default_prefix = ""

    def __init__(
        self, snap: float = 8, fractions: Sequence[float] = (5, 10, 20), **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.snap, self.fractions = snap, [0, *fractions, 100]

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        index = road_class(self.dataset_meta["classes"]) or 1
        for sample in data_samples:
            truth, prediction = truth_and_prediction(sample)
            true, predicted = truth == index, (prediction == index) & (truth != IGNORE)
            lines = skeletonize(true), skeletonize(predicted)
            self.results.append(
                {
                    "fraction": 100 * true.sum() / max((truth != IGNORE).sum(), 1),
                    "pixels": [(true & predicted).sum(), true.sum() + predicted.sum()],
                    "clDice": [
                        [(line & other).sum(), line.sum()]
                        for line, other in zip(lines, (predicted, true), strict=True)
                    ],
                    "PathScore": [
                        _path_scores(own, other, self.snap) for own, other in (lines, lines[::-1])
                    ],
                }
            )

    def compute_metrics(self, results: list[dict]) -> dict[str, float]:
        metrics = {}
        for name in ("clDice", "PathScore"):
            scores, counts = np.sum([result[name] for result in results], axis=0).T
            recall, precision = scores / np.maximum(counts, 1)
            metrics[name] = float(200 * recall * precision / max(recall + precision, 1e-12))
        groups = np.digitize([result["fraction"] for result in results], self.fractions[1:-1])
        for group in np.unique(groups):
            hits, total = np.array([result["pixels"] for result in results])[groups == group].sum(0)
            if total:
                label = "road_{:g}-{:g}%".format(*self.fractions[group : group + 2])
                metrics[f"{label}/IoU"] = float(100 * hits / (total - hits))
                metrics[f"{label}/F1"] = float(200 * hits / total)
        return metrics


def _path_scores(own: np.ndarray, other: np.ndarray, snap: float) -> tuple[float, int]:
    """The sum of the scores of the paths in one skeleton, and how many there are."""
    pixels = np.argwhere(own)
    if not len(pixels):
        return 0, 0
    points = pixels[np.unique(np.linspace(0, len(pixels) - 1, CONTROL_POINTS).astype(int))]
    lengths = _path_lengths(own, points)
    # Over a shorter path, where the points snap to would decide the score.
    is_path = np.isfinite(lengths) & (lengths > 2 * snap)
    if not other.any():
        return 0, int(is_path.sum())
    candidates = np.argwhere(other)
    distances, nearest = KDTree(candidates).query(points)
    found = _path_lengths(other, candidates[nearest])
    found[distances > snap] = found[:, distances > snap] = np.inf
    errors = np.abs(found[is_path] - lengths[is_path]) / lengths[is_path]
    return float(np.maximum(1 - errors, 0).sum()), int(is_path.sum())


def _path_lengths(skeleton: np.ndarray, points: np.ndarray) -> np.ndarray:
    links, count = skeleton_links(skeleton), int(skeleton.sum())
    number = skeleton.cumsum().reshape(skeleton.shape) - 1
    steps = np.hypot(*(links[:, 0] - links[:, 1]).T)
    graph = sparse.csr_matrix(
        (steps, tuple(number[links[..., 0], links[..., 1]].T)), (count, count)
    )
    nodes = number[tuple(points.T)]
    return dijkstra(graph, directed=False, indices=nodes)[:, nodes]
