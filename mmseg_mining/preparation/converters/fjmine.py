"""CUG-FJMine: RGB tiles with masks of 0 and 1 or of 0 and 255, already split by mine."""

from pathlib import Path

from mmseg_mining.errors import InputError
from mmseg_mining.formats.dataset_folder import Manifest
from mmseg_mining.geo.legend import parse_value_map
from mmseg_mining.geo.pairing import pair_by_name
from mmseg_mining.preparation.converters.layout import images_and_masks, published_splits
from mmseg_mining.preparation.labels import MaskLabels
from mmseg_mining.preparation.sources import survey_sources
from mmseg_mining.preparation.splits import Piece
from mmseg_mining.preparation.writer import DatasetWriter

TILE_SIZE = 256
PIXEL_SIZE = 2.0
# The benchmark ignores no pixels, so 255 is mining here.
MINING = parse_value_map("0=0,1=1,255=1")


def convert_fjmine(source: Path, out: Path) -> Manifest:
    images, masks = images_and_masks(source)
    splits = published_splits(source, images)
    if "train" not in splits.values():
        raise InputError(source, "has no training split.", "Give the folder of the whole dataset.")
    sources = survey_sources(images, find_collar=False)
    labels = MaskLabels(sources, pair_by_name(images, masks, "mask"), MINING)
    pieces = [Piece(s, splits[s.path], s.path.stem, s.grid.outline) for s in sources]
    writer = DatasetWriter(labels, ["background", "mining"], TILE_SIZE, pixel_size=PIXEL_SIZE)
    return writer.write(pieces, out)
