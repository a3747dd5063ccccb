from mmseg_mining.models.layers.dfaf import DFAF
from mmseg_mining.models.layers.discriminators import (
    DomainClassifier,
    ImageHistory,
    PatchDiscriminator,
)
from mmseg_mining.models.layers.emau import EMAU, SelfAttentionUnit
from mmseg_mining.models.layers.mamba_context import MambaContext, MambaFusion
from mmseg_mining.models.layers.pmff import PMFF
from mmseg_mining.models.layers.prompts import GatedCue, LogitPrompt
from mmseg_mining.models.layers.pseudo_label_pool import PseudoLabelPool
from mmseg_mining.models.layers.ss2d import SS2D, CrossScan
from mmseg_mining.models.layers.wmfe import WMFE

__all__ = [
    "DFAF",
    "EMAU",
    "PMFF",
    "SS2D",
    "WMFE",
    "CrossScan",
    "DomainClassifier",
    "GatedCue",
    "ImageHistory",
    "LogitPrompt",
    "MambaContext",
    "MambaFusion",
    "PatchDiscriminator",
    "PseudoLabelPool",
    "SelfAttentionUnit",
]
