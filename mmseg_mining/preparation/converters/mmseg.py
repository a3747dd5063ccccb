"""A dataset in mmseg's own layout: pictures, and masks of class indices in which 255 is ignored."""

import math
import os
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image

from mmseg_mining.classes import IGNORE, default_class_names
from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.io.bands import RGB
from mmseg_mining.io.dataset_folder import CONTACT_SHEET, Manifest, read_mask
from mmseg_mining.io.legend import ANY_OTHER, ValueMapText, parse_value_map
from mmseg_mining.io.rasters import find_rasters, pair_by_name
from mmseg_mining.io.scene import Scene
from mmseg_mining.io.stored import Imagery
from mmseg_mining.preparation.converters.download import (
    Download,
    images_and_masks,
    open_benchmark,
    published_splits,
    splits_of,
)
from mmseg_mining.preparation.labels import ReadLabels
from mmseg_mining.preparation.splits import Piece
from mmseg_mining.preparation.tiles import BandStatistics
from mmseg_mining.preparation.writer import DatasetWriter

LARGEST_TILE = 1024
SURVEYED = 64  # pictures


@dataclass(frozen=True)
class Pair:
    """A picture and its mask. `classes` has the class of each mask value that is not its own."""

    image: Path
    mask: Path | None
    split: str
    classes: Mapping[int, int] = field(default_factory=dict)


@dataclass(frozen=True)
class Listing:
    """A dataset's files, with its class names and colours where a config gives them."""

    pairs: list[Pair]
    classes: Sequence[str] | None = None
    palette: Sequence[Sequence[int]] | None = None


@dataclass(frozen=True)
class MmsegOptions:
    """The options of `apis.convert` that say what a folder of mmseg's does not."""

    bands: Sequence[int] | None
    value_map: ValueMapText | None
    classes: Sequence[str] | None


def list_pictures(folder: Path) -> Listing:
    """The pictures of a dataset of any layout, or of a plain folder, without their masks."""
    files = find_rasters(folder)
    download = Download(folder, {x: PurePosixPath(os.path.relpath(x, folder)) for x in files})
    with suppress(InputError):
        files = images_and_masks(download)[0]
    files = [path for path in files if path.name != CONTACT_SHEET and "aux_dir" not in path.parts]
    return Listing(
        [Pair(x, None, split or "train") for x, split in splits_of(download, files).items()]
    )


def list_download(source: Download) -> Listing:
    images, masks = images_and_masks(source)
    splits = published_splits(source, images)
    # A benchmark may keep its test masks to itself.
    is_public = "test" in splits_of(source, masks).values()
    labelled = [path for path in images if is_public or splits[path] != "test"]
    pairs = pair_by_name(labelled, masks, "mask", source.names)
    return Listing([Pair(path, pairs.get(path), splits[path]) for path in images])


def convert_listing(
    listing: Listing,
    out: Path,
    options: MmsegOptions,
    names: Mapping[Path, PurePosixPath] | None = None,
) -> Manifest:
    """Validation and test pictures stay whole, so that they score as they did in mmseg."""
    pairs = [pair for pair in listing.pairs if pair.mask and pair.mask.exists()]
    needed = {pair.image for pair in listing.pairs if pair.split != "test"}
    if unlabelled := sorted(needed - {pair.image for pair in pairs}):
        raise InputError(out, f"lacks a mask for:{bullet_list(unlabelled)}", "Restore them.")
    if len(pairs) < len(listing.pairs):
        count = len(listing.pairs) - len(pairs)
        warnings.warn(f"{count} test picture(s) have no mask, and are left out.", stacklevel=2)
    if not any(pair.split == "train" for pair in pairs):
        raise InputError(out, "would have no training split.", "Give the whole dataset.")
    masks = _IndexMasks(pairs, parse_value_map(options.value_map) if options.value_map else None)
    classes = masks.class_names(options.classes or listing.classes)
    scenes = open_benchmark([pair.image for pair in pairs], options.bands)
    pieces = [
        Piece(scene, pair.split, scene.path.stem, scene.grid.outline)
        for scene, pair in zip(scenes, pairs, strict=True)
    ]
    side = max(max(piece.source.grid.shape) for piece in pieces if piece.split == "train")
    palette = listing.palette if len(listing.palette or ()) == len(classes) else None
    writer = DatasetWriter(
        masks,
        classes,
        min(side, LARGEST_TILE),
        palette=np.array(palette, int).tolist() if palette else None,
        whole_splits=("val", "test"),
        has_sites=False,
    )
    return writer.write(pieces, out, names)


def survey_pictures(listing: Listing) -> tuple[Imagery, tuple[int, int]]:
    """The training pictures, with bands in file order, and their usual size. From a sample."""
    paths = [pair.image for pair in listing.pairs if pair.split == "train"]
    if not (paths := paths or [pair.image for pair in listing.pairs]):
        raise InputError("The dataset", "holds no pictures.", "Check its paths and suffixes.")
    with Scene.open(paths[0]) as first:
        bands = sorted(first.bands)
    statistics, sizes = BandStatistics(len(bands)), Counter[tuple[int, int]]()
    pixel_sizes: list[float] = []
    for path in paths[:: math.ceil(len(paths) / SURVEYED)]:
        # mmseg's loaders take the stored values, whatever the file declares.
        with Scene.open(path, bands, nodata=math.nan, conversion=(1, 0), clouds=()) as scene:
            statistics.add(scene.preview()[0].reshape(len(bands), -1))
            sizes[scene.native_grid.shape] += 1
            pixel_sizes += filter(None, [scene.native_grid.pixel_size()])
    band_names = replace(first, bands=bands).band_names
    if len(bands) == 3 and first.stored_dtype == "uint8" and not any(band_names):
        band_names = list(RGB)
    imagery = Imagery(
        bands,
        band_names,
        len(bands),
        first.stored_dtype,
        pixel_size=float(np.median(pixel_sizes)) if pixel_sizes else None,
        as_stored=True,
        **statistics.figures,
    )
    return imagery, sizes.most_common(1)[0][0]


class _IndexMasks:
    """A palette counts for nothing, as in mmseg."""

    def __init__(self, pairs: Sequence[Pair], value_map: Mapping[int | str, int] | None) -> None:
        self._pairs, self._value_map = {pair.image: pair for pair in pairs}, value_map

    def class_names(self, given: Sequence[str] | None) -> list[str]:
        holders: dict[int, Path | None] = {}
        for pair in self._pairs.values():
            holders |= dict.fromkeys(np.unique(self._read(pair)).tolist(), pair.mask)
        used, example = sorted(holders.keys() - {IGNORE}), next(iter(holders.values()))
        if len(used) < 2 or (not given and not self._value_map and used[0] > 0):
            raise InputError(
                example and example.parent,
                f"the masks hold {sorted(holders)}. To mmseg, classes count from 0, and 255 is "
                "ignored.",
                "Say what each value means, such as --value-map 0=0,255=1 or 0=ignore,1=0,2=1.",
            )
        if given and (used[-1] >= len(given) or len(set(given)) < len(given)):
            raise InputError(
                holders[used[-1]],
                f"holds the class {used[-1]}, and there are {len(set(given))} different names.",
                f"Name every class with --classes, or add --value-map {used[-1]}=ignore.",
            )
        if not given and used[-1] >= 2 * len(used):
            raise InputError(
                holders[used[-1]],
                f"holds {used[-1]}, though the masks have only {len(used)} values: {used}.",
                f"Say what it means, such as --value-map {used[-1]}=ignore, or give --classes.",
            )
        return list(given or default_class_names(used[-1] + 1))

    @contextmanager
    def open(self, source: Scene) -> Iterator[ReadLabels]:
        pair = self._pairs[source.path]
        labels = self._read(pair)
        if labels.shape != source.native_grid.shape:
            raise InputError(pair.mask, "is not of its picture's size.", "Export it again.")
        resized = Image.fromarray(labels).resize(source.grid.shape[::-1], Image.Resampling.NEAREST)
        labels = np.array(resized)
        yield lambda window: labels[window.toslices()].copy()

    def _read(self, pair: Pair) -> np.ndarray:
        values = read_mask(Path(pair.mask or ""))
        if values.ndim == 3 and (values[..., :3] == values[..., :1]).all():
            values = values[..., 0]
        if values.ndim != 2 or not 0 <= values.min() <= values.max() <= IGNORE:
            raise InputError(
                pair.mask,
                "is not one band of class indices from 0 to 255.",
                "For masks of colours, use 'mmseg-mining prepare' with --value-map.",
            )
        given: Mapping = self._value_map or pair.classes
        classes = [given.get(value, given.get(ANY_OTHER, value)) for value in range(IGNORE + 1)]
        return np.array(classes, np.uint8)[values.astype(np.uint8)]
