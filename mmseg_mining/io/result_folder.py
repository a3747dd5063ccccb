"""The result folder. Its `summary.json` comes last, and lists the other files with their hashes.

That tells a finished result from a partial one, and a file that an analyst has corrected from one
that may be replaced.
"""

import hashlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmseg_mining.errors import InputError
from mmseg_mining.files import read_json, scratch_folder, write_json
from mmseg_mining.io.versions import require_version

FORMAT_VERSION = 1
SUMMARY = "summary.json"
CLASSES = "classes.tif"
PROBABILITY = "probability.tif"
POLYGONS = "polygons.gpkg"
PERMITS = "permits.csv"
ROADS = "roads.gpkg"
SCENES = "scenes.csv"
REPORT = "report.html"
MEASURED_FILES = (POLYGONS, PERMITS, SCENES, REPORT)
ALL_FILES = (CLASSES, PROBABILITY, ROADS, *MEASURED_FILES)


def read_summary(folder: Path, listing: str = SUMMARY) -> dict[str, Any]:
    """Empty if the folder holds no result of this package."""
    path = folder / listing
    content = read_json(path) if path.is_file() else None
    if not (isinstance(content, dict) and "format_version" in content and "files" in content):
        return {}
    require_version(path, content["format_version"], FORMAT_VERSION, "a result")
    return content


def summary_beside(path: Path) -> dict[str, Any]:
    """The summary of the result that a file is part of, if it is."""
    summary = read_summary(path.parent)
    return summary if path.name in summary.get("files", {}) else {}


def file_hash(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            digest.update(chunk)
    return digest.hexdigest()


@contextmanager
def new_result(
    folder: Path,
    names: Iterable[str],
    overwrite: bool,
    inputs: Iterable[Path] = (),
    listing: str = SUMMARY,
) -> Iterator[tuple[Path, dict[str, Any]]]:
    """Yield a hidden folder for the files and a summary to fill, and publish both at the end.

    Args:
        folder: Where the result goes. Its other files are left alone.
        names: The files that the new result replaces or, if it lacks them, removes.
        overwrite: Whether files that were edited, or are someone else's, may go too.
        inputs: Files that must never go.
        listing: The name of the summary.
    """
    names, earlier = list(names), read_summary(folder, listing)
    _require_replaceable(folder, names + [listing] * (not earlier), earlier, overwrite, inputs)
    summary: dict[str, Any] = {"format_version": FORMAT_VERSION}
    with scratch_folder(folder) as stage:
        yield stage, summary
        kept = {name: own for name, own in earlier.get("files", {}).items() if name not in names}
        made = {path.name: file_hash(path) for path in sorted(stage.iterdir())}
        summary["files"] = kept | made
        write_json(stage / listing, summary)
        if not folder.exists():
            stage.rename(folder)
            return
        # Old and new files never stand together, and a kill in between leaves no figures.
        unfinished: dict[str, Any] = {
            key: earlier[key] for key in ("subject", "origin") if key in earlier
        }
        unfinished.update(format_version=FORMAT_VERSION, files=kept, unfinished=names)
        write_json(folder / listing, unfinished)
        for name in names:
            # GDAL's cached statistics and SQLite's journal would describe the old file.
            for suffix in ("", ".aux.xml", ".ovr", "-wal", "-shm"):
                (folder / f"{name}{suffix}").unlink(missing_ok=True)
        for name in (*made, listing):
            (stage / name).replace(folder / name)


def _require_replaceable(
    folder: Path,
    names: list[str],
    earlier: Mapping[str, Any],
    overwrite: bool,
    inputs: Iterable[Path],
) -> None:
    if folder.is_file():
        raise InputError(folder, "is a file.", "Give --out a folder.")
    protected = {path.resolve() for path in inputs}
    if (
        CLASSES in earlier.get("files", {})
        and CLASSES not in names
        and (folder / CLASSES).resolve() not in protected
    ):
        raise InputError(folder, "holds the result of another map.", "Give another --out.")
    for path in (folder / name for name in names):
        if path.resolve() in protected:
            raise InputError(path, "is an input, and would be replaced.", "Give another --out.")
        if overwrite or not path.exists() or path.name in earlier.get("unfinished", ()):
            continue
        journal = path.with_name(f"{path.name}-wal")  # edits that a GIS has yet to merge in
        if file_hash(path) != earlier.get("files", {}).get(path.name) or (
            journal.exists() and journal.stat().st_size
        ):
            raise InputError(
                path,
                "was edited since it was written, or is not part of an earlier result.",
                "Give another --out, or replace it with --overwrite.",
            )
