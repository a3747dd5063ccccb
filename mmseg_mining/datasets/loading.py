"""Loading a dataset's tiles, and the files and arrays that mmseg's inference API is given."""

import math
from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any

import cv2
import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.datasets import LoadAnnotations, RandomCrop
from mmseg.registry import TRANSFORMS
from rasterio.windows import Window

from mmseg_mining import registry
from mmseg_mining.classes import IGNORE
from mmseg_mining.datasets.transforms import RandomZoom, resize_sample
from mmseg_mining.files import PathLike
from mmseg_mining.io.bands import RGB, match_bands
from mmseg_mining.io.dataset_folder import read_mask
from mmseg_mining.io.fitting import fit_scene
from mmseg_mining.io.radiometry import Jitter
from mmseg_mining.io.scene import SOURCE_BANDS_TAG, Scene, open_tile, read_tile
from mmseg_mining.io.stored import Imagery

# mmseg's inference API finds the loader by the first name, and renames it to the others.
MMSEG_LOADERS = ["LoadImageFromFile", "LoadImageFromNDArray", "InferencerLoader"]


@registry.TRANSFORMS.register_module(MMSEG_LOADERS)
@TRANSFORMS.register_module()
class LoadRaster(BaseTransform):
    """Make `img`: (H, W, bands) float32, bands in the model's order, NaN for nodata.

    If the sample has an `aux_path`, its bands follow the image's, so that every geometric
    transform moves both. `image_bands` then says where they start.

    Args:
        imagery: The model's, as its card has it. Any file but a dataset folder's tile is brought
            to those bands and units. An array of three bands is BGR, as `mmcv.imread` gives it.
    """

    def __init__(self, imagery: dict | None = None) -> None:
        self.imagery = Imagery(**imagery) if imagery else None

    def transform(self, results: Any) -> dict:
        if not isinstance(results, dict):
            results = {"img" if isinstance(results, np.ndarray) else "img_path": results}
        if "img" in results:
            layers = [self._from_array(results["img"])]
            results["img_path"] = None
        elif "class_pixels" in results or ("seg_fields" in results and not self.imagery):
            layers = [read_tile(results[key]) for key in ("img_path", "aux_path") if key in results]
        else:
            layers = [self._from_file(results["img_path"])]
        image = np.ascontiguousarray(np.concatenate(layers).transpose(1, 2, 0))
        results.update(img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])
        results["image_bands"] = len(layers[0])
        return results

    def _from_array(self, array: np.ndarray) -> np.ndarray:
        bands = np.atleast_3d(array).transpose(2, 0, 1).astype(np.float32)
        if len(bands) != 3:
            return bands
        order = self.imagery and match_bands(self.imagery.band_names, RGB)
        return bands[::-1][np.subtract(order or [1, 2, 3], 1)]

    def _from_file(self, path: PathLike) -> np.ndarray:
        # As in mmseg, a picture's black or white is no fill.
        with Scene.open(path, nodata=np.nan) as scene:
            if SOURCE_BANDS_TAG in scene.header.tags and not self.imagery:
                return read_tile(path)
            if self.imagery:
                scene = fit_scene(scene, self.imagery, Jitter(), check=False).scene
            return scene.read_native(scene.native_grid.whole)


class LoadCrop(BaseTransform):
    """What loading, `RandomZoom` and `RandomCrop` give in turn, reading and resizing only the crop.

    `crop_first` puts it in their place.
    """

    def __init__(self, crop: RandomCrop, zooms: Sequence[RandomZoom]) -> None:
        self.size, self.most, self.zooms = crop.crop_size, crop.cat_max_ratio, list(zooms)

    def transform(self, results: dict) -> dict:
        ratio = math.prod(zoom.draw() for zoom in self.zooms)
        with ExitStack() as stack:
            paths = [results[key] for key in ("img_path", "aux_path") if key in results]
            tiles = [stack.enter_context(open_tile(path)) for path in paths]
            shape = tiles[0].grid.shape
            size = [
                max(min(round(side * ratio), n), 1)
                for side, n in zip(shape, self.size, strict=True)
            ]
            source = [
                min(max(round(n / ratio), 1), side) for side, n in zip(shape, size, strict=True)
            ]
            mask = read_mask(results["seg_map_path"]) if "seg_map_path" in results else None
            window = self._place(shape, source, mask)
            layers = [tile.read(window) for tile in tiles]
        image = cv2.merge([band for layer in layers for band in layer])
        results.update(img=np.atleast_3d(image), ori_shape=shape, image_bands=len(layers[0]))
        if mask is not None:
            results.update(gt_seg_map=mask[window.toslices()], seg_fields=["gt_seg_map"])
        return resize_sample(results, *size)

    def _place(self, shape: Sequence[int], size: Sequence[int], mask: np.ndarray | None) -> Window:
        """As in mmseg, up to ten places are passed over for being mostly of one class."""
        for _ in range(11):
            row, col = (
                np.random.randint(side - n + 1) for side, n in zip(shape, size, strict=True)
            )
            window = Window(col, row, size[1], size[0])
            if mask is None or self.most >= 1:
                break
            counts = cv2.calcHist([mask[window.toslices()]], [0], None, [IGNORE], [0, IGNORE])
            if counts.max() < self.most * counts.sum():
                break
        return window


def crop_first(steps: Sequence[Any]) -> list[Any]:
    """A dataset folder's pipeline, with `LoadCrop` for its first steps if those are the usual."""
    rest = list(steps)
    if not rest or type(rest.pop(0)) is not LoadRaster:
        return list(steps)
    zooms = []
    while rest and type(rest[0]) in (LoadAnnotations, RandomZoom):
        zooms += [step] if isinstance(step := rest.pop(0), RandomZoom) else []
    if not rest or type(rest[0]) is not RandomCrop:
        return list(steps)
    return [LoadCrop(rest[0], zooms), *rest[1:]]
