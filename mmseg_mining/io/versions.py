"""The check that every stored format makes first."""

from pathlib import Path

from mmseg_mining.errors import InputError


def require_version(path: Path, found: object, newest: int, kind: str) -> None:
    if not isinstance(found, int):
        raise InputError(
            path, f"is not {kind} of mmseg_mining: it has no format_version.", "Check the path."
        )
    if found > newest:
        raise InputError(
            path,
            f"is {kind} of format version {found}; this release reads up to version {newest}.",
            "Upgrade mmseg_mining.",
        )
