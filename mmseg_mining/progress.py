"""Progress bars, shown on a terminal only."""

from collections.abc import Iterable
from typing import TypeVar

import rich.console
import rich.progress

Item = TypeVar("Item")


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    console = rich.console.Console(stderr=True)
    return rich.progress.track(
        items, description, total, console=console, transient=True, disable=not console.is_terminal
    )
