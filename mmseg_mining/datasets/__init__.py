"""Dataset classes, their sampler, and the transforms of their pipelines."""

from mmseg_mining.datasets.adaptation import AdaptationDataset
from mmseg_mining.datasets.folder import (
    DeepGlobeRoadDataset,
    FJMineDataset,
    FolderDataset,
    ISPRSTilesDataset,
    TVRSIDataset,
)
from mmseg_mining.datasets.sampler import ForegroundSampler
from mmseg_mining.datasets.transforms import (
    LoadRaster,
    RandomDihedral,
    RandomNoise,
    RandomRadiometry,
    RandomWarp,
    RandomZoom,
    RoadDropout,
)

__all__ = [
    "AdaptationDataset",
    "DeepGlobeRoadDataset",
    "FJMineDataset",
    "FolderDataset",
    "ForegroundSampler",
    "ISPRSTilesDataset",
    "LoadRaster",
    "RandomDihedral",
    "RandomNoise",
    "RandomRadiometry",
    "RandomWarp",
    "RandomZoom",
    "RoadDropout",
    "TVRSIDataset",
]
