from mmseg_mining.models.necks.swdf_neck import SWDFNeck

__all__ = ["SWDFNeck"]
