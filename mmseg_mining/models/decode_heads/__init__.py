from mmseg_mining.models.decode_heads.swdf_head import SWDFHead

__all__ = ["SWDFHead"]
