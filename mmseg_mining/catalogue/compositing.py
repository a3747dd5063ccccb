"""The work of Dask's tasks: an item's clear pixels in a block, and the median of several."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial, reduce
from typing import TypeVar

import numpy as np
import rasterio
from rasterio.enums import Resampling
from rasterio.io import DatasetReader

from mmseg_mining.errors import InputError
from mmseg_mining.geo.grid import Grid
from mmseg_mining.io.clouds import KINDS
from mmseg_mining.io.products.contents import BandFile, CloudFile
from mmseg_mining.io.products.stac import signed
from mmseg_mining.io.radiometry import REFLECTANCE_UNIT
from mmseg_mining.io.rasters import OVER_HTTP, grid_of, open_raster, reading, warp

# Composites are int16, in reflectance times 10,000.
NODATA, BRIGHTEST = -32768, 32766
HIDDEN = BRIGHTEST + 1  # sorts after every clear value
WAITS = (0, 1, 4)  # seconds before each further try
ROWS = 32  # that are sorted at a time, in the cache

Value = TypeVar("Value")


@dataclass(frozen=True)
class Source:
    """The files of one item that a composite needs."""

    id: str
    bands: Sequence[BandFile]
    clouds: CloudFile

    def clear_pixels(self, grid: Grid) -> np.ndarray | InputError | None:
        """(bands, H, W), with HIDDEN elsewhere. None if there are none.

        An error is returned, since a cluster's worker would log it, and the task with it.
        """
        try:
            return self._clear_pixels(grid)
        except InputError as error:
            return error

    def _clear_pixels(self, grid: Grid) -> np.ndarray | None:
        # Beyond an item's edge, SCL's 0 and QA_PIXEL's 1 both say that there is no data.
        read = partial(_on_grid, grid=grid, fill=int(self.clouds.kind == "qa_pixel"))
        is_hidden = KINDS[self.clouds.kind][1](self.read(self.clouds.address, "cloud mask", read))
        if is_hidden.all():
            return None
        image = np.empty((len(self.bands), *grid.shape), np.int16)
        for band, layer in zip(self.bands, image, strict=True):
            values = self.read(band.address, band.name, partial(self._reflectance, band, grid))
            is_hidden |= np.isnan(values)
            np.copyto(layer, np.nan_to_num(values, copy=False), "unsafe")
        np.copyto(image, HIDDEN, where=is_hidden)
        return image

    def read(self, address: str, name: str, work: Callable[[DatasetReader], Value]) -> Value:
        """Open a file and work on it. A remote one is tried again, with a new token."""
        subject, waits = f"{self.id}, its {name}", [*WAITS] if address.startswith("/vsi") else []
        afresh: dict[str, str] = {}
        while True:
            try:
                with (
                    rasterio.Env(**OVER_HTTP, **afresh),
                    open_raster(signed(address, bool(afresh)), subject) as raster,
                    reading(subject),
                ):
                    return work(raster)
            except InputError as error:
                if not waits:
                    raise InputError(subject, error.cause, _remedy(error.cause, self.id)) from None
                time.sleep(waits.pop(0))
                afresh = {"CPL_VSIL_CURL_NON_CACHED": "/vsi"}  # or GDAL would recall the failure

    def _reflectance(self, band: BandFile, grid: Grid, raster: DatasetReader) -> np.ndarray:
        """Times 10,000 and rounded, with NaN for nodata."""
        scale, offset = band.scale, band.offset
        if np.issubdtype(raster.dtypes[0], np.floating) or scale is None:
            scale, offset = raster.scales[0], raster.offsets[0]
            if scale == 1 and np.issubdtype(raster.dtypes[0], np.integer):
                raise InputError(self.id, "does not say how its values become reflectance.")
        nodata = next(x for x in (raster.nodata, band.nodata, 0) if x is not None)
        stored = _on_grid(raster, grid, nodata)
        values = stored * np.float32(scale * REFLECTANCE_UNIT) + np.float32(
            offset * REFLECTANCE_UNIT
        )
        values = values.round(out=values).clip(NODATA + 1, BRIGHTEST, out=values)
        np.copyto(values, np.nan, where=stored == nodata)
        return values


def median_of(
    overpasses: Sequence[Sequence[np.ndarray | InputError | None]], shape: tuple[int, int, int]
) -> np.ndarray | InputError:
    """Each band's median over the clear looks, and as a last layer their count.

    The items of one overpass are neighbouring tiles or versions of one picture, and give one look.
    """
    looks = []
    for items in overpasses:
        for error in (x for x in items if isinstance(x, InputError)):
            return error
        if images := [x for x in items if isinstance(x, np.ndarray)]:
            looks.append(reduce(lambda one, other: np.where(one == HIDDEN, other, one), images))
    bands, height, width = shape
    layers = np.zeros((bands + 1, height, width), np.int16)
    for top in range(0, height if looks else 0, ROWS):
        rows = slice(top, top + ROWS)
        stack = _sorted_looks([look[:, rows] for look in looks])
        count = layers[-1, rows] = (stack[:, 0] != HIDDEN).sum(0, np.int16)
        low, high = np.take_along_axis(stack, np.stack([(count - 1) // 2, count // 2])[:, None], 0)
        layers[:-1, rows] = ((low.astype(np.float32) + high) / 2).round()
    layers[:-1, layers[-1] == 0] = NODATA
    return layers


def _sorted_looks(looks: list[np.ndarray]) -> np.ndarray:
    """Whole planes are compared at once, where `np.sort` would visit each pixel on its own."""
    for i, j in _sorting_network(len(looks)):
        looks[i], looks[j] = np.minimum(looks[i], looks[j]), np.maximum(looks[i], looks[j])
    return np.stack(looks)


@cache
def _sorting_network(count: int) -> list[tuple[int, int]]:
    """The pairs of Batcher's merge exchange (Knuth, Algorithm 5.2.2M)."""
    powers, pairs = [2**k for k in reversed(range((count - 1).bit_length()))], []
    for p in powers:
        for distance, bit in [(p, 0), *((q - p, p) for q in powers if q > p)]:
            pairs += [(i, i + distance) for i in range(count - distance) if i & p == bit]
    return pairs


def _on_grid(raster: DatasetReader, grid: Grid, fill: float) -> np.ndarray:
    """The first band's nearest pixels. In the same CRS they are picked out, with no warping."""
    own = grid_of(raster)
    shift = ~own.transform @ grid.transform
    if own.crs != grid.crs or shift.b or shift.d or min(shift.a, shift.e) < 0:
        options = {"src_nodata": fill, "nodata": fill, "tolerance": 0.01}
        return warp(raster, grid, Resampling.nearest, **options)[0]
    rows, down = _nearest(shift.f, shift.e, grid.height, own.height)
    cols, across = _nearest(shift.c, shift.a, grid.width, own.width)
    values = np.full(grid.shape, fill, raster.dtypes[0])
    if rows.size and cols.size:
        part = raster.read(1, window=((rows[0], rows[-1] + 1), (cols[0], cols[-1] + 1)))
        is_same = shift.a == shift.e == 1
        values[down, across] = part if is_same else part[rows - rows[0]][:, cols - cols[0]]
    return values


def _nearest(start: float, step: float, count: int, size: int) -> tuple[np.ndarray, slice]:
    """Along one axis, the source's pixel under each centre, and the span of those that have one."""
    # A centre on an edge goes to the next pixel, as in GDAL, whichever way it was rounded.
    indices = np.floor(start + step * (np.arange(count) + 0.5) + 1e-6).astype(int)
    span = slice(*np.searchsorted(indices, [0, size]))
    return indices[span], span


def _remedy(cause: str, item: str) -> str:
    if any(sign in cause for sign in ("401", "403", "AWS_")):
        return (
            "Access was refused: a signature may have expired, or the files need credentials. "
            "Run the same command again, and it carries on."
        )
    return f"Run the same command again, and it carries on. If that fails too, add --skip {item}."
