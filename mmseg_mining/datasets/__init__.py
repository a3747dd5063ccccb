"""Dataset classes and the transforms of their pipelines."""

from mmseg_mining.datasets.benchmarks import FJMineDataset, ISPRSTilesDataset, TVRSIDataset
from mmseg_mining.datasets.folder import FolderDataset
from mmseg_mining.datasets.transforms import (
    LoadRaster,
    RandomDihedral,
    RandomRadiometry,
    RandomZoom,
)

__all__ = [
    "FJMineDataset",
    "FolderDataset",
    "ISPRSTilesDataset",
    "LoadRaster",
    "RandomDihedral",
    "RandomRadiometry",
    "RandomZoom",
    "TVRSIDataset",
]
