"""Reading tiles."""

import numpy as np
from mmcv.transforms import BaseTransform
from mmseg.registry import TRANSFORMS

from mmseg_mining.geo.scene import Scene


@TRANSFORMS.register_module()
class LoadRaster(BaseTransform):
    """Read `img_path` into `img`: (H, W, bands) float32, bands in order, NaN for nodata."""

    def transform(self, results: dict) -> dict:
        with Scene(results["img_path"], find_collar=False) as scene:
            image = np.ascontiguousarray(scene.read().transpose(1, 2, 0))
        results.update(img=image, img_shape=image.shape[:2], ori_shape=image.shape[:2])
        return results
