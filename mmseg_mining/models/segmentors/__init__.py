from mmseg_mining.models.segmentors.mplnet_distiller import MPLNetDistiller

__all__ = ["MPLNetDistiller"]
