"""DeepGlobe's road challenge: `{id}_sat.jpg` and `{id}_mask.png`, side by side."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.io.benchmarks import DEEPGLOBE_CLASSES
from mmseg_mining.io.dataset_folder import Manifest
from mmseg_mining.io.rasters import open_raster, reading
from mmseg_mining.io.scene import Scene
from mmseg_mining.preparation.converters.download import open_benchmark, unpacked
from mmseg_mining.preparation.labels import ReadLabels
from mmseg_mining.preparation.splits import Piece
from mmseg_mining.preparation.writer import DatasetWriter

TILE_SIZE = 1024
PIXEL_SIZE = 0.5
# The challenge's own validation and test images have no masks, so a twentieth each is set aside.
SPLIT_CYCLE = ("val", "test", *["train"] * 18)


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
        writer = DatasetWriter(_Masks(), DEEPGLOBE_CLASSES, TILE_SIZE, pixel_size=PIXEL_SIZE)
        return writer.write(pieces, out, download.names)


def _mask_of(image: Path) -> Path:
    return image.with_name(f"{image.stem.removesuffix('_sat')}_mask.png")


class _Masks:
    @contextmanager
    def open(self, source: Scene) -> Iterator[ReadLabels]:
        path = _mask_of(source.path)
        with open_raster(path) as raster, reading(path):
            is_white = raster.read()[:3] >= 128  # the values are not all 0 or 255
        shape = is_white.shape[1:]
        if (is_white != is_white[0]).any() or max(shape) > TILE_SIZE or shape != source.grid.shape:
            raise InputError(
                path.name,
                "is not a black and white road mask of its image's size, up to 1024 pixels.",
                "DeepGlobe's land-cover challenge uses the same names; download the road one.",
            )
        yield lambda window: is_white[0][window.toslices()].astype(np.uint8)
