"""A network's parameters and FLOPs."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

from mmseg_mining.models.layers import CrossScan

# For each state and step: dt A, its exponential, and three multiply-adds less one add.
SCAN_FLOPS = 7


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


@torch.no_grad()
def count_flops(model: nn.Module, inputs: Tensor) -> int:
    """Of convolutions, matrix products and selective scans. A multiply-add is two."""
    scans = []

    def count_scan(scan: Any, _: Any, output: Tensor) -> None:
        scans.append(SCAN_FLOPS * output.numel() * scan.states)

    hooks = [
        m.register_forward_hook(count_scan) for m in model.modules() if isinstance(m, CrossScan)
    ]
    in_place = {torch.ops.aten.baddbmm_: lambda _, a, b, **__: 2 * math.prod(a) * b[-1]}
    with FlopCounterMode(display=False, custom_mapping=in_place) as counter:
        model(inputs)
    for hook in hooks:
        hook.remove()
    return counter.get_total_flops() + sum(scans)
