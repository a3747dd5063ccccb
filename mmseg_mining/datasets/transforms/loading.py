"""Reading tiles."""

import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.registry import TRANSFORMS

from mmseg_mining.io.scene import read_tile


@TRANSFORMS.register_module()
class LoadRaster(BaseTransform):
    """Read `img_path` into `img`: (H, W, bands) float32, bands in order, NaN for nodata.

    If the sample has an `aux_path`, its bands follow the image's, so that every geometric
    transform moves both. `image_bands` then says where they start.
    """

    def transform(self, results: dict) -> dict:
        paths = [results[key] for key in ("img_path", "aux_path") if key in results]
        layers = [read_tile(path).transpose(1, 2, 0) for path in paths]
        image = np.ascontiguousarray(np.concatenate(layers, axis=2))
        results.update(img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])
        results["image_bands"] = layers[0].shape[2]
        return results
