"""Timing several things side by side."""

import time
from collections.abc import Callable, Mapping
from statistics import median

import torch


def take_turns(cases: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    """Each case's median time. They alternate, so that they share any drift of the machine.

    The first round is a warm-up, unless it takes all of the `seconds`.
    """
    times: dict[str, list[float]] = {name: [] for name in cases}
    deadline = time.perf_counter() + seconds
    while time.perf_counter() < deadline:
        for name, case in cases.items():
            start = time.perf_counter()
            case()
            if torch.cuda.is_available():
                torch.cuda.synchronize()
            times[name].append(time.perf_counter() - start)
    return {name: median(own[1:] or own) for name, own in times.items()}
