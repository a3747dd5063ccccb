"""Keeping a batch of scenes in order: their folders, what is done, and which process does what."""

import hashlib
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

import torch.distributed as dist

from mmseg_mining.errors import InputError
from mmseg_mining.io.result import Result
from mmseg_mining.io.result_folder import ALL_FILES, SUMMARY, read_summary
from mmseg_mining.io.scene_files import SceneFiles
from mmseg_mining.runtime import process_count, process_rank


@dataclass(frozen=True)
class SceneResult:
    """What became of one scene.

    Attributes:
        summary: Its `Result`, unless it failed.
        error: Why it failed, if it did.
    """

    scene: Path
    folder: Path
    status: Literal["mapped", "skipped", "failed"]
    summary: Mapping[str, Any]
    error: str = ""

    @property
    def result(self) -> Result:
        """Its figures and polygons. A scene that failed raises its error again."""
        if self.error:
            raise InputError(self.error)
        return Result(self.folder, self.summary)


def result_folders(scenes: Sequence[SceneFiles], out: Path) -> list[Path]:
    """`out/<stem>`, or a longer name where that belongs to another scene, now or from before."""
    taken, folders = {name.casefold() for name in (*ALL_FILES, SUMMARY)}, []
    for scene in scenes:
        path, digest = scene.path.resolve(), hashlib.sha256(os.fsencode(scene.location)).hexdigest()
        short, long = scene.path.stem, f"{scene.path.stem}_{path.parent.name}_{digest[:6]}"
        is_free = short.casefold() not in taken and _owner(out / short) in (None, scene.location)
        name = short if is_free and not (out / long).exists() else long
        taken.add(name.casefold())
        folders.append(out / name)
    return folders


def is_done(folder: Path, digest: str) -> bool:
    summary = read_summary(folder)
    return summary.get("fingerprint") == digest and all(
        (folder / name).is_file() for name in summary["files"]
    )


def share_out(count: int, work: Callable[[int], SceneResult]) -> list[SceneResult]:
    """Do every job, or under torchrun this process's share, and return everyone's results."""
    rank, processes = process_rank(), process_count()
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


def _owner(folder: Path) -> str | None:
    scenes = read_summary(folder).get("origin", {}).get("scenes")
    return scenes[0]["path"] if scenes else None
