"""Networks and their parts."""

from mmseg_mining.models.backbones import MambaResNet, TwoStreamResNet
from mmseg_mining.models.data_preprocessor import RasterPreprocessor
from mmseg_mining.models.decode_heads import MPLNetHead, SWDFHead
from mmseg_mining.models.necks import SWDFNeck
from mmseg_mining.models.segmentors import MPLNetDistiller

__all__ = [
    "MPLNetDistiller",
    "MPLNetHead",
    "MambaResNet",
    "RasterPreprocessor",
    "SWDFHead",
    "SWDFNeck",
    "TwoStreamResNet",
]
