"""Sending to oneDNN the layers that PyTorch would run more slowly on an x86 CPU.

Its GELU takes a third of the time, but gets only tensors in the usual memory format. Its 1x1
convolution gets none from a single thread, and MKL's matrix product is slower on AMD's cores.
"""

import torch
import torch.nn.functional as F
from timm.layers.activations import GELU
from torch import Tensor, nn

from mmseg_mining.ops.winograd import is_plain_float32


def use_onednn(model: nn.Module) -> None:
    """The layers keep their weights and names."""
    if not (torch.backends.mkldnn.is_available() and torch.backends.mkl.is_available()):
        return
    for module in model.modules():
        kind = type(module)
        if kind is GELU or (kind is nn.GELU and module.approximate == "none"):
            module.__class__ = _Gelu
        elif kind is nn.Linear:
            module.__class__ = _Linear
        elif kind is nn.Conv2d and _is_pointwise(module):  # type: ignore[arg-type]
            module.__class__ = _Pointwise


def _is_pointwise(conv: nn.Conv2d) -> bool:
    return (conv.kernel_size, conv.stride, conv.padding, conv.groups) == ((1, 1), (1, 1), (0, 0), 1)


class _Gelu(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        if x.ndim != 4 or x.is_contiguous():
            return F.gelu(x)
        return F.gelu(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class _Pointwise(nn.Conv2d):
    def forward(self, x: Tensor) -> Tensor:
        return _mix(x, self.weight, self.bias) if _is_worth_it(x) else super().forward(x)


class _Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        if not (_is_worth_it(x) and x.is_contiguous()):
            return super().forward(x)
        return _mix(x.permute(0, 3, 1, 2), self.weight[..., None, None], self.bias).permute(
            0, 2, 3, 1
        )


def _is_worth_it(x: Tensor) -> bool:
    """In half precision, PyTorch chooses oneDNN itself; and for a backward pass it chooses anew."""
    return x.ndim == 4 and x.numel() > 2**16 and is_plain_float32(x) and not x.requires_grad


def _mix(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    return torch.mkldnn_convolution(x, weight, bias, (0, 0), (1, 1), (1, 1), 1)
