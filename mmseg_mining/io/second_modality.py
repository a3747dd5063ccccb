"""The second modality, on an image's grid: a raster beside it, or further bands of it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from rasterio.windows import Window
from scipy import ndimage

from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.geo.grid import Grid, grown, within
from mmseg_mining.geo.resampling import resample
from mmseg_mining.io.fill import HEIGHT_FILL
from mmseg_mining.io.rasters import pair_by_name, read_grid, warp_image
from mmseg_mining.io.scene import Scene
from mmseg_mining.io.scene_files import SceneFiles

# Relief is the height above the mean of a square of this many pixels a side.
RELIEF_WINDOW = 257
METRES = {
    r".*(ft|foot|feet).*": 0.3048,
    "dm|decimet.*": 0.1,
    "cm|centimet.*": 0.01,
    "mm|millimet.*": 0.001,
}


@dataclass(frozen=True)
class Aux:
    """An image's second modality.

    Attributes:
        scene: A raster on any grid, or further bands of the image.
        as_relief: Take the local mean off. A height above the sea says where a site is, and not
            what it is; this keeps pits negative and dumps positive.
    """

    scene: Scene
    as_relief: bool = False


def open_heights(source: SceneFiles | PathLike, bands: Sequence[int] | None = None) -> Scene:
    """A raster in which 0 and 255 are ordinary values, in metres if it declares another unit."""
    scene = Scene.open(source, bands, fill_values=HEIGHT_FILL)
    unit = (scene.header.units[scene.bands[0] - 1] or "").casefold()
    metres = next((x for pattern, x in METRES.items() if re.fullmatch(pattern, unit)), 1)
    return replace(scene, unit=metres)


class AuxReader:
    """Reads a second modality in windows of an image's `grid`. Use it in a `with` block."""

    def __init__(self, source: Aux, image: Scene) -> None:
        self._source, self._image, self.scene = source, image, source.scene
        own, native = self.scene.native_grid, image.native_grid
        self._is_warped = bool(own.crs and native.crs and own != native)
        # One of Potsdam's height files is a pixel short.
        if not self._is_warped and np.abs(np.subtract(own.shape, native.shape)).max() > 1:
            raise InputError(
                self.scene,
                f"is {own.width} x {own.height} pixels, but {image} is {native.width} x "
                f"{native.height}, and they lack the coordinate systems to be aligned by.",
                "Export it at the image's size, or georeference both.",
            )

    def __enter__(self) -> "AuxReader":
        return self

    def __exit__(self, *exception: object) -> None:
        self.scene.__exit__()

    def read(self, window: Window) -> np.ndarray:
        """(bands, H, W), with NaN where the second modality has no data."""
        if not self._source.as_relief:
            return self._aligned(window)
        around = grown(window, RELIEF_WINDOW // 2, self._image.grid)
        heights = self._aligned(around).astype(np.float64)
        sums, counts = (
            ndimage.uniform_filter(layer, (1, RELIEF_WINDOW, RELIEF_WINDOW), mode="constant")
            for layer in (np.nan_to_num(heights), np.isfinite(heights).astype(np.float64))
        )
        relief = heights - sums / np.maximum(counts, 1e-9)
        return relief[(slice(None), *within(window, around))].astype(np.float32)

    def _aligned(self, window: Window) -> np.ndarray:
        grid, native = self._image.grid, self._image.native_grid
        if self._is_warped:
            return self._warped(grid.cut(window))
        if grid == native:
            return self._pixel_for_pixel(window)
        return resample(self._pixel_for_pixel, native, grid, window)

    def _pixel_for_pixel(self, window: Window) -> np.ndarray:
        (top, bottom), (left, right) = window.toranges()
        height, width = self.scene.native_grid.shape
        rows, cols = (
            np.arange(top, bottom).clip(0, height - 1),
            np.arange(left, right).clip(0, width - 1),
        )
        part = self.scene.read_native(
            Window.from_slices((rows[0], rows[-1] + 1), (cols[0], cols[-1] + 1))
        )
        return part[:, rows - rows[0]][:, :, cols - cols[0]]

    def _warped(self, target: Grid) -> np.ndarray:
        own = self.scene.native_grid
        outline = own.to_pixels(target.to_map(np.array([target.outline]), None), target.crs)[0]
        left, top, right, bottom = outline.bounds
        margin = 2 + (right - left) / target.width  # room for the resampling kernel
        left, top = max(int(left - margin), 0), max(int(top - margin), 0)
        right, bottom = (
            min(int(right + margin) + 1, own.width),
            min(int(bottom + margin) + 1, own.height),
        )
        if left >= right or top >= bottom:
            return np.full((len(self.scene.bands), *target.shape), np.nan, np.float32)
        window = Window(left, top, right - left, bottom - top)
        return warp_image(self.scene.read_native(window), own.cut(window), target)


def find_aux(images: Sequence[Path], rasters: Sequence[SceneFiles]) -> list[SceneFiles]:
    """Each image's raster: the only one, if it is georeferenced, or else the one of its name."""
    if len(rasters) == 1 and read_grid(rasters[0].address).crs:
        return [rasters[0]] * len(images)
    by_path = {raster.path: raster for raster in rasters}
    pairs = pair_by_name(images, list(by_path), "raster of the second modality")
    return [by_path[pairs[image]] for image in images]
