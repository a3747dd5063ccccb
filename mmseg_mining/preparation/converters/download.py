"""A download as one list of files, whether it is a folder, a zip file, or zip files in either."""

import math
import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path, PurePosixPath

from mmseg_mining.errors import InputError
from mmseg_mining.files import scratch_folder
from mmseg_mining.io.rasters import is_raster
from mmseg_mining.io.scene import Scene
from mmseg_mining.io.scene_files import SceneFiles
from mmseg_mining.limits import ArchiveBudget
from mmseg_mining.preparation.sources import at_one_pixel_size, open_alike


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
