"""Progress bars, shown on a terminal only."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

Item = TypeVar("Item")


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that moves the bar on by so much."""
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(escape(description), total=total)
        yield lambda amount: progress.advance(task, amount)


def track(items: Sequence[Item], description: str) -> Iterator[Item]:
    with progress_bar(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)
