"""Parameters, FLOPs and CPU latency of the inference networks of some configs.

The networks take turns, so that they share any drift of the machine. Ratios are to the first.
A multiply-add is two FLOPs. Convolutions, matrix products and the scan are counted.

    python benchmarks/model_cost.py CONFIG... [--size 256] [--batch 1]
"""

import argparse
import time
from statistics import median
from typing import Any

import torch
from mmengine import ConfigDict, init_default_scope
from mmengine.model import revert_sync_batchnorm
from mmseg.registry import MODELS
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from mmseg_mining.apis import load_config
from mmseg_mining.engine.networks import inference_config
from mmseg_mining.models.layers import CrossScan

# For each state and step: dt A, its exponential, and three multiply-adds less one add.
SCAN_FLOPS = 7
ROUNDS = 30


def count_flops(model: nn.Module, inputs: Tensor) -> int:
    scans = []

    def count_scan(scan: Any, _: Any, output: Tensor) -> None:
        scans.append(SCAN_FLOPS * output.numel() * len(scan.A_log) // len(scan.D))

    hooks = [
        m.register_forward_hook(count_scan) for m in model.modules() if isinstance(m, CrossScan)
    ]
    with FlopCounterMode(display=False) as counter:
        model(inputs)
    for hook in hooks:
        hook.remove()
    return counter.get_total_flops() + sum(scans)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("configs", nargs="+")
    parser.add_argument("--size", type=int, default=256)
    parser.add_argument("--batch", type=int, default=1)
    args = parser.parse_args()
    init_default_scope("mmseg")
    cases = {}
    for name in args.configs:
        model = MODELS.build(ConfigDict(inference_config(load_config(name).model)))
        inputs = torch.randn(
            args.batch, 3 + getattr(model.backbone, "aux_channels", 0), args.size, args.size
        )
        model = revert_sync_batchnorm(model).eval().to(memory_format=torch.channels_last)
        cases[name] = model, inputs.contiguous(memory_format=torch.channels_last)

    seconds: dict[str, list[float]] = {name: [] for name in cases}
    for _ in range(ROUNDS):
        for name, (model, inputs) in cases.items():
            start = time.perf_counter()
            model(inputs)
            seconds[name].append(time.perf_counter() - start)
    for name, (model, inputs) in cases.items():
        latency = median(seconds[name])
        print(
            f"{name}: {sum(p.numel() for p in model.parameters()) / 1e6:.1f} M parameters, "
            f"{count_flops(model, inputs[:1]) / 1e9:.1f} GFLOP a tile, "
            f"{1000 * latency:.0f} ms a batch, {latency / median(seconds[args.configs[0]]):.2f}x"
        )


if __name__ == "__main__":
    main()
