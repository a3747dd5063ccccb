"""Choosing the device, and what a network needs to run on it."""

import os

import torch
from torch import Tensor, nn

from mmseg_mining.errors import InputError
from mmseg_mining.models.onednn import use_onednn
from mmseg_mining.ops import adaptive_mean

DEVICE_VARIABLE = "MMSEG_MINING_DEVICE"


def choose_device(name: str | None = None) -> torch.device:
    """The named device. By default this process's CUDA GPU, if there is one, and else the CPU.

    Apple's GPU is used only on request, since nothing has been run on one.
    """
    name = name or os.environ.get(DEVICE_VARIABLE) or ("cuda" if torch.cuda.is_available() else "")
    try:
        device = torch.device(name or "cpu")
        if device.type == "cuda" and device.index is None:
            rank = int(os.environ.get("LOCAL_RANK", 0))
            device = torch.device("cuda", rank % max(torch.cuda.device_count(), 1))
        torch.zeros(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        cause = str(error).splitlines()[0].split(". ")[0]
        raise InputError(
            f"--device {name}",
            f"cannot be used ({cause}).",
            "Give --device cpu, or run 'mmseg-mining doctor'.",
        ) from error
    return device


def is_fast_at_half(device: torch.device) -> bool:
    """Tensor cores came with Volta. A CPU without instructions for bfloat16 is slower at it."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (7, 0)
    checks = ("_is_avx512_bf16_supported", "_is_amx_tile_supported")
    return device.type == "cpu" and any(getattr(torch.cpu, name, bool)() for name in checks)


def move_to(model: nn.Module, device: torch.device) -> nn.Module:
    if device.type == "mps":
        replace_adaptive_pooling(model)
    elif device.type == "cpu":
        use_onednn(model)
    return model.to(device)


def replace_adaptive_pooling(model: nn.Module) -> None:
    """Apple's takes only sizes that divide evenly, and a pyramid pooling module's do not."""
    for parent in list(model.modules()):
        for name, child in parent.named_children():
            if isinstance(child, nn.AdaptiveAvgPool2d):
                setattr(parent, name, _AdaptiveMean(child.output_size))


class _AdaptiveMean(nn.AdaptiveAvgPool2d):
    def forward(self, x: Tensor) -> Tensor:
        sizes = self.output_size
        height, width = sizes if isinstance(sizes, tuple | list) else (sizes, sizes)
        return adaptive_mean(x, height or x.shape[2], width or x.shape[3])
