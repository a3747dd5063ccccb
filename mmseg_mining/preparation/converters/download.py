"""A benchmark's download: unpacking it, and finding its images, masks and splits."""

import math
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path, PurePath, PurePosixPath

from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.files import scratch_folder
from mmseg_mining.io.masks import Mask
from mmseg_mining.io.rasters import is_raster
from mmseg_mining.io.scene import Scene
from mmseg_mining.io.scene_files import SceneFiles
from mmseg_mining.limits import ArchiveBudget
from mmseg_mining.preparation.sources import at_one_pixel_size, open_alike

MASK_WORDS = re.compile(r"(masks?|labels?|labs?|gts?|anns?|annotations?|segmentationclass|标签)")
SPLIT_WORDS = {
    "train": re.compile(r"train(ing|set)?|训练集?"),
    "val": re.compile(r"val(id|idation|set)?|验证集?"),
    "test": re.compile(r"test(ing|set)?|测试集?"),
}
# A folder is taken for masks if the files sampled from it hold no more values than this.
MASK_VALUES = 16


@dataclass(frozen=True)
class Download:
    """A download's files.

    Attributes:
        source: What the user named.
        names: For each file on disk, its path in the download. A zip file counts as a folder.
    """

    source: Path
    names: dict[Path, PurePosixPath]

    @property
    def rasters(self) -> list[Path]:
        return [path for path in self.names if is_raster(path)]


def open_benchmark(paths: Sequence[Path], bands: Sequence[int] | None = None) -> list[Scene]:
    """A benchmark scores every pixel, so none is taken for fill."""
    files = list(map(SceneFiles.at, paths))
    return at_one_pixel_size(
        open_alike(files, bands, partial(Scene.open, nodata=math.nan, use_alpha=False))
    )


@contextmanager
def unpacked(source: Path, beside: Path, unwanted: str | None = None) -> Iterator[Download]:
    """Unpack into a temporary folder next to `beside`, passing over names that match `unwanted`."""
    if not source.exists():
        raise InputError(source, "does not exist.", "Check the path.")
    names: dict[Path, PurePosixPath] = {}
    numbers, budget = count(), ArchiveBudget()

    def is_wanted(name: PurePosixPath) -> bool:
        is_hidden = any(part.startswith(".") for part in name.parts)
        return not is_hidden and not (unwanted and re.search(unwanted, name.name, re.IGNORECASE))

    def add_folder(folder: Path, prefix: PurePosixPath, depth: int) -> None:
        for path in sorted(folder.rglob("*")):
            name = prefix / path.relative_to(folder).as_posix()
            if not (path.is_file() and is_wanted(name)):
                continue
            if path.suffix.lower() != ".zip":
                names[path] = name
            elif not path.with_suffix("").is_dir():  # or the user has unpacked it already
                add_archive(path, name.with_suffix(""), depth + 1)
                if depth:
                    path.unlink()

    def add_archive(path: Path, prefix: PurePosixPath, depth: int) -> None:
        folder = scratch / str(next(numbers))
        try:
            with zipfile.ZipFile(path) as archive:
                budget.spend(source, archive, depth)
                members = [name for name in archive.namelist() if is_wanted(PurePosixPath(name))]
                archive.extractall(folder, members)  # it keeps every member inside the folder
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise InputError(
                source / prefix, f"cannot be unzipped ({error}).", "Unpack it, and give the folder."
            ) from error
        add_folder(folder, prefix, depth)

    with scratch_folder(beside.resolve().with_name(f"{beside.name}.unpacked")) as scratch:
        if source.is_dir():
            add_folder(source, PurePosixPath(), 0)
        else:
            add_archive(source, PurePosixPath(), 1)
        yield Download(source, names)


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
    images = [path for path in rasters if path not in masks]
    return _without_previews(download, images, masks), sorted(masks)


def _without_previews(download: Download, images: list[Path], masks: set[Path]) -> list[Path]:
    """A picture that lies loose above the folders of images, with no mask, is not one of them."""
    loose = {path for path in images if len(download.names[path].parts) == 1}
    previews = {path for path in loose if not any(path.stem in mask.stem for mask in masks)}
    return images if len(loose) == len(images) else [x for x in images if x not in previews]


def splits_of(download: Download, files: Sequence[Path]) -> dict[Path, str | None]:
    """Each file's split, from its path or from lists such as `train.txt`."""
    listed = {
        Path(line.split()[0].replace("\\", "/")).stem: split
        for path in download.names
        if path.suffix.lower() == ".txt" and (split := _split_named([path.stem.casefold()]))
        for line in path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
        if line.strip()
    }
    return {x: listed.get(x.stem) or _split_named(_words(download.names[x])) for x in files}


def published_splits(download: Download, images: Sequence[Path]) -> dict[Path, str]:
    splits = splits_of(download, images)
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
            if len(mask.contents().counts) > MASK_VALUES:
                return False
    return True
