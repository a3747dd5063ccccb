"""Progress bars, background threads, and this process's place among torchrun's."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
RANK_VARIABLES = {"pytorch": "RANK", "slurm": "SLURM_PROCID", "mpi": "OMPI_COMM_WORLD_RANK"}


@contextmanager
def progress_bar(description: str, total: int) -> Iterator[Callable[[int], None]]:
    """Yield a function that moves the bar on by so much."""
    from rich.console import Console  # here, so that --help need not wait for it
    from rich.markup import escape
    from rich.progress import Progress

    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not console.is_terminal) as progress:
        task = progress.add_task(escape(description), total=total)
        yield lambda amount: progress.advance(task, amount)


def track(items: Sequence[Item], description: str) -> Iterator[Item]:
    with progress_bar(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)


def prefetched(items: Iterator[Item]) -> Iterator[Item]:
    """Produce each item in another thread while the one before it is in use. None is no item."""
    with ThreadPoolExecutor(1) as worker:
        upcoming = worker.submit(next, items, None)
        while (item := upcoming.result()) is not None:
            upcoming = worker.submit(next, items, None)
            yield item


def consume_behind(items: Iterable[Item], consume: Callable[[Item], None]) -> None:
    """Consume each item in another thread while the next one is being produced."""
    with ThreadPoolExecutor(1) as worker:
        previous = None
        for item in items:
            if previous:
                previous.result()
            previous = worker.submit(consume, item)
        if previous:
            previous.result()


def process_rank(launcher: str = "pytorch") -> int:
    """From the launcher's variables, since a process group may not have started yet."""
    return int(os.environ.get(RANK_VARIABLES.get(launcher, ""), 0))


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))
