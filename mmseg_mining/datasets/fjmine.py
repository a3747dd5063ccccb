"""CUG-FJMine: 7,153 RGB tiles of mines in Fujian, 256 pixels of 2 m."""

from typing import ClassVar

from mmseg.registry import DATASETS

from mmseg_mining.datasets.folder import FolderDataset


@DATASETS.register_module()
class FJMineDataset(FolderDataset):
    """The folder that `mmseg-mining convert fjmine` makes."""

    METAINFO: ClassVar[dict] = {"classes": ("background", "mining")}
