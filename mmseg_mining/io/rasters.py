"""Finding, opening and writing raster files."""

import os
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.io import DatasetReader, MemoryFile

from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.geo.grid import Grid
from mmseg_mining.limits import require_raster_size

RASTER_SUFFIXES = {".tif", ".tiff", ".jp2", ".vrt", ".img", ".png", ".jpg", ".jpeg", ".bmp"}


def files_of(path: Path) -> list[Path]:
    """All that a raster is read from: its side files too, and the members of a mosaic."""
    with open_raster(path) as raster:
        return [Path(name) for name in raster.files if not name.endswith((".aux.xml", ".ovr"))]


def is_raster(path: Path) -> bool:
    return path.suffix.lower() in RASTER_SUFFIXES


def rasters_in(folder: Path) -> list[Path]:
    """The rasters below a folder, without side files and hidden ones such as macOS's `._*`."""
    return sorted(
        path
        for path in folder.rglob("*")
        if is_raster(path)
        and path.is_file()
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    )


def find_rasters(paths: PathLike | Iterable[PathLike]) -> list[Path]:
    """Expand files and folders to raster files, each once."""
    found: dict[Path, Path] = {}
    for path in map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths):
        if not path.exists():
            raise InputError(path, "does not exist.", "Check the path.")
        rasters = rasters_in(path) if path.is_dir() else [path]
        if not rasters:
            suffixes = ", ".join(sorted(RASTER_SUFFIXES))
            raise InputError(path, "holds no imagery.", f"Give a folder of {suffixes} files.")
        found.update({raster.resolve(): raster for raster in rasters})
    return list(found.values())


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in any error that GDAL raises inside the block."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", NotGeoreferencedWarning)
            yield
    except RasterioError as error:
        raise InputError(
            path,
            f"cannot be read as a raster ({error.__cause__ or error}).",
            "Check that it opens in a GIS; if it is damaged, copy or export it again.",
        ) from error


def bounded_cache() -> rasterio.Env:
    """A block in which GDAL caches 128 MB. Its default grows with the machine and the scene."""
    return rasterio.Env(GDAL_CACHEMAX=128 * 2**20)


def open_raster(path: Path) -> DatasetReader:
    if os.fsencode(path) != str(path).encode(errors="replace"):
        raise InputError(path, "has a name that is not in UTF-8, which GDAL needs.", "Rename it.")
    with reading(path):
        raster = rasterio.open(path)
    require_raster_size(path, raster.height, raster.width, raster.count)
    return raster


def grid_of(raster: DatasetReader) -> Grid:
    """A CRS counts only if it ties the pixels to the Earth."""
    crs = raster.crs
    is_placed = crs and (crs.is_geographic or crs.is_projected) and not raster.transform.is_identity
    return Grid(raster.height, raster.width, raster.transform, crs if is_placed else None)


def read_grid(path: Path) -> Grid:
    with open_raster(path) as raster:
        return grid_of(raster)


def create_geotiff(path: PathLike, grid: Grid, count: int, dtype: Any, **options: Any) -> Any:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", NotGeoreferencedWarning)
        return rasterio.open(
            path,
            "w+",
            driver="GTiff",
            height=grid.height,
            width=grid.width,
            transform=grid.transform,
            crs=grid.crs,
            count=count,
            dtype=dtype,
            # GDAL would otherwise take the fourth of four 8-bit bands for alpha.
            **{"compress": "deflate", "photometric": "minisblack", **options},
        )


def write_image(
    path: Path,
    image: np.ndarray,
    grid: Grid,
    dtype: str,
    band_names: Sequence[str | None],
    **tags: str,
) -> None:
    """Write (bands, H, W) values as a GeoTIFF of `dtype`. NaN goes into its mask band."""
    missing = np.isnan(image[0])
    values = np.nan_to_num(image)
    if np.issubdtype(dtype, np.integer):
        values = values.round()
    # Through memory, because GDAL closes a file on a full disk as if all were well.
    with MemoryFile() as memory, rasterio.Env(GDAL_TIFF_INTERNAL_MASK=True):
        with create_geotiff(memory.name, grid, len(image), dtype) as raster:
            raster.write(values.astype(dtype))
            raster.descriptions = tuple(band_names)
            raster.update_tags(**tags)
            if missing.any():
                raster.write_mask(~missing)
        path.write_bytes(memory.getbuffer())
