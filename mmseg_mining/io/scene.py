"""The one way in for imagery: chosen bands, as float32, with NaN wherever there is no data."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.windows import Window

from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.geo.grid import Grid
from mmseg_mining.geo.resampling import resample
from mmseg_mining.io.rasters import grid_of, open_raster, reading
from mmseg_mining.limits import require_raster_size

COLLAR_VALUES = (0, -9999, -32768)
COLLAR_RUN = 16
SOURCE_BANDS_TAG = "SOURCE_BANDS"


class Scene:
    """An open image. Use it in a `with` block.

    Args:
        path: Any raster that GDAL reads.
        bands: Band numbers from 1, in the order wanted. By default all but an alpha band.
        nodata: The fill value, if the file does not declare it.
        pixel_size: Ground metres to resample to, if the file's pixels differ much from it.
        find_collar: Whether a fill value that reaches a corner counts as nodata undeclared.
        use_alpha: Whether a band that is tagged as alpha masks the others.

    Attributes:
        native_grid: The file's own grid.
        grid: The grid that `read` uses: the same, unless the scene is resampled.
    """

    def __init__(
        self,
        path: PathLike,
        bands: Sequence[int] | None = None,
        nodata: float | None = None,
        pixel_size: float | None = None,
        find_collar: bool = True,
        use_alpha: bool = True,
    ) -> None:
        self.path = Path(path)
        self._raster = raster = open_raster(self.path)
        kinds = dict(zip(raster.indexes, raster.colorinterp, strict=True))
        self.data_bands = [band for band, kind in kinds.items() if kind != ColorInterp.alpha]
        self.bands = list(bands or self.data_bands)
        if not self.bands or not set(self.bands) <= set(kinds):
            raise InputError(
                path,
                f"has {raster.count} band(s), so bands {self.bands} cannot be read.",
                f"Give --bands numbers from 1 to {raster.count}.",
            )
        self.names: dict[int, str | None] = dict(zip(kinds, raster.descriptions, strict=True))
        self.dtype: str = np.result_type(*(raster.dtypes[band - 1] for band in self.bands)).name
        self.native_grid = grid_of(raster)
        self.grid = self.native_grid.at_pixel_size(pixel_size)
        require_raster_size(f"{path}, once resampled", *self.grid.shape)

        # An alpha band that was asked for is data: near infrared is often tagged so by mistake.
        self._alpha = [
            band for band in kinds if band not in (*self.data_bands, *self.bands)
        ] * use_alpha
        self._has_mask_band = raster.mask_flag_enums[self.bands[0] - 1] == [MaskFlags.per_dataset]
        self.nodata = raster.nodatavals[self.bands[0] - 1] if nodata is None else nodata
        if find_collar and self.nodata is None and not (self._alpha or self._has_mask_band):
            self.nodata = self._collar_value()

    def __enter__(self) -> "Scene":
        return self

    def __exit__(self, *exception: object) -> None:
        self._raster.close()

    @property
    def band_names(self) -> list[str | None]:
        return [self.names[band] for band in self.bands]

    @property
    def control_points(self) -> tuple[list, Any]:
        return self._raster.gcps

    @property
    def source_bands(self) -> list[int]:
        """For a dataset's tile, the bands that were taken from its scene. Otherwise empty."""
        return [int(n) for n in re.findall(r"\d+", self._raster.tags().get(SOURCE_BANDS_TAG, ""))]

    def bands_named(self, names: Sequence[str | None]) -> list[int] | None:
        """The numbers of the bands with these descriptions, if the scene has them all."""
        numbers = {plain_band_name(name): band for band, name in self.names.items() if name}
        found = [numbers.get(plain_band_name(name), 0) if name else 0 for name in names]
        return found if all(found) and len(set(found)) == len(found) else None

    def read(self, window: Window | None = None) -> np.ndarray:
        """A window of `grid`, or all of it, as (bands, H, W)."""
        window = window or self.grid.whole
        if self.grid == self.native_grid:
            return self.read_native(window)
        return resample(self.read_native, self.native_grid, self.grid, window)

    def preview(self, long_side: float) -> tuple[np.ndarray, Grid]:
        """The whole scene thinned to at most so many pixels a side, and the grid of that."""
        grid = self.native_grid
        zoom = min(long_side / max(grid.shape), 1)
        small = grid.resized(*(max(1, round(side * zoom)) for side in grid.shape))
        return self.read_native(grid.whole, small.shape), small

    def read_native(self, window: Window, shape: tuple[int, int] | None = None) -> np.ndarray:
        """A window of `native_grid` as (bands, H, W), thinned to `shape` if one is given."""
        part = {"window": window, "out_shape": shape}
        with reading(self.path):
            raw = self._raster.read(self.bands, out_dtype=self.dtype, **part)
            with np.errstate(over="ignore"):
                image = raw.astype(np.float32)
            missing = ~np.isfinite(image).all(0)
            if self.nodata is not None:
                # 0 and 255 are also honest values of one band, so they must fill every band.
                is_fill = raw == self.nodata
                missing |= is_fill.all(0) if self.nodata in (0, 255) else is_fill.any(0)
            if self._alpha:
                missing |= self._raster.read(self._alpha[0], **part) == 0
            if self._has_mask_band:
                missing |= self._raster.read_masks(self.bands[0], **part) == 0
        image[:, missing] = np.nan
        return image

    def _collar_value(self) -> float | None:
        height, width = self.native_grid.shape
        if min(height, width) < COLLAR_RUN:
            return None
        runs = [
            Window(col, row, run_width, run_height)
            for run_width, run_height in ((COLLAR_RUN, 1), (1, COLLAR_RUN))
            for row in (0, height - run_height)
            for col in (0, width - run_width)
        ]
        for run in runs:
            values = self.read_native(run)
            if values.flat[0] in COLLAR_VALUES and (values == values.flat[0]).all():
                return float(values.flat[0])
        return None


def plain_band_name(band_name: str) -> str:
    """Spell 'B02', 'b2' and 'B2' alike."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", band_name.strip().casefold())
