"""Benchmarks that come as small tiles, already split: CUG-FJMine and TV-RSI."""

from dataclasses import dataclass
from pathlib import Path

from mmseg_mining.errors import InputError
from mmseg_mining.io.benchmarks import FJMINE_CLASSES, TVRSI_COLOURS
from mmseg_mining.io.dataset_folder import Manifest
from mmseg_mining.io.legend import parse_value_map
from mmseg_mining.io.pairing import pair_by_name
from mmseg_mining.preparation.converters.download import open_benchmark, unpacked
from mmseg_mining.preparation.converters.layout import images_and_masks, published_splits
from mmseg_mining.preparation.labels import MaskLabels
from mmseg_mining.preparation.splits import Piece
from mmseg_mining.preparation.writer import DatasetWriter

TILE_SIZE = 256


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
