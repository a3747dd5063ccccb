import numpy as np
import pytest
import torch
from sklearn import metrics as sk

from mmseg_mining.classes import confusion_matrix
from mmseg_mining.errors import InputError
from mmseg_mining.evaluation import ConfusionMetric


def score(truth, prediction, classes="abcd", **options):
    metric = ConfusionMetric(**options)
    metric.dataset_meta = {"classes": list(classes)}
    for pair in zip(truth, prediction, strict=True):
        layers = [{"data": torch.tensor(layer)[None]} for layer in pair]
        metric.process({}, [{"gt_sem_seg": layers[0], "pred_sem_seg": layers[1]}])
    return metric.evaluate(len(truth))


def test_scores_match_scikit_learn():
    truth = np.random.choice([0, 1, 2, 3, 255], (3, 20, 20))
    prediction = np.random.choice([0, 1, 2], (3, 20, 20))
    found = score(truth, prediction, mean_classes=["b", "c", "d"])
    pair = truth[truth != 255], prediction[truth != 255]
    references = {"IoU": sk.jaccard_score, "F1": sk.f1_score, "Precision": sk.precision_score}
    for name, reference in {
        **references,
        "Recall": sk.recall_score,
        "Acc": sk.recall_score,
    }.items():
        expected = 100 * reference(*pair, average=None, zero_division=0)
        assert [found[f"{name}.{c}"] for c in "abcd"] == pytest.approx(expected)
        assert found[f"m{name}"] == pytest.approx(expected[1:].mean())
    assert found["OA"] == pytest.approx(100 * sk.accuracy_score(*pair))


def test_an_absent_class_stays_out_of_the_mean():
    found = score([[[0, 1]]], [[[0, 1]]])
    assert np.isnan(found["IoU.d"]) and found["mIoU"] == 100


def test_counts_stay_exact_past_float32():
    pixels = np.ones(2**24 + 1, "uint8")
    assert confusion_matrix(pixels, pixels, 2)[1, 1] == 2**24 + 1


def test_a_label_beyond_the_classes_is_an_error():
    with pytest.raises(InputError, match=r"labels hold \[7\]"):
        score([[[0, 7]]], [[[0, 1]]])
