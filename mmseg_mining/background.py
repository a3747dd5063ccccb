"""Overlapping reading and writing with computation."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")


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
