from mmseg_mining.models.decode_heads.mplnet_head import MPLNetHead
from mmseg_mining.models.decode_heads.swdf_head import SWDFHead

__all__ = ["MPLNetHead", "SWDFHead"]
