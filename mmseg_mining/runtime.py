"""Progress bars, a background thread, the allocator, and this process's place among torchrun's."""

import ctypes
import os
import platform
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

Item = TypeVar("Item")
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_MMAP_MAX, M_ARENA_MAX = -1, -3, -4, -8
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
    """Produce each item in another thread while the one before it is in use. None is no item.

    The first is produced here, where an interrupt reaches it.
    """
    item, worker = next(items, None), ThreadPoolExecutor(1)
    try:
        while item is not None:
            upcoming = worker.submit(next, items, None)
            yield item
            item = upcoming.result()
    finally:
        worker.shutdown(wait=False)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """glibc hands each large array back to the system, and must fault the next one in."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for setting, value in ((M_ARENA_MAX, 1), (M_MMAP_MAX, 0), (M_TRIM_THRESHOLD, 2**31 - 1)):
        libc.mallopt(setting, value)
    try:
        yield
    finally:
        # The most that glibc's own thresholds grow to. Once set, they no longer adjust themselves.
        usual = {M_MMAP_MAX: 65536, M_MMAP_THRESHOLD: 32 * 2**20, M_TRIM_THRESHOLD: 64 * 2**20}
        for setting, value in usual.items():
            libc.mallopt(setting, value)
        libc.malloc_trim(0)


def process_rank(launcher: str = "pytorch") -> int:
    """From the launcher's variables, since a process group may not have started yet."""
    return int(os.environ.get(RANK_VARIABLES.get(launcher, ""), 0))


def process_count() -> int:
    return int(os.environ.get("WORLD_SIZE", 1))
