"""Metrics."""

from mmseg_mining.evaluation.boundary_f1 import BoundaryF1Metric
from mmseg_mining.evaluation.confusion_metric import ConfusionMetric

__all__ = ["BoundaryF1Metric", "ConfusionMetric"]
