from mmseg_mining.models.layers.dfaf import DFAF
from mmseg_mining.models.layers.mamba_context import MambaContext, MambaFusion
from mmseg_mining.models.layers.norm import ChannelNorm, allow_batch_of_one
from mmseg_mining.models.layers.pmff import PMFF
from mmseg_mining.models.layers.prompts import GatedCue, LogitPrompt
from mmseg_mining.models.layers.ss2d import SS2D, CrossScan
from mmseg_mining.models.layers.wmfe import WMFE

__all__ = [
    "DFAF",
    "PMFF",
    "SS2D",
    "WMFE",
    "ChannelNorm",
    "CrossScan",
    "GatedCue",
    "LogitPrompt",
    "MambaContext",
    "MambaFusion",
    "allow_batch_of_one",
]
