"""Dataset classes and the transforms of their pipelines."""

from mmseg_mining.datasets.adaptation import AdaptationDataset
from mmseg_mining.datasets.benchmarks import (
    DeepGlobeRoadDataset,
    FJMineDataset,
    ISPRSTilesDataset,
    TVRSIDataset,
)
from mmseg_mining.datasets.folder import FolderDataset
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
