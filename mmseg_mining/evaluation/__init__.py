"""Metrics."""

from mmseg_mining.evaluation.confusion_metric import ConfusionMetric

__all__ = ["ConfusionMetric"]
