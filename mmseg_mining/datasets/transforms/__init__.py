from mmseg_mining.datasets.transforms.geometric import RandomDihedral, RandomWarp, RandomZoom
from mmseg_mining.datasets.transforms.loading import LoadRaster
from mmseg_mining.datasets.transforms.radiometric import RandomNoise, RandomRadiometry
from mmseg_mining.datasets.transforms.roads import RoadDropout

__all__ = [
    "LoadRaster",
    "RandomDihedral",
    "RandomNoise",
    "RandomRadiometry",
    "RandomWarp",
    "RandomZoom",
    "RoadDropout",
]
