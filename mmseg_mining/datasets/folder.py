"""The dataset classes for folders made by `prepare` or `convert`."""

from pathlib import Path
from typing import Any, ClassVar

from mmseg.datasets import BaseSegDataset
from mmseg.registry import DATASETS

from mmseg_mining.datasets.loading import crop_first
from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.io.dataset_folder import BENCHMARKS, MANIFEST, Manifest, Tile


@DATASETS.register_module()
class FolderDataset(BaseSegDataset):
    """One split of a dataset folder. Classes, palette and tiles come from its `dataset.json`.

    Args:
        data_root: The dataset folder.
        split: 'train', 'val' or 'test'.
        with_aux: Whether samples have the second modality. The runner sets it as the model needs.
        **kwargs: As for mmseg's `BaseSegDataset`.
    """

    def __init__(self, data_root: str, split: str, with_aux: bool = False, **kwargs: Any) -> None:
        self.root, self.split, self.with_aux = Path(data_root), split, with_aux
        self.manifest = Manifest.read(self.root)
        classes = self.manifest.classes
        if not classes:
            raise InputError(
                data_root, "has no labels.", "Prepare it with --labels, or give it as --target."
            )
        if list(self.METAINFO.get("classes", classes)) != classes:
            raise InputError(
                data_root,
                f"has the classes {classes}, which are not those of {type(self).__name__}.",
                "Name the folder with --data, or use type='FolderDataset'.",
            )
        metainfo = {"classes": classes, "palette": self.manifest.palette}
        super().__init__(data_root=str(data_root), metainfo=metainfo, **kwargs)
        self.pipeline.transforms = crop_first(self.pipeline.transforms)

    def load_data_list(self) -> list[dict]:
        tiles = self.manifest.tiles_of(self.split)
        if not tiles:
            raise InputError(
                self.root,
                f"has no tiles in its {self.split} split.",
                "Score another with 'test --split val', or prepare it again with a share for it.",
            )
        files = [self._files_of(tile) for tile in tiles]
        if missing := [path for own in files for path in own.values() if not path.is_file()]:
            raise InputError(
                self.root,
                f"lacks files that its {MANIFEST} lists:{bullet_list(missing)}",
                "Restore them, or prepare the dataset again.",
            )
        return [
            {
                **{key: str(path) for key, path in own.items()},
                "class_pixels": tile.class_pixels,
                "deviation": self.manifest.imagery.deviation,
                "label_map": None,
                "reduce_zero_label": False,
                "seg_fields": [],
            }
            for tile, own in zip(tiles, files, strict=True)
        ]

    def _files_of(self, tile: Tile) -> dict[str, Path]:
        files = {"img_path": tile.image_path(self.root), "seg_map_path": tile.mask_path(self.root)}
        return files | ({"aux_path": tile.aux_path(self.root)} if self.with_aux else {})


@DATASETS.register_module()
class FJMineDataset(FolderDataset):
    """CUG-FJMine: 7,153 RGB tiles of mines in Fujian, 256 pixels of 2 m."""

    METAINFO: ClassVar[dict] = {"classes": BENCHMARKS["FJMineDataset"].classes}


@DATASETS.register_module()
class TVRSIDataset(FolderDataset):
    """TV-RSI: 77,850 RGB tiles of traditional villages, 256 pixels."""

    METAINFO: ClassVar[dict] = {"classes": BENCHMARKS["TVRSIDataset"].classes}


@DATASETS.register_module()
class ISPRSTilesDataset(FolderDataset):
    """ISPRS Vaihingen or Potsdam, with whole tiles to score. mmseg's own classes cut them up."""

    METAINFO: ClassVar[dict] = {"classes": BENCHMARKS["ISPRSTilesDataset"].classes}


@DATASETS.register_module()
class DeepGlobeRoadDataset(FolderDataset):
    """DeepGlobe's road challenge: 6,226 RGB tiles, 1024 pixels of 0.5 m."""

    METAINFO: ClassVar[dict] = {"classes": BENCHMARKS["DeepGlobeRoadDataset"].classes}
