from mmseg_mining.datasets.transforms.geometric import RandomDihedral, RandomZoom
from mmseg_mining.datasets.transforms.loading import LoadRaster
from mmseg_mining.datasets.transforms.radiometric import RandomRadiometry

__all__ = ["LoadRaster", "RandomDihedral", "RandomRadiometry", "RandomZoom"]
