"""The runner, and its hooks, sampler and optimiser wrapper."""

from mmseg_mining.engine.amp import CpuAmpOptimWrapper
from mmseg_mining.engine.hooks import (
    AdaptationHook,
    BestWeightsHook,
    CollapseHook,
    FiniteLossHook,
    ModelFileHook,
    OverlayHook,
    ProgressHook,
    PseudoLabelHook,
    SharedBuffersHook,
    TeacherHook,
)
from mmseg_mining.engine.runner import MiningRunner
from mmseg_mining.engine.sampler import ForegroundSampler

__all__ = [
    "AdaptationHook",
    "BestWeightsHook",
    "CollapseHook",
    "CpuAmpOptimWrapper",
    "FiniteLossHook",
    "ForegroundSampler",
    "MiningRunner",
    "ModelFileHook",
    "OverlayHook",
    "ProgressHook",
    "PseudoLabelHook",
    "SharedBuffersHook",
    "TeacherHook",
]
