from mmseg_mining.engine.hooks.adaptation import AdaptationHook, PseudoLabelHook
from mmseg_mining.engine.hooks.best_weights import BestWeightsHook
from mmseg_mining.engine.hooks.collapse import CollapseHook
from mmseg_mining.engine.hooks.finite_loss import FiniteLossHook
from mmseg_mining.engine.hooks.model_file import ModelFileHook
from mmseg_mining.engine.hooks.overlay import OverlayHook
from mmseg_mining.engine.hooks.progress import ProgressHook
from mmseg_mining.engine.hooks.shared_buffers import SharedBuffersHook
from mmseg_mining.engine.hooks.teacher import TeacherHook

__all__ = [
    "AdaptationHook",
    "BestWeightsHook",
    "CollapseHook",
    "FiniteLossHook",
    "ModelFileHook",
    "OverlayHook",
    "ProgressHook",
    "PseudoLabelHook",
    "SharedBuffersHook",
    "TeacherHook",
]
