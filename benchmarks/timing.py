"""Timing several things side by side."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import mean, median
from typing import NamedTuple

OURS = Path(__file__).resolve().parents[1]


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def run_command(tree: Path, *arguments: object) -> Cost:
    """Run `mmseg-mining` from a checkout, in a process of its own."""
    return run_process(tree, sys.executable, "-m", "mmseg_mining", *arguments)


def run_process(tree: Path, *arguments: object) -> Cost:
    start, command = time.perf_counter(), list(map(str, arguments))
    with subprocess.Popen(command, cwd=tree, stdout=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024)


def compare_commands(cases: Mapping[str, Callable[[], Cost]], rounds: int) -> None:
    """Print each case's median cost, and its ratio to the first's. They take turns."""
    turns = [[case() for case in cases.values()] for _ in range(rounds)]
    costs = [Cost(*map(median, zip(*own, strict=True))) for own in zip(*turns, strict=True)]
    for name, cost in zip(cases, costs, strict=True):
        print(
            f"{name}: {cost.seconds:.1f} s, {costs[0].seconds / cost.seconds:.2f}x as fast; "
            f"{cost.megabytes:.0f} MB at the peak",
            flush=True,
        )


def take_turns(cases: Mapping[str, Callable[[], object]], seconds: float) -> dict[str, float]:
    """Each case's median time. They alternate, so that they share any drift of the machine.

    The first round is a warm-up, unless it takes all of the `seconds`.
    """
    import torch  # here, since a child's peak memory starts from its parent's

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


def print_means(title: str, runs: Sequence[Mapping[str, float]], names: Sequence[str]) -> None:
    """Each score's mean over the runs, and the first score of each run."""
    means = (f"{name} {mean(run[name] for run in runs):.1f}" for name in names)
    print(title, *means, f"({', '.join(f'{run[names[0]]:.1f}' for run in runs)})", flush=True)
