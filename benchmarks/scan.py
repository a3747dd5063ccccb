"""The selective scan against the fastest of its rivals, on SWDF-Net's and MPLNet's shapes.

On the CPU the rivals are a PyTorch loop and mambapy's pscan. On a GPU they are mamba-ssm's kernel
or, without it, the portable path. Ours follows its four routes through the map. The rivals are
handed sequences that are already in order and in the layout that suits them, but for "mamba-ssm
on routes", which is our `mamba` back end.

    python benchmarks/scan.py [--batch 1 4] [--device cuda] [--memory]
"""

import argparse
import weakref
from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from statistics import geometric_mean
from typing import Any

import torch
from timing import take_turns
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from mmseg_mining.models.layers.ss2d import DIRECTIONS, four_routes
from mmseg_mining.ops import scan_routes
from mmseg_mining.ops.scan_backends import backend_for

STATES = 16
# Channels of one direction, and the side of the map, for a tile of 256 pixels.
SHAPES = {
    "SWDF-Net": [(384, 16), (768, 8), (1536, 4)],
    "MPLNet": [(64, 128), (256, 64), (512, 32), (1024, 16), (2048, 8)],
}
Case = tuple[Callable[..., Tensor], Sequence[Tensor]]


def loop(u: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    """One step at a time, which stays in the cache, as mamba-ssm's reference loop does not."""
    h, outputs = torch.zeros_like(A), []
    for dt_t, drive_t, B_t, C_t in zip(*(x.unbind(1) for x in (dt, dt * u, B, C)), strict=True):
        h = torch.addcmul(drive_t[..., None] * B_t[..., None, :], (dt_t[..., None] * A).exp(), h)
        outputs.append((h @ C_t[..., None])[..., 0])
    return torch.stack(outputs, 1)


def parallel_scan(u: Tensor, dt: Tensor, A: Tensor, B: Tensor, C: Tensor) -> Tensor:
    from mambapy.pscan import pscan

    kept, added = (dt[..., None] * A).exp(), (dt * u)[..., None] * B[..., None, :]
    h = pscan(kept.flatten(2, 3), added.flatten(2, 3)).view_as(kept)
    return (h @ C[..., None])[..., 0]


def cases_for(batch: int, channels: int, side: int, device: torch.device) -> dict[str, Case]:
    sequence = (batch, side * side, DIRECTIONS)
    with device:
        u, dt = torch.randn(batch, side * side, 1, channels), torch.rand(*sequence, channels) / 10
        A = -torch.arange(1.0, STATES + 1).repeat(DIRECTIONS, channels, 1)
        B, C = torch.randn(*sequence, STATES), torch.randn(*sequence, STATES)
    inputs, ours = [u, dt, A, B, C], partial(scan_routes, routes=four_routes(side, side, device))
    rivals: dict[str, Case] = {"loop": (loop, inputs), "pscan": (parallel_scan, inputs)}
    if device.type != "cpu":
        rivals = {"portable": (partial(ours, backend="portable"), inputs)}
    if device.type == "cuda" and find_spec("mamba_ssm"):
        from mamba_ssm.ops.selective_scan_interface import selective_scan_fn

        u, dt, B, C = (x.permute(0, 2, 3, 1).contiguous() for x in (u.expand_as(dt), dt, B, C))
        own = [u.flatten(1, 2), dt.flatten(1, 2), A.flatten(0, 1), B, C]
        rivals = {"mamba-ssm": (selective_scan_fn, own)}
        rivals["mamba-ssm on routes"] = partial(ours, backend="mamba"), inputs
    return {"ours": (ours, inputs), **rivals}


def run(case: Case, with_backward: bool) -> None:
    function, inputs = case
    inputs = [x.detach().requires_grad_(with_backward) for x in inputs]
    y = function(*inputs)
    if with_backward:
        y.backward(y.detach())


class PeakMemory(TorchDispatchMode):
    """The most bytes that the tensors made inside the block held at once."""

    def __init__(self) -> None:
        super().__init__()
        self.peak = self._held = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        given = {x.untyped_storage().data_ptr() for x in tree_leaves(args) if torch.is_tensor(x)}
        for storage in (x.untyped_storage() for x in tree_leaves(result) if torch.is_tensor(x)):
            if storage.data_ptr() not in given:
                self._add(storage.nbytes())
                weakref.finalize(storage, self._add, -storage.nbytes())
        return result

    def _add(self, count: int) -> None:
        self._held += count
        self.peak = max(self.peak, self._held)


def peak_megabytes(case: Callable[[], None]) -> float:
    with PeakMemory() as memory:
        case()
    return memory.peak / 2**20


def compare(batch: int, with_backward: bool, device: torch.device, memory: bool) -> None:
    passes = "forward and backward" if with_backward else "forward"
    print(f"Batch {batch}, {passes}, in {'MB' if memory else 'ms'}")
    ratios: dict[str, list[float]] = {method: [] for method in SHAPES}
    for method, shapes in SHAPES.items():
        for shape in shapes:
            cases = {
                name: partial(run, case, with_backward)
                for name, case in cases_for(batch, *shape, device).items()
            }
            cases["ours"]()  # compiles it
            if memory:
                costs = {name: peak_megabytes(case) for name, case in cases.items()}
            else:
                times = take_turns(cases, seconds=1 if device.type == "cpu" else 0.3)
                costs = {name: 1000 * seconds for name, seconds in times.items()}
            ours, *rivals = costs.values()
            ratios[method].append(min(rivals) / ours)
            each = ", ".join(f"{name} {cost:.2f}" for name, cost in costs.items())
            print(f"  {method} {shape}: {each}: {ratios[method][-1]:.1f}x", flush=True)
    ratios["all"] = [ratio for own in ratios.values() for ratio in own]
    print("  geometric mean:", *(f"{k} {geometric_mean(own):.1f}x" for k, own in ratios.items()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, nargs="+", default=[1, 4])
    parser.add_argument("--device", type=torch.device, default="cpu")
    parser.add_argument("--memory", action="store_true", help="peak memory, in place of time")
    args = parser.parse_args()
    print(f"Back end: {backend_for(args.device)}")
    if args.device.type == "cuda" and not find_spec("mamba_ssm"):
        print('To measure against mamba-ssm, first run: pip install ".[mamba]"')
    for batch in args.batch:
        for with_backward in (False, True):
            compare(batch, with_backward, args.device, args.memory)


if __name__ == "__main__":
    main()
