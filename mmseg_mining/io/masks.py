"""The one way in for label masks, however they are saved.

A mask is read as codes: its values, or numbers that stand for colours. `legend` then turns codes
into classes.
"""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.vrt import WarpedVRT
from rasterio.windows import Window

from mmseg_mining.errors import InputError
from mmseg_mining.geo.grid import Grid, blocks
from mmseg_mining.io.rasters import grid_of, open_raster, reading

# Codes from COLOUR up are COLOUR + 0xRRGGBB. A grey is its level.
COLOUR = 1 << 32
MISSING = -COLOUR
# How far apart JPEG leaves the channels of a grey.
GREY_TOLERANCE = 8


def colour_code(red: np.ndarray, green: np.ndarray, blue: np.ndarray) -> np.ndarray:
    rgb = np.stack([red, green, blue]).astype(np.int64)
    packed = COLOUR + (rgb[0] << 16) + (rgb[1] << 8) + rgb[2]
    return np.where(np.ptp(rgb, axis=0) <= GREY_TOLERANCE, rgb[1], packed)


def code_name(code: int) -> str:
    return f"#{code - COLOUR:06X}" if code >= COLOUR else str(code)


@dataclass(frozen=True)
class MaskSurvey:
    """What one mask holds.

    Attributes:
        counts: Pixels of each code.
        palette: For a paletted mask, the colour code of each value that it uses.
    """

    path: Path
    counts: Counter[int]
    palette: dict[int, int] | None
    nodata: float | None
    is_lossy: bool
    is_placed: bool


class Mask:
    """An open mask. Use it in a `with` block."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._raster = open_raster(path)
        self.grid = grid_of(self._raster)

    def __enter__(self) -> "Mask":
        return self

    def __exit__(self, *exception: object) -> None:
        self._raster.close()

    def survey(self) -> MaskSurvey:
        counts: Counter[int] = Counter()
        for block in blocks(self.grid.whole, 2048):
            codes, pixels = np.unique(self.read(self.grid, block), return_counts=True)
            counts.update(dict(zip(codes.tolist(), pixels.tolist(), strict=True)))
        del counts[MISSING]
        palette = None
        if self._raster.colorinterp[0] == ColorInterp.palette:
            colours = self._raster.colormap(1)
            palette = {value: int(colour_code(*colours[value][:3])) for value in counts}
        is_lossy = "JPEG" in (self._raster.driver, self._raster.profile.get("compress", "").upper())
        return MaskSurvey(
            self.path, counts, palette, self._raster.nodata, is_lossy, bool(self.grid.crs)
        )

    def read(self, grid: Grid, window: Window) -> np.ndarray:
        """Codes for a window of `grid`.

        Where both have a CRS the mask is reprojected, and is MISSING where it does not reach.
        Otherwise it is taken to cover the same ground as `grid`.
        """
        with reading(self.path):
            if grid == self.grid or not (grid.crs and self.grid.crs):
                bands, present = self._read_stretched(grid, window)
            else:
                bands, present = self._read_warped(grid.cut(window))
        return self._codes(bands, present)

    def _read_stretched(self, grid: Grid, window: Window) -> tuple[np.ndarray, np.ndarray]:
        x, y = self.grid.width / grid.width, self.grid.height / grid.height
        own = Window(window.col_off * x, window.row_off * y, window.width * x, window.height * y)
        shape = (window.height, window.width)
        bands = self._raster.read(window=own, out_shape=(self._raster.count, *shape))
        if self._raster.mask_flag_enums[0] == [MaskFlags.per_dataset]:
            return bands, self._raster.read_masks(1, window=own, out_shape=shape) > 0
        return bands, np.ones(shape, bool)

    def _read_warped(self, grid: Grid) -> tuple[np.ndarray, np.ndarray]:
        has_alpha = ColorInterp.alpha in self._raster.colorinterp
        # The nodata value passes through as a value: the legend decides what it means.
        with WarpedVRT(
            self._raster,
            crs=grid.crs,
            transform=grid.transform,
            height=grid.height,
            width=grid.width,
            resampling=Resampling.nearest,
            tolerance=1e-3,
            src_nodata=None,
            nodata=None,
            add_alpha=not has_alpha,
        ) as warped:
            bands = warped.read()
        return bands[: self._raster.count], bands[-1] > 0

    def _codes(self, bands: np.ndarray, present: np.ndarray) -> np.ndarray:
        if self._raster.colorinterp[-1] == ColorInterp.alpha:
            # Paint programs leave the background transparent; a GIS, the ground it did not map.
            bands, opaque = bands[:-1], bands[-1] > 127
            bands = bands * opaque
            present = present & (opaque | (self.grid.crs is None))
        if len(bands) == 3 and bands.dtype == np.uint8:
            return np.where(present, colour_code(*bands), MISSING)
        if len(bands) == 1 and bands.dtype == np.uint8:
            return np.where(present, bands[0], np.int64(MISSING))
        present = present & (np.abs(bands[0].astype(np.float64)) < COLOUR)  # NaN fails this too
        values = np.where(present, bands[0], 0)
        if len(bands) != 1 or (values != values.round()).any():
            raise InputError(
                self.path,
                f"has {len(bands)} bands." if len(bands) != 1 else "holds fractional values.",
                "A mask is one band of whole class numbers, or an 8-bit RGB picture.",
            )
        return np.where(present, values.astype(np.int64), MISSING)
