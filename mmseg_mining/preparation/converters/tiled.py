"""Benchmarks that come as small tiles: CUG-FJMine, TV-RSI and DeepGlobe's road challenge."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.io.dataset_folder import (
    DEEPGLOBE_CLASSES,
    FJMINE_CLASSES,
    TVRSI_COLOURS,
    Manifest,
)
from mmseg_mining.io.legend import parse_value_map
from mmseg_mining.io.rasters import open_raster, pair_by_name, reading
from mmseg_mining.io.scene import Scene
from mmseg_mining.preparation.converters.download import (
    images_and_masks,
    open_benchmark,
    published_splits,
    unpacked,
)
from mmseg_mining.preparation.labels import MaskLabels, ReadLabels
from mmseg_mining.preparation.splits import Piece
from mmseg_mining.preparation.writer import DatasetWriter

TILE_SIZE = 256

DEEPGLOBE_TILE = 1024
DEEPGLOBE_PIXEL_SIZE = 0.5
# The challenge's own validation and test images have no masks, so a twentieth each is set aside.
SPLIT_CYCLE = ("val", "test", *["train"] * 18)


@dataclass(frozen=True)
class TiledBenchmark:
    classes: list[str]
    value_map: str
    palette: list[list[int]] | None = None
    pixel_size: float | None = None

    def convert(self, source: Path, out: Path) -> Manifest:
        with unpacked(source, beside=out) as download:
            images, masks = images_and_masks(download)
            splits = published_splits(download, images)
            if "train" not in splits.values():
                raise InputError(source, "has no training split.", "Give the whole dataset.")
            sources = open_benchmark(images)
            pairs = pair_by_name(images, masks, "mask", download.names)
            labels = MaskLabels(sources, pairs, parse_value_map(self.value_map))
            pieces = [Piece(s, splits[s.path], s.path.stem, s.grid.outline) for s in sources]
            writer = DatasetWriter(
                labels,
                self.classes,
                TILE_SIZE,
                palette=self.palette,
                pixel_size=self.pixel_size,
                has_sites=False,
            )
            return writer.write(pieces, out, download.names)


# The benchmark ignores no pixels, so 255 is mining here.
FJMINE = TiledBenchmark(FJMINE_CLASSES, "0=0,1=1,255=1", pixel_size=2.0)
TVRSI = TiledBenchmark(
    list(TVRSI_COLOURS),
    ",".join(f"{i}={i},#{bytes(rgb).hex()}={i}" for i, rgb in enumerate(TVRSI_COLOURS.values()))
    + ",255=ignore,#e0e0c0=ignore",  # VOC's void
    palette=list(TVRSI_COLOURS.values()),
)


def convert_deepglobe(source: Path, out: Path) -> Manifest:
    with unpacked(source, beside=out) as download:
        labelled = {path.parent for path in download.rasters if path.stem.endswith("_mask")}
        images = [p for p in download.rasters if p.stem.endswith("_sat") and p.parent in labelled]
        missing = [_mask_of(path).name for path in images if not _mask_of(path).exists()]
        if missing or len(images) < 3:
            raise InputError(
                source,
                f"lacks these masks:{bullet_list(missing)}" if missing else "has too few masks.",
                "Give the road challenge's download, with train/ID_sat.jpg and train/ID_mask.png.",
            )
        images.sort(key=lambda path: zlib.crc32(path.name.encode()))
        pieces = [
            Piece(one, SPLIT_CYCLE[index % len(SPLIT_CYCLE)], one.path.stem, one.grid.outline)
            for index, one in enumerate(open_benchmark(images))
        ]
        writer = DatasetWriter(
            _RoadMasks(), DEEPGLOBE_CLASSES, DEEPGLOBE_TILE, pixel_size=DEEPGLOBE_PIXEL_SIZE
        )
        return writer.write(pieces, out, download.names)


def _mask_of(image: Path) -> Path:
    return image.with_name(f"{image.stem.removesuffix('_sat')}_mask.png")


class _RoadMasks:
    @contextmanager
    def open(self, source: Scene) -> Iterator[ReadLabels]:
        path = _mask_of(source.path)
        with open_raster(path) as raster, reading(path):
            is_white = raster.read()[:3] >= 128  # the values are not all 0 or 255
        shape = is_white.shape[1:]
        if (
            (is_white != is_white[0]).any()
            or max(shape) > DEEPGLOBE_TILE
            or shape != source.grid.shape
        ):
            raise InputError(
                path.name,
                "is not a black and white road mask of its image's size, up to 1024 pixels.",
                "DeepGlobe's land-cover challenge uses the same names; download the road one.",
            )
        yield lambda window: is_white[0][window.toslices()].astype(np.uint8)
