"""Cutting pieces of scenes into tiles, and writing the dataset folder."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
from PIL import Image
from rasterio.windows import Window

from mmseg_mining.errors import InputError
from mmseg_mining.files import staged_folder
from mmseg_mining.formats.dataset_folder import MANIFEST, SPLITS, Manifest, Tile
from mmseg_mining.formats.imagery import Imagery
from mmseg_mining.geo.grid import blocks, within
from mmseg_mining.geo.legend import IGNORE
from mmseg_mining.geo.pictures import default_palette
from mmseg_mining.geo.rasters import bounded_cache, write_image
from mmseg_mining.geo.vectors import burn
from mmseg_mining.preparation.labels import Labels
from mmseg_mining.preparation.sites import unique_name
from mmseg_mining.preparation.splits import Piece
from mmseg_mining.preparation.statistics import BandStatistics
from mmseg_mining.progress import track


def require_free(out: Path, overwrite: bool, inputs: Sequence[Path]) -> None:
    """Stop unless `out` is new or empty, or is a dataset that the user asked to replace."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not (out / MANIFEST).is_file():
        raise InputError(out, "exists and is not a dataset folder.", "Give --out a new folder.")
    if not overwrite:
        raise InputError(out, "already holds a dataset.", "Give another --out, or add --overwrite.")
    foreign = {path.name for path in out.glob("[!.]*")} - {MANIFEST, "img_dir", "ann_dir"}
    foreign |= {path.name for path in inputs if path.resolve().is_relative_to(out.resolve())}
    if foreign:
        raise InputError(
            out,
            f"also holds {min(foreign)}, which replacing the dataset would delete.",
            "Move it elsewhere, or give another --out.",
        )


@dataclass(frozen=True)
class DatasetWriter:
    """How tiles are cut and described.

    Attributes:
        drop_empty: Whether tiles without foreground are left out.
        pixel_size: The pixel size to record when the scenes do not state theirs.
    """

    labels: Labels
    classes: list[str]
    tile_size: int
    drop_empty: bool = False
    palette: list[list[int]] | None = None
    pixel_size: float | None = None

    def write(self, pieces: Sequence[Piece], out: Path) -> Manifest:
        with staged_folder(out) as root, bounded_cache():
            for folder in ("img_dir", "ann_dir"):
                for split in SPLITS:
                    (root / folder / split).mkdir(parents=True)
            first = pieces[0].source
            with first.open() as scene:
                dtype = scene.dtype if np.dtype(scene.dtype).itemsize <= 2 else "float32"
            statistics = BandStatistics(len(first.bands))
            tiles = self._write_tiles(pieces, root, dtype, statistics)
            _require_labels(tiles, {piece.split for piece in pieces}, out)
            imagery = Imagery(
                bands=list(first.bands),
                band_names=scene.band_names,
                source_band_count=len(scene.data_bands),
                dtype=dtype,
                value_range=statistics.value_range.tolist(),
                mean=statistics.mean.tolist(),
                std=statistics.std.tolist(),
                pixel_size=first.pixel_size or self.pixel_size,
            )
            palette = self.palette or default_palette(len(self.classes))
            manifest = Manifest(self.classes, palette, imagery, self.tile_size, tiles)
            manifest.write(root)
        return manifest

    def _write_tiles(
        self, pieces: Sequence[Piece], root: Path, dtype: str, statistics: BandStatistics
    ) -> list[Tile]:
        common = os.path.commonpath([piece.source.path.absolute().parent for piece in pieces])
        tiles: dict[str, Tile] = {}
        for piece in track(pieces, "Cutting tiles"):
            path = piece.source.path.absolute().relative_to(common)
            for window, own, image, mask, band_names in self._cut(piece):
                # Lower case, as some file systems would take two spellings for one file.
                name = unique_name(f"{path.stem}_{window.row_off}_{window.col_off}".lower(), tiles)
                counts = np.bincount(mask.ravel(), minlength=IGNORE)[: len(self.classes)]
                tiles[name] = tile = Tile(
                    name,
                    piece.split,
                    path.as_posix(),
                    piece.site,
                    [*window.flatten()],
                    counts.tolist(),
                )
                grid = piece.source.grid.cut(window)
                write_image(tile.image_path(root), image, grid, dtype, band_names)
                Image.fromarray(mask).save(tile.mask_path(root))
                if piece.split == "train":
                    statistics.add(image[:, own & (mask != IGNORE)])
        return list(tiles.values())

    def _cut(
        self, piece: Piece
    ) -> Iterator[tuple[Window, np.ndarray, np.ndarray, np.ndarray, list[str | None]]]:
        """Each tile's window, the pixels that no earlier tile holds, its image and its mask."""
        area, ground = piece.window, gpd.GeoSeries([piece.ground])
        with piece.source.open() as scene, self.labels.open(piece.source) as read_labels:
            for block in blocks(area, self.tile_size):
                window = _grown_back(block, area, self.tile_size)
                own = np.zeros((window.height, window.width), bool)
                own[within(block, window)] = True
                usable = burn(ground, window).astype(bool)
                if not usable[own].any():
                    continue
                image, mask = scene.read(window), read_labels(window)
                if piece.limit is not None:
                    image[:, burn(gpd.GeoSeries([piece.limit]), window) == 0] = np.nan
                mask[~usable | np.isnan(image[0])] = IGNORE
                if piece.split != "train":
                    mask[~own] = IGNORE  # so that no pixel is scored twice
                labelled = mask[own & (mask != IGNORE)]
                if labelled.any() if self.drop_empty else labelled.size:
                    yield window, own, image, mask, scene.band_names


def _grown_back(block: Window, area: Window, size: int) -> Window:
    """An edge block, grown to full size over its neighbours, so that it has as much context."""
    width, height = min(size, area.width), min(size, area.height)
    right, bottom = block.col_off + block.width, block.row_off + block.height
    return Window(right - width, bottom - height, width, height)


def _require_labels(tiles: Sequence[Tile], splits: set[str], out: Path) -> None:
    empty = splits - {tile.split for tile in tiles}
    if not any(any(tile.class_pixels[1:]) for tile in tiles if tile.split == "train"):
        empty.add("train")
    if empty:
        raise InputError(
            out,
            f"would have nothing labelled in {' and '.join(sorted(empty))}: that ground is nodata, "
            "or its labels are smaller than a pixel.",
            "Check the labels against the imagery in a GIS, or try another --seed or --split.",
        )
