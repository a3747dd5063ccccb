"""Keeping a batch of scenes in order: their folders, what is done, and which process does what."""

import hashlib
import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

import torch.distributed as dist

from mmseg_mining.files import digest_of
from mmseg_mining.io.rasters import files_of, is_raster
from mmseg_mining.io.result_folder import ALL_FILES, SUMMARY, read_summary


@dataclass(frozen=True)
class SceneResult:
    """What became of one scene.

    Attributes:
        summary: The content of its `summary.json`, unless it failed.
        error: Why it failed, if it did.
    """

    scene: Path
    folder: Path
    status: Literal["mapped", "skipped", "failed"]
    summary: dict[str, Any]
    error: str = ""


def result_folders(scenes: Sequence[Path], out: Path) -> list[Path]:
    """`out/<stem>`, or a longer name where that belongs to another scene, now or from before."""
    taken, folders = {name.casefold() for name in (*ALL_FILES, SUMMARY)}, []
    for scene in scenes:
        path = scene.resolve()
        digest = hashlib.sha256(os.fsencode(path)).hexdigest()[:6]
        short, long = scene.stem, f"{scene.stem}_{path.parent.name}_{digest}"
        is_free = short.casefold() not in taken and _owner(out / short) in (None, str(path))
        name = short if is_free and not (out / long).exists() else long
        taken.add(name.casefold())
        folders.append(out / name)
    return folders


def fingerprint(files: Iterable[Path], settings: Any) -> str:
    """A digest of some settings, and of the size and time of each file and its companions."""
    stamps = [
        (part.name, part.stat().st_size, part.stat().st_mtime_ns)
        for path in files
        for part in _parts_of(path)
        if part.is_file()
    ]
    return digest_of([stamps, settings])


def is_done(folder: Path, digest: str) -> bool:
    summary = read_summary(folder)
    return summary.get("fingerprint") == digest and all(
        (folder / name).is_file() for name in summary["files"]
    )


def share_out(count: int, work: Callable[[int], SceneResult]) -> list[SceneResult]:
    """Do every job, or under torchrun this process's share, and return everyone's results."""
    rank, processes = int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1))
    if processes == 1:
        return [work(index) for index in range(count)]
    # One process may wait for days while another finishes a large scene.
    dist.init_process_group("gloo", timeout=timedelta(days=30))
    try:
        shares: list[Any] = [None] * processes
        dist.all_gather_object(shares, [work(index) for index in range(rank, count, processes)])
    finally:
        dist.destroy_process_group()
    return [shares[index % processes][index // processes] for index in range(count)]


def is_first_process() -> bool:
    return os.environ.get("RANK", "0") == "0"


def _owner(folder: Path) -> str | None:
    scenes = read_summary(folder).get("origin", {}).get("scenes")
    return scenes[0]["path"] if scenes else None


def _parts_of(path: Path) -> list[Path]:
    if is_raster(path):
        return files_of(path)
    if path.is_dir():
        return sorted(path.iterdir())
    # A Shapefile keeps its fields, CRS and encoding beside it, and a GeoPackage its fresh edits.
    companions = [path.with_suffix(suffix) for suffix in (".dbf", ".prj", ".cpg")]
    journal = path.with_name(f"{path.name}-wal")
    return [path, *companions, *([journal] if journal.exists() and journal.stat().st_size else [])]
