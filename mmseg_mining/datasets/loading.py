"""Loading a dataset's tiles, and the files and arrays that mmseg's inference API is given."""

from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.registry import TRANSFORMS

from mmseg_mining import registry
from mmseg_mining.files import PathLike
from mmseg_mining.io.bands import RGB, match_bands
from mmseg_mining.io.fitting import fit_scene
from mmseg_mining.io.radiometry import Jitter
from mmseg_mining.io.scene import SOURCE_BANDS_TAG, Scene, read_tile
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
