from mmseg_mining.engine.hooks.finite_loss import FiniteLossHook
from mmseg_mining.engine.hooks.model_file import ModelFileHook
from mmseg_mining.engine.hooks.overlay import OverlayHook
from mmseg_mining.engine.hooks.shared_buffers import SharedBuffersHook
from mmseg_mining.engine.hooks.teacher import TeacherHook

__all__ = ["FiniteLossHook", "ModelFileHook", "OverlayHook", "SharedBuffersHook", "TeacherHook"]
