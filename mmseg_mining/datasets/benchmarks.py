"""The public benchmarks, as `mmseg-mining convert` makes them. Each insists on its own classes."""

from typing import ClassVar

from mmseg.registry import DATASETS

from mmseg_mining.datasets.folder import FolderDataset
from mmseg_mining.io.benchmarks import CLASSES_BY_DATASET


@DATASETS.register_module()
class FJMineDataset(FolderDataset):
    """CUG-FJMine: 7,153 RGB tiles of mines in Fujian, 256 pixels of 2 m."""

    METAINFO: ClassVar[dict] = {"classes": CLASSES_BY_DATASET["FJMineDataset"]}


@DATASETS.register_module()
class TVRSIDataset(FolderDataset):
    """TV-RSI: 77,850 RGB tiles of traditional villages, 256 pixels."""

    METAINFO: ClassVar[dict] = {"classes": CLASSES_BY_DATASET["TVRSIDataset"]}


@DATASETS.register_module()
class ISPRSTilesDataset(FolderDataset):
    """ISPRS Vaihingen or Potsdam, with whole tiles to score. mmseg's own classes cut them up."""

    METAINFO: ClassVar[dict] = {"classes": CLASSES_BY_DATASET["ISPRSTilesDataset"]}


@DATASETS.register_module()
class DeepGlobeRoadDataset(FolderDataset):
    """DeepGlobe's road challenge: 6,226 RGB tiles, 1024 pixels of 0.5 m."""

    METAINFO: ClassVar[dict] = {"classes": CLASSES_BY_DATASET["DeepGlobeRoadDataset"]}
