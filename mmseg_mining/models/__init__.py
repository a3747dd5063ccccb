"""Networks and their parts."""

from mmseg_mining.models.data_preprocessor import RasterPreprocessor
from mmseg_mining.models.decode_heads import SWDFHead
from mmseg_mining.models.necks import SWDFNeck

__all__ = ["RasterPreprocessor", "SWDFHead", "SWDFNeck"]
