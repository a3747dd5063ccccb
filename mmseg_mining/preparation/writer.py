"""Writing the dataset folder."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path, PurePath

import numpy as np

from mmseg_mining.classes import IGNORE, default_palette
from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.files import staged_folder
from mmseg_mining.geo.grid import Grid
from mmseg_mining.io.dataset_folder import (
    CONTACT_SHEET,
    MANIFEST,
    SPLITS,
    Manifest,
    Tile,
    eroded_mask_path,
    write_mask,
)
from mmseg_mining.io.radiometry import SceneLevels
from mmseg_mining.io.rasters import bounded_cache, write_image
from mmseg_mining.io.scene import SOURCE_BANDS_TAG, Scene
from mmseg_mining.io.stored import Imagery, SecondModality
from mmseg_mining.preparation.labels import LabelReader
from mmseg_mining.preparation.sites import unique_name
from mmseg_mining.preparation.splits import Piece
from mmseg_mining.preparation.tiles import BandStatistics, cut_tiles
from mmseg_mining.runtime import track

SIDE_FILES = (".aux.xml", ".DS_Store", "Thumbs.db")


def check_output_dir(out: Path, overwrite: bool, inputs: Sequence[Path]) -> None:
    """Stop unless `out` is new or empty, or is a dataset that the user asked to replace."""
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return
    if not (out / MANIFEST).is_file():
        raise InputError(out, "exists and is not a dataset folder.", "Give --out a new folder.")
    if not overwrite:
        raise InputError(out, "already holds a dataset.", "Give another --out, or add --overwrite.")
    own = {out / MANIFEST, out / CONTACT_SHEET}
    for tile in Manifest.read(out).tiles:
        mask = tile.mask_path(out)
        own |= {tile.image_path(out), tile.aux_path(out), mask, eroded_mask_path(mask)}
    found = (path for path in out.rglob("*") if not path.name.endswith(SIDE_FILES))
    foreign = [path for path in found if path not in own and not path.is_dir()]
    foreign += [path for path in inputs if path.resolve().is_relative_to(out.resolve())]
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
        whole_splits: The splits whose pieces are not cut up.
        eroded_labels: A second set of labels for those splits.
        mixed_levels: Whether to accept scenes that look to be in different units.
        has_sites: Whether the pieces' sites tell which show the same mine.
    """

    labels: LabelReader
    classes: list[str]
    tile_size: int
    drop_empty: bool = False
    palette: list[list[int]] | None = None
    pixel_size: float | None = None
    whole_splits: Sequence[str] = ()
    eroded_labels: LabelReader | None = None
    mixed_levels: bool = False
    has_sites: bool = True

    def write(
        self, pieces: Sequence[Piece], out: Path, names: Mapping[Path, PurePath] | None = None
    ) -> Manifest:
        """`names` are what to record for the scenes, if not their paths below a common folder."""
        first, paths = pieces[0], [piece.source.path for piece in pieces]
        common = os.path.commonpath([path.absolute().parent for path in paths])
        names = names or {path: path.absolute().relative_to(common) for path in paths}
        pixel_size = first.source.pixel_size or self.pixel_size
        image = _Layer([piece.source for piece in pieces])
        layers = [piece.aux.scene for piece in pieces if piece.aux]
        aux = _Layer(layers, first.aux.as_relief) if first.aux else None
        with staged_folder(out) as root, bounded_cache():
            for folder, split in product(("img_dir", "ann_dir"), SPLITS):
                (root / folder / split).mkdir(parents=True)
            tiles: dict[str, Tile] = {}
            for piece in track(pieces, "Cutting tiles"):
                self._write_piece(piece, names[piece.source.path], root, image, aux, tiles)
            _check_labelled(list(tiles.values()), {piece.split for piece in pieces}, out)
            odd, suggestion = image.levels.odd_scenes()
            if odd and not self.mixed_levels:
                raise InputError(
                    f"{len(odd)} of {len(set(paths))} scenes",
                    f"seem to be in other units than the rest:{bullet_list(odd)}",
                    f"{suggestion}--scale and --offset take 'PATTERN=VALUE', to convert only the "
                    "scenes of that name. If the ground really is like this, add "
                    "--skip-range-check.",
                )
            second = None
            if aux and first.aux:
                in_image = first.aux.scene.header is first.source.header
                second = SecondModality(aux.describe(pixel_size), in_image, first.aux.as_relief)
            manifest = Manifest(
                self.classes,
                self.palette or default_palette(len(self.classes))[: len(self.classes)],
                image.describe(pixel_size),
                second,
                self.tile_size,
                list(tiles.values()),
                mixed_levels=bool(odd),
                has_sites=self.has_sites,
            )
            manifest.write(root)
        return manifest

    def _write_piece(
        self,
        piece: Piece,
        source_name: PurePath,
        root: Path,
        image: "_Layer",
        aux: "_Layer | None",
        tiles: dict[str, Tile],
    ) -> None:
        is_whole = piece.split in self.whole_splits
        size = max(piece.source.grid.shape) if is_whole else self.tile_size
        for cut in cut_tiles(piece, self.labels, size):
            if self.drop_empty and not cut.mask[cut.counted].any():
                continue
            # Lower case, as some file systems would take two spellings for one file.
            name = f"{source_name.stem}_{cut.window.row_off}_{cut.window.col_off}".lower()
            counts = np.bincount(cut.mask.ravel(), minlength=IGNORE)[: len(self.classes)]
            tile = Tile(
                unique_name(name, tiles),
                piece.split,
                source_name.as_posix(),
                piece.site,
                list(cut.window.flatten()),
                counts.tolist(),
            )
            tiles[tile.name], grid = tile, piece.source.grid.cut(cut.window)
            counted = cut.counted & (piece.split == "train")
            image.write(tile.image_path(root), cut.image, grid, counted)
            if image.dtype != "uint8":
                image.levels.add(tile.source, cut.image)
            if aux and cut.aux is not None:
                aux.write(tile.aux_path(root), cut.aux, grid, counted)
            if self.classes:
                write_mask(tile.mask_path(root), cut.mask)
            if is_whole and self.eroded_labels:
                with self.eroded_labels.open(piece.source) as read:
                    write_mask(eroded_mask_path(tile.mask_path(root)), read(cut.window))


class _Layer:
    """The image or the second modality: how its tiles are stored, and their statistics."""

    def __init__(self, scenes: Sequence[Scene], is_derived: bool = False) -> None:
        self._scene = next((scene for scene in scenes if all(scene.band_names)), scenes[0])
        common = np.result_type(*{scene.dtype for scene in scenes})
        self.dtype = common.name if common.itemsize <= 2 and not is_derived else "float32"
        self.levels = SceneLevels()
        self._statistics = BandStatistics(len(self._scene.bands))

    def write(self, path: Path, values: np.ndarray, grid: Grid, counted: np.ndarray) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        tags = {SOURCE_BANDS_TAG: ",".join(map(str, self._scene.bands))}
        write_image(path, values, grid, self.dtype, self._scene.band_names, **tags)
        self._statistics.add(values[:, counted])

    def describe(self, pixel_size: float | None) -> Imagery:
        return Imagery(
            bands=list(self._scene.bands),
            band_names=self._scene.band_names,
            source_band_count=self._scene.band_count,
            dtype=self.dtype,
            pixel_size=pixel_size,
            **self._statistics.figures,
        )


def _check_labelled(tiles: Sequence[Tile], splits: set[str], out: Path) -> None:
    empty = splits - {tile.split for tile in tiles}
    if not any(any(t.class_pixels[1:] or [True]) for t in tiles if t.split == "train"):
        empty.add("train")
    if empty:
        raise InputError(
            out,
            f"would have nothing labelled in {' and '.join(sorted(empty))}: that ground is nodata, "
            "or its labels are smaller than a pixel.",
            "Check the labels against the imagery in a GIS, or try another --seed or --split.",
        )
