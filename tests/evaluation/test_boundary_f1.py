import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist

from mmseg_mining.evaluation import BoundaryF1Metric


def score(truth, prediction, tolerance):
    metric = BoundaryF1Metric(tolerance)
    metric.dataset_meta = {"classes": list("abc")}
    layers = [{"data": torch.tensor(layer)[None]} for layer in (truth, prediction)]
    metric.process({}, [{"gt_sem_seg": layers[0], "pred_sem_seg": layers[1]}])
    return metric.evaluate(1)


@pytest.mark.parametrize("tolerance", [0, 1.5, 3])
def test_against_distances_between_all_pairs_of_pixels(tolerance):
    truth = np.kron(np.random.choice([0, 1, 2, 255], (4, 4)), np.ones((7, 7), int))
    prediction = np.kron(np.random.choice(3, (14, 7)), np.ones((2, 4), int))
    found = score(truth, prediction, tolerance)

    def boundary(ids, index):
        own, other = (np.argwhere((truth != 255) & side) for side in (ids == index, ids != index))
        return own[cdist(own, other).min(1) == 1]

    for index, name in enumerate("abc"):
        is_near = cdist(boundary(truth, index), boundary(prediction, index)) <= tolerance
        recall, precision = is_near.any(1).mean(), is_near.any(0).mean()
        assert found[f"BF1.{name}"] == pytest.approx(
            200 * precision * recall / (precision + recall)
        )


def test_a_shift_counts_only_beyond_the_tolerance():
    halves = [np.tile(np.arange(20) >= edge, (9, 1)).astype(int) for edge in (5, 8)]
    assert (score(*halves, 3)["mBF1"], score(*halves, 2)["mBF1"]) == (100, 0)
