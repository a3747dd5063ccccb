"""Training on a labelled source and an unlabelled target together."""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmcv.transforms import Compose
from mmengine.structures import PixelData
from mmseg.registry import DATASETS

from mmseg_mining.datasets.folder import FolderDataset
from mmseg_mining.datasets.loading import LoadCrop, crop_first
from mmseg_mining.datasets.transforms import RandomZoom
from mmseg_mining.io.dataset_folder import Manifest


@DATASETS.register_module()
class AdaptationDataset(FolderDataset):
    """Each source sample also holds a random training tile of the target, as `target`.

    The source is first brought to the target's units and pixel size. Of the target, only images
    and their statistics are ever read.

    Args:
        target_root: The target's dataset folder.
        target_pipeline: Transforms for its tiles, from loading on, without packing.
        strong_pipeline: Further transforms, for a second view in `target.strong`.
        **kwargs: As for `FolderDataset`.
    """

    def __init__(
        self,
        target_root: str,
        target_pipeline: list[dict],
        strong_pipeline: list[dict] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        target = Manifest.read(Path(target_root))
        self.target_paths = [
            tile.image_path(Path(target_root)) for tile in target.tiles_of("train")
        ]
        self._load_target = Compose(crop_first(Compose(target_pipeline).transforms))
        self._strengthen = Compose(strong_pipeline) if strong_pipeline else None

        own, other = self.manifest.imagery, target.imagery
        gain = np.divide(other.std, own.std)
        self._conversion = np.column_stack([np.diag(gain), other.mean - gain * own.mean])
        self._deviation = other.deviation
        self.pixel_size = other.pixel_size
        zoom = own.pixel_size / other.pixel_size if own.pixel_size and other.pixel_size else 1
        steps, to_scale = self.pipeline.transforms, RandomZoom((zoom, zoom))
        # After the image and its mask are loaded, and before their values are augmented.
        if isinstance(steps[0], LoadCrop):
            steps[0].zooms.append(to_scale)
            steps.insert(1, self._in_target_units)
        else:
            steps[2:2] = [self._in_target_units, to_scale]

    def target_image(self, index: int) -> np.ndarray:
        """(H, W, bands), in its own units."""
        return self._load_target({"img_path": str(self.target_paths[index]), "seg_fields": []})[
            "img"
        ]

    def prepare_data(self, idx: int) -> dict:
        data = super().prepare_data(idx)
        views = {"data": self.target_image(np.random.randint(len(self.target_paths)))}
        if self._strengthen:
            sample = {"img": views["data"], "deviation": self._deviation}
            views["strong"] = self._strengthen(sample)["img"]
        tensors = {name: torch.from_numpy(view).permute(2, 0, 1) for name, view in views.items()}
        data["data_samples"].target = PixelData(**tensors)
        return data

    def _in_target_units(self, results: dict) -> dict:
        results["img"] = np.atleast_3d(cv2.transform(results["img"], self._conversion))
        results["deviation"] = self._deviation
        return results
