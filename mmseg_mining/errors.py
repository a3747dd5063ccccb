"""The error that users see."""

from collections.abc import Sequence


class InputError(Exception):
    """Something the user can put right. The command line prints it without a traceback.

    Args:
        subject: The file, folder or option at fault.
        cause: What is wrong with it.
        remedy: What to do about it.
    """

    def __init__(self, subject: object, cause: str = "", remedy: str = "") -> None:
        # The defaults let torch rebuild the error from its text alone, out of a loader process.
        super().__init__(f"{subject}: {cause}\n{remedy}" if cause else subject)


def bullet_list(items: Sequence[object], limit: int = 20) -> str:
    """Lay out several problems, one to a line, for the cause of an error."""
    lines = [f"\n  - {item}" for item in items[:limit]]
    if len(items) > limit:
        lines.append(f"\n  ... and {len(items) - limit} more")
    return "".join(lines)
