"""Metrics."""

from mmseg_mining.evaluation.boundary_f1 import BoundaryF1Metric
from mmseg_mining.evaluation.calibration_metric import CalibrationMetric
from mmseg_mining.evaluation.confusion_metric import ConfusionMetric
from mmseg_mining.evaluation.road_metric import RoadMetric
from mmseg_mining.evaluation.site_metric import SiteMetric

__all__ = ["BoundaryF1Metric", "CalibrationMetric", "ConfusionMetric", "RoadMetric", "SiteMetric"]
