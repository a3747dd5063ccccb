"""Whether a model is right as often as it is confident, and the temperature that makes it so."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from mmseg.registry import METRICS
from scipy.special import log_softmax

from mmseg_mining.classes import IGNORE

BINS = 15
# Every so many labelled pixels count. It is prime, so that it falls in step with no tile's rows.
SAMPLING = 53
# A few easy tiles would otherwise make a model certain of everything.
TEMPERATURES = 2 ** (np.arange(-24, 57) / 24)  # from 0.5 to 5


@METRICS.register_module()
class CalibrationMetric(BaseMetric):
    """`ECE`: the mean gap between confidence and accuracy over 15 bins of confidence, in per cent.

    Dividing the logits by a temperature (Guo et al. 2017) narrows it, and changes no pixel's class.

    Args:
        temperature: 'fit' finds the best, and adds `temperature` and `ECE.calibrated`. With a
            model file's, the error that remains is logged.
        **kwargs: As for mmengine's `BaseMetric`.
    """

    default_prefix = ""

    def __init__(self, temperature: float | str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.temperature = temperature

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            truth = sample["gt_sem_seg"]["data"].flatten().cpu()
            chosen = (truth != IGNORE).nonzero()[::SAMPLING, 0]
            logits = sample["seg_logits"]["data"].flatten(1)[:, chosen].T.float().cpu()
            self.results.append((logits.numpy(), truth[chosen].numpy()))

    def compute_metrics(self, results: list[tuple[np.ndarray, np.ndarray]]) -> dict[str, float]:
        logits, truth = (np.concatenate(part) for part in zip(*results, strict=True))
        if logits.shape[1] < 2 or not (len(truth) and np.isfinite(logits).all()):
            return {}
        metrics = {"ECE": calibration_error(logits, truth)}
        if self.temperature == "fit":
            metrics["temperature"] = fit_temperature(logits, truth)
            metrics["ECE.calibrated"] = calibration_error(logits / metrics["temperature"], truth)
        elif self.temperature not in (None, 1):
            left = calibration_error(logits / self.temperature, truth)
            print_log(f"Calibration error: {left:.2f} %, from {metrics['ECE']:.2f} %", "current")
        return metrics


def calibration_error(logits: np.ndarray, truth: np.ndarray) -> float:
    confidence = np.exp(log_softmax(logits, 1).max(1))
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    gaps = np.bincount(bins, confidence - (logits.argmax(1) == truth))
    return 100 * float(np.abs(gaps).sum() / len(truth))


def fit_temperature(logits: np.ndarray, truth: np.ndarray) -> float:
    """The one of least error. The likeliest would follow a few wrong outlines, and may raise it."""
    return float(min(TEMPERATURES, key=lambda x: calibration_error(logits / x, truth)))
