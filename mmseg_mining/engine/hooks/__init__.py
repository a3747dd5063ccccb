from mmseg_mining.engine.hooks.adaptation import AdaptationHook, PseudoLabelHook
from mmseg_mining.engine.hooks.collapse import CollapseHook
from mmseg_mining.engine.hooks.model_file import BestWeightsHook, ModelFileHook, TeacherHook
from mmseg_mining.engine.hooks.overlay import OverlayHook
from mmseg_mining.engine.hooks.safeguards import FiniteLossHook, SharedBuffersHook

__all__ = [
    "AdaptationHook",
    "BestWeightsHook",
    "CollapseHook",
    "FiniteLossHook",
    "ModelFileHook",
    "OverlayHook",
    "PseudoLabelHook",
    "SharedBuffersHook",
    "TeacherHook",
]
