"""Writing files and folders so that no partial one ever stands under its final name."""

import glob
import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from uuid import uuid4

from filelock import FileLock, Timeout

from mmseg_mining.errors import DiskFullError, InputError

PathLike = str | os.PathLike[str]
LEAST_FREE_BYTES = 8 * 2**20
_claimed: ContextVar[frozenset[Path]] = ContextVar("claimed", default=frozenset())


@contextmanager
def claim(out: Path) -> Iterator[None]:
    """Keep other runs from writing to `out` during the block, or stop if one is writing there."""
    path = out.resolve()
    if path in _claimed.get():
        yield
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    home = path.parent if os.access(path.parent, os.W_OK) or not path.is_dir() else path
    # The system's lock, and not the file, is the claim, so a killed run blocks nothing.
    lock = FileLock(home / f".{path.name}.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            out, "is being written by another run.", "Wait for it to end, or write elsewhere."
        ) from None
    token = _claimed.set(_claimed.get() | {path})
    try:
        yield
    finally:
        _claimed.reset(token)
        with suppress(OSError):
            Path(lock.lock_file).unlink()
        lock.release()


def check_not_input(outputs: Iterable[Path], inputs: Iterable[PathLike | None]) -> None:
    """Stop if writing or removing any of `outputs` would destroy an input."""
    protected = {Path(path).resolve() for path in inputs if path}
    for path in outputs:
        if path.resolve() in protected:
            raise InputError(path, "is an input, and would be replaced.", "Write elsewhere.")


def check_output_file(out: Path, overwrite: bool, inputs: Iterable[PathLike | None]) -> None:
    """Stop unless `out` is new, or the user asked to replace it and it is no input."""
    check_not_input([out], inputs)
    if out.exists() and not overwrite:
        raise InputError(out, "exists.", "Give another --out, or replace it with --overwrite.")


def check_free_space(folder: Path) -> None:
    """GDAL, SQLite and torch report a full disk in other words, or not at all."""
    if shutil.disk_usage(folder).free < LEAST_FREE_BYTES:
        raise DiskFullError(folder, "is on a full disk.", "Make room, and run the command again.")


@contextmanager
def staged_file(path: Path) -> Iterator[Path]:
    """Yield a hidden path to write, which becomes `path` if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    for stale in path.parent.glob(f".{glob.escape(path.stem)}.partial-*{glob.escape(path.suffix)}"):
        if stale.is_file():
            stale.unlink()  # a killed job's
    # The suffix stays, because GDAL and Pillow choose the format by it.
    stage = path.with_name(f".{path.stem}.partial-{uuid4().hex[:8]}{path.suffix}")
    try:
        yield stage
        with stage.open("rb+") as file:
            os.fsync(file.fileno())  # or a power cut could leave the new name on an empty file
        stage.replace(path)
    except Exception:
        check_free_space(path.parent)
        raise
    finally:
        stage.unlink(missing_ok=True)


@contextmanager
def scratch_folder(path: Path) -> Iterator[Path]:
    """Yield a hidden folder on the disk where `path` is or will be, and remove it afterwards.

    Those that killed jobs left for the same path are removed first.
    """
    path = path.resolve()
    home = path if path.is_dir() else path.parent
    for stale in home.glob(f".{glob.escape(path.name)}.partial-*"):
        shutil.rmtree(stale, ignore_errors=True)
    folder = home / f".{path.name}.partial-{uuid4().hex[:8]}"
    folder.mkdir(parents=True)
    try:
        yield folder
    except Exception:
        check_free_space(home)
        raise
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def staged_folder(path: Path) -> Iterator[Path]:
    """Yield a hidden folder to fill, which replaces `path` if the block succeeds."""
    path = path.resolve()
    with scratch_folder(path.with_name(f"{path.name}.new")) as scratch:
        (scratch / "new").mkdir()
        yield scratch / "new"
        if path.exists():
            path.rename(scratch / "old")
        (scratch / "new").rename(path)


def digest_of(settings: Any) -> str:
    return hashlib.sha256(json.dumps(settings, default=str).encode()).hexdigest()


def fingerprint(files: Iterable[Path], settings: Any) -> str:
    """A digest of some settings, and of the name, size and time of each file."""
    found = (path for path in files if path.is_file())
    return digest_of([[(p.name, p.stat().st_size, p.stat().st_mtime_ns) for p in found], settings])


def write_json(path: Path, content: Any) -> None:
    with staged_file(path) as stage:
        text = json.dumps(content, indent=1, ensure_ascii=False, allow_nan=False)
        stage.write_text(text + "\n", encoding="utf-8")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(path, f"is not valid JSON ({error}).", "Restore or remake it.") from error
