"""ISPRS Vaihingen and Potsdam: images, heights, and full and eroded labels."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmseg_mining.classes import IGNORE
from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.io.dataset_folder import ISPRS_COLOURS, SPLITS, Manifest
from mmseg_mining.io.rasters import open_raster, reading
from mmseg_mining.io.scene import Scene
from mmseg_mining.io.second_modality import Aux, open_heights
from mmseg_mining.preparation.converters.download import Download, open_benchmark, unpacked
from mmseg_mining.preparation.labels import ReadLabels
from mmseg_mining.preparation.splits import Piece
from mmseg_mining.preparation.writer import DatasetWriter

TRAINING_TILE = 1024
NEEDED = {"image": "image", "labels": "full labels", "eroded": "eroded (noBoundary) labels"}


@dataclass(frozen=True)
class ISPRSBenchmark:
    """One of the two cities.

    Attributes:
        patterns: For each kind of file, its name, with the numbers of its tile as groups. Where
            several match a tile, the first wins.
        unwanted: The names of large files that need not be unpacked.
        splits: The tiles of each split.
    """

    patterns: Mapping[str, tuple[str, ...]]
    unwanted: str
    splits: Mapping[str, str]
    pixel_size: float

    def convert(self, source: Path, out: Path) -> Manifest:
        with unpacked(source, out, self.unwanted) as download:
            files = self._find(download)
            split_of = self._present(download, files)
            images = [files["image"][tile] for tile in split_of]
            # The same three bands from Potsdam's RGB files as from its RGBIR ones.
            sources = [open_benchmark([path], (1, 2, 3))[0] for path in images]
            heights = _heights(download, files, list(split_of))
            pieces = [
                Piece(source, split, tile, source.grid.outline, aux=heights.get(tile))
                for source, (tile, split) in zip(sources, split_of.items(), strict=True)
            ]
            full, eroded = (
                _ColourLabels({files["image"][tile]: files[kind].get(tile) for tile in split_of})
                for kind in ("labels", "eroded")
            )
            writer = DatasetWriter(
                full,
                list(ISPRS_COLOURS),
                TRAINING_TILE,
                palette=list(ISPRS_COLOURS.values()),
                pixel_size=self.pixel_size,
                whole_splits=("val", "test"),
                eroded_labels=eroded,
            )
            return writer.write(pieces, out, download.names)

    def _find(self, download: Download) -> dict[str, dict[str, Path]]:
        """The file of each kind for each tile, by its name alone: folders and archives vary."""
        files: dict[str, dict[str, Path]] = defaultdict(dict)
        rasters = [path for path in download.rasters if path.stat().st_size]
        for kind, patterns in self.patterns.items():
            for pattern, path in ((pattern, path) for pattern in patterns for path in rasters):
                match = re.fullmatch(pattern, path.stem, re.IGNORECASE)
                # Vaihingen's full labels have the same names as its images.
                is_twin = patterns == self.patterns["image"] == self.patterns["labels"]
                if match and not (is_twin and _is_painted(path) != (kind == "labels")):
                    # Potsdam's heights pad their numbers, and its other files do not.
                    files[kind].setdefault("_".join(str(int(n)) for n in match.groups()), path)
        return files

    def _present(
        self, download: Download, files: Mapping[str, Mapping[str, Path]]
    ) -> dict[str, str]:
        """The split of each listed tile that has an image."""
        listed = {tile: split for split in SPLITS for tile in self.splits[split].split()}
        present = {tile: split for tile, split in listed.items() if tile in files["image"]}
        problems = [f"no image of the {s} split" for s in SPLITS if s not in present.values()]
        problems += [
            f"tile {tile} has no {what}"
            for tile, split in present.items()
            for kind, what in NEEDED.items()
            if tile not in files[kind] and (kind, split) != ("eroded", "train")
        ]
        if problems:
            raise InputError(
                download.source,
                f"is not the whole benchmark:{bullet_list(problems)}",
                "Give a folder that holds all of its archives, packed or unpacked.",
            )
        if absent := [tile for tile in listed if tile not in present]:
            warnings.warn(
                f"{download.source} lacks tiles {', '.join(absent)}: "
                "scores will not be comparable with published ones.",
                stacklevel=2,
            )
        return present


def _heights(
    download: Download, files: Mapping[str, Mapping[str, Path]], tiles: list[str]
) -> dict[str, Aux]:
    """Normalised heights if every tile has them, or else absolute ones as relief."""
    for kind in ("ndsm", "dsm"):
        if set(tiles) <= set(files[kind]):
            return {
                tile: Aux(open_heights(files[kind][tile], (1,)), kind == "dsm") for tile in tiles
            }
    packed = [name.name for name in download.names.values() if name.suffix.lower() == ".rar"]
    warnings.warn(
        f"{download.source} lacks heights for some tiles, so the dataset has no second modality."
        + (f" Unpack {packed[0]} beside it, and convert again." if packed else ""),
        stacklevel=2,
    )
    return {}


def _is_painted(path: Path) -> bool:
    with open_raster(path) as raster, reading(path):
        sample = raster.read(out_shape=(raster.count, 64, 64))
    return np.isin(sample, (0, 255)).all(0).mean() > 0.9


class _ColourLabels:
    """Labels in ISPRS's colours, pixel for pixel with their images.

    Each channel is cut at 128, since two of Potsdam's files have colours just off the palette.
    """

    def __init__(self, masks: Mapping[Path, Path | None]) -> None:
        self._masks = masks
        self._class_of = np.full((2, 2, 2), IGNORE, np.uint8)
        for index, colour in enumerate(ISPRS_COLOURS.values()):
            self._class_of[tuple(part // 255 for part in colour)] = index

    @contextmanager
    def open(self, source: Scene) -> Iterator[ReadLabels]:
        path = self._masks[source.path]
        assert path is not None
        with open_raster(path) as raster, reading(path):
            if raster.count < 3 or raster.shape != source.grid.shape:
                raise InputError(
                    path,
                    f"is not an RGB picture of the size of {source.path.name}.",
                    "Download it again.",
                )
            colours = raster.read((1, 2, 3))
        if impure := np.count_nonzero(((colours != 0) & (colours != 255)).any(0)):
            warnings.warn(
                f"{path.name}: {impure:,} pixels off the palette took the nearest colour.",
                stacklevel=2,
            )
        ids = self._class_of[tuple(colours >> 7)]
        yield lambda window: ids[window.toslices()].copy()


VAIHINGEN = ISPRSBenchmark(
    patterns={
        "image": (r"top_mosaic_09cm_area(\d+)",),
        "labels": (r"top_mosaic_09cm_area(\d+)",),
        "eroded": (r"top_mosaic_09cm_area(\d+)_noBoundary",),
        "ndsm": (r"dsm_09cm_matching_area(\d+)_normalized",),
        "dsm": (r"dsm_09cm_matching_area(\d+)",),
    },
    unwanted=r"\.las$",
    splits={
        "train": "1 3 5 7 11 13 15 17 21 23 26 28 32 34 37",
        "val": "30",
        "test": "2 4 6 8 10 12 14 16 20 22 24 27 29 31 33 35 38",
    },
    pixel_size=0.09,
)
POTSDAM = ISPRSBenchmark(
    patterns={
        "image": (r"top_potsdam_(\d+)_(\d+)_RGB", r"top_potsdam_(\d+)_(\d+)_RGBIR"),
        "labels": (r"top_potsdam_(\d+)_(\d+)_label",),
        "eroded": (r"top_potsdam_(\d+)_(\d+)_label_noBoundary",),
        "ndsm": (r"dsm_potsdam_(\d+)_(\d+)_normalized_lastools",),
        "dsm": (r"dsm_potsdam_(\d+)_(\d+)",),
    },
    unwanted=r"IRRG|ownapproach",
    splits={
        # 7_10 is left out, for the errors in its labels.
        "train": "2_11 2_12 3_10 3_11 3_12 4_10 4_11 4_12 5_10 5_11 5_12 "
        "6_7 6_8 6_9 6_10 6_11 6_12 7_7 7_8 7_9 7_11 7_12",
        "val": "2_10",
        "test": "2_13 2_14 3_13 3_14 4_13 4_14 4_15 5_13 5_14 5_15 6_13 6_14 6_15 7_13",
    },
    pixel_size=0.05,
)
