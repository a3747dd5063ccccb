"""The dataset class for any folder made by `prepare` or `convert`."""

from pathlib import Path
from typing import Any

from mmseg.datasets import BaseSegDataset
from mmseg.registry import DATASETS

from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.formats.dataset_folder import MANIFEST, Manifest


@DATASETS.register_module()
class FolderDataset(BaseSegDataset):
    """One split of a dataset folder. Classes, palette and tiles come from its `dataset.json`.

    Args:
        data_root: The dataset folder.
        split: 'train', 'val' or 'test'.
        **kwargs: As for mmseg's `BaseSegDataset`.
    """

    def __init__(self, data_root: str, split: str, **kwargs: Any) -> None:
        self.root, self.split = Path(data_root), split
        self.manifest = Manifest.read(self.root)
        classes = self.manifest.classes
        if list(self.METAINFO.get("classes", classes)) != classes:
            raise InputError(
                data_root,
                f"has the classes {classes}, which are not those of {type(self).__name__}.",
                "Name the folder with --data, or use type='FolderDataset'.",
            )
        metainfo = {"classes": classes, "palette": self.manifest.palette}
        super().__init__(data_root=str(data_root), metainfo=metainfo, **kwargs)

    def load_data_list(self) -> list[dict]:
        tiles = self.manifest.tiles_of(self.split)
        if not tiles:
            raise InputError(
                self.root,
                f"has no tiles in its {self.split} split.",
                "Prepare it again, with a share for that split in --split.",
            )
        files = [(tile.image_path(self.root), tile.mask_path(self.root)) for tile in tiles]
        if missing := [path for pair in files for path in pair if not path.is_file()]:
            raise InputError(
                self.root,
                f"lacks files that its {MANIFEST} lists:{bullet_list(missing)}",
                "Restore them, or prepare the dataset again.",
            )
        return [
            {
                "img_path": str(image),
                "seg_map_path": str(mask),
                "class_pixels": tile.class_pixels,
                "label_map": None,
                "reduce_zero_label": False,
                "seg_fields": [],
            }
            for tile, (image, mask) in zip(tiles, files, strict=True)
        ]
