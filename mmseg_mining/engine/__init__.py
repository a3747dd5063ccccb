"""The runner, and its config, hooks and optimiser wrapper."""

from mmseg_mining.engine.compatibility import CpuAmpOptimWrapper
from mmseg_mining.engine.hooks import (
    AdaptationHook,
    BestWeightsHook,
    CollapseHook,
    FiniteLossHook,
    ModelFileHook,
    OverlayHook,
    PseudoLabelHook,
    SharedBuffersHook,
    TeacherHook,
)
from mmseg_mining.engine.runner import MiningRunner

__all__ = [
    "AdaptationHook",
    "BestWeightsHook",
    "CollapseHook",
    "CpuAmpOptimWrapper",
    "FiniteLossHook",
    "MiningRunner",
    "ModelFileHook",
    "OverlayHook",
    "PseudoLabelHook",
    "SharedBuffersHook",
    "TeacherHook",
]
