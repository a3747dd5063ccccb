"""Metrics."""

from mmseg_mining.evaluation.boundary_f1 import BoundaryF1Metric
from mmseg_mining.evaluation.confusion_metric import ConfusionMetric
from mmseg_mining.evaluation.road_metric import RoadMetric

__all__ = ["BoundaryF1Metric", "ConfusionMetric", "RoadMetric"]
