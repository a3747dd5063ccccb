"""Exact pixel counts, and the scores that follow from them."""

import numpy as np

from mmseg_mining.geo.classes import IGNORE


def confusion_matrix(truth: np.ndarray, prediction: np.ndarray, classes: int) -> np.ndarray:
    """Counts in int64, with the truth down the rows. Pixels whose truth is 255 are left out."""
    labelled = truth != IGNORE
    truth, prediction = truth[labelled].astype(np.int64), prediction[labelled].astype(np.int64)
    for name, values in (("labels", truth), ("predictions", prediction)):
        stray = np.unique(values[(values < 0) | (values >= classes)])
        if stray.size:
            raise ValueError(f"{name} hold {stray.tolist()}, beyond the {classes} classes")
    counts = np.bincount(truth * classes + prediction, minlength=classes**2)
    return counts.astype(np.int64).reshape(classes, classes)


def class_scores(matrix: np.ndarray) -> dict[str, np.ndarray]:
    """Each class's scores in (..., classes, classes), from 0 to 1. NaN if it is on neither side.

    Any other score with nothing to divide by is 0, so that a class that is never predicted
    lowers the mean precision and does not drop out of it. `Acc` is mmseg's name for recall.
    """
    hits, true, predicted = np.diagonal(matrix, 0, -2, -1), matrix.sum(-1), matrix.sum(-2)

    def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
        return np.where(true + predicted > 0, part / np.where(whole, whole, 1), np.nan)

    return {
        "IoU": ratio(hits, true + predicted - hits),
        "F1": ratio(2 * hits, true + predicted),
        "Precision": ratio(hits, predicted),
        "Recall": ratio(hits, true),
        "Acc": ratio(hits, true),
    }


def overall_accuracy(matrix: np.ndarray) -> float:
    return float(np.trace(matrix) / matrix.sum()) if matrix.any() else float("nan")
