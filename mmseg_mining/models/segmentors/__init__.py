from mmseg_mining.models.segmentors.base import TrainingSegmentor
from mmseg_mining.models.segmentors.mplnet_distiller import MPLNetDistiller
from mmseg_mining.models.segmentors.omroadnet import OMRoadNet
from mmseg_mining.models.segmentors.self_trainer import SelfTrainer

__all__ = ["MPLNetDistiller", "OMRoadNet", "SelfTrainer", "TrainingSegmentor"]
