from mmseg_mining.models.decode_heads.fast_uper_head import FastUPerHead
from mmseg_mining.models.decode_heads.generator_head import GeneratorHead
from mmseg_mining.models.decode_heads.mplnet_head import MPLNetHead
from mmseg_mining.models.decode_heads.swdf_head import SWDFHead

__all__ = ["FastUPerHead", "GeneratorHead", "MPLNetHead", "SWDFHead"]
