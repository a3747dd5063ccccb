import numpy as np
import pytest
import torch

from mmseg_mining.evaluation import RoadMetric

ROAD = np.pad(np.ones((3, 128), int), [(30, 31), (0, 0)])


def score(*pairs):
    metric = RoadMetric()
    metric.dataset_meta = {"classes": ["background", "road"]}
    for pair in pairs:
        layers = [{"data": torch.tensor(layer.copy())[None]} for layer in pair]
        metric.process({}, [{"gt_sem_seg": layers[0], "pred_sem_seg": layers[1]}])
    return metric.evaluate(len(pairs))


def test_width_does_not_matter_to_either():
    found = score((ROAD, np.pad(np.ones((5, 128), int), [(29, 30), (0, 0)])))
    assert found["clDice"] == 100 and found["PathScore"] > 95


def test_a_small_gap_costs_every_path_across_it():
    broken = ROAD.copy()
    broken[:, 62:66] = 0
    found = score((ROAD, broken))
    # Of pairs over 16 pixels apart, (48 / 64)^2 / 2 / (112 / 128)^2 = 0.37 lie on one side.
    assert found["PathScore"] == pytest.approx(200 * 0.37 / 1.37, abs=5) and found["clDice"] > 98


def test_cl_dice_of_half_a_road():
    assert score((ROAD, ROAD * (np.arange(128) < 64)))["clDice"] == pytest.approx(
        200 * 0.5 / 1.5, abs=1
    )


def test_scores_by_road_fraction():
    dense = ROAD | np.roll(ROAD, 9, 0) | np.roll(ROAD, 18, 0)
    found = score((ROAD, 0 * ROAD), (dense, ROAD))
    assert (found["road_0-5%/IoU"], found["road_10-20%/IoU"]) == (0, pytest.approx(100 / 3))
