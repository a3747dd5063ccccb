"""Telling images from masks, and one split from another, in a download of unknown layout."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePath

from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.io.masks import Mask
from mmseg_mining.preparation.converters.download import Download

MASK_WORDS = re.compile(r"(masks?|labels?|labs?|gts?|anns?|annotations?|segmentationclass|标签)")
SPLIT_WORDS = {
    "train": re.compile(r"train(ing|set)?|训练集?"),
    "val": re.compile(r"val(id|idation|set)?|验证集?"),
    "test": re.compile(r"test(ing|set)?|测试集?"),
}
# A folder is taken for masks if the files sampled from it hold no more values than this.
MASK_VALUES = 16


def images_and_masks(download: Download) -> tuple[list[Path], list[Path]]:
    """Masks are known by a word in their path or, failing that, by how few values they hold."""
    rasters = download.rasters
    masks = {
        path for path in rasters if any(map(MASK_WORDS.fullmatch, _words(download.names[path])))
    }
    if len(masks) in (0, len(rasters)):
        folders = defaultdict(list)
        for path in rasters:
            folders[path.parent].append(path)
        masks = {path for paths in folders.values() if _hold_few_values(paths) for path in paths}
    if len(masks) in (0, len(rasters)):
        raise InputError(
            download.source,
            "does not hold both images and masks that can be told apart.",
            "Put them in folders named 'images' and 'labels'.",
        )
    return [path for path in rasters if path not in masks], sorted(masks)


def published_splits(download: Download, images: Sequence[Path]) -> dict[Path, str]:
    """Each image's split, from its path or from lists such as `train.txt`."""
    listed = {
        Path(line.split()[0].replace("\\", "/")).stem: split
        for path in download.names
        if path.suffix.lower() == ".txt" and (split := _split_named([path.stem.casefold()]))
        for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        if line.strip()
    }
    splits = {
        path: listed.get(path.stem) or _split_named(_words(download.names[path])) for path in images
    }
    if unplaced := [path for path, split in splits.items() if split is None]:
        raise InputError(
            download.source,
            f"does not say which split these images are in:{bullet_list(unplaced, 5)}",
            "Put them in train, val and test folders, or list them in train.txt, val.txt and "
            "test.txt. A random split would put tiles of one mine on both sides; to make a split "
            "of your own, use 'prepare' with --site-pattern.",
        )
    return {path: split for path, split in splits.items() if split}


def _words(name: PurePath) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.with_suffix("").as_posix().casefold())


def _split_named(words: Sequence[str]) -> str | None:
    found = [split for word in words for split, name in SPLIT_WORDS.items() if name.fullmatch(word)]
    return found[-1] if found else None


def _hold_few_values(paths: Sequence[Path]) -> bool:
    for path in paths[:: max(1, len(paths) // 5)]:
        with Mask(path) as mask:
            if len(mask.survey().counts) > MASK_VALUES:
                return False
    return True
