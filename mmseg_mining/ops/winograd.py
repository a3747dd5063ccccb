"""A wide 3x3 convolution with a quarter of the multiplications: Winograd's F(4x4, 3x3).

Each square of 6 x 6 pixels is transformed, its channels are mixed by 36 matrix products, and the
result is transformed back to 4 x 4 (Lavin and Gray 2016). oneDNN has no such kernel for most CPUs.
"""

from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmseg_mining.ops.exporting import is_exporting

SQUARE, PATCH = 4, 6
# Where the polynomials are evaluated, beside infinity. Halves keep the rounding error small.
POINTS = (0, 1, -1, 0.5, -2)
# With less than this, transforming costs more than it saves.
LEAST_CHANNELS, LEAST_PIXELS = 128, 1024


def conv3x3(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`conv2d(x, weight, bias, padding=1)`, by whichever way is quicker."""
    is_wide = min(weight.shape[:2]) >= LEAST_CHANNELS
    if is_wide and is_plain_float32(x) and not is_exporting() and x[:, 0].numel() >= LEAST_PIXELS:
        return winograd_conv(x, weight, bias)
    return F.conv2d(x, weight, bias, padding=1)


class Conv3x3(nn.Conv2d):
    """`nn.Conv2d` of a 3x3 kernel that keeps the size, through `conv3x3`."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 3, padding=1)

    def forward(self, x: Tensor) -> Tensor:
        return conv3x3(x, self.weight, self.bias)


def winograd_conv(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    y = _Winograd.apply(x.permute(0, 2, 3, 1), weight)
    return (y if bias is None else y + bias).permute(0, 3, 1, 2)


class _Winograd(torch.autograd.Function):
    """On (B, H, W, C). One image at a time, so that the transformed ones stay small."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        return _convolve(x, _kernels(weight))

    @staticmethod
    def backward(ctx: Any, dy: Tensor) -> tuple[Tensor, Tensor]:
        x, weight = ctx.saved_tensors
        dx = _convolve(dy, _kernels(weight.flip(2, 3).transpose(0, 1)))
        of_input, of_kernel, of_output = _transforms(x.dtype)
        dk = x.new_zeros(PATCH**2, x.shape[3], dy.shape[3])
        for image, gradient in zip(x, dy, strict=True):
            dk.baddbmm_(
                _transformed(image, of_input, 1).mT,
                _transformed(gradient, of_output.T.contiguous(), 0),
            )
        dw = torch.kron(of_kernel, of_kernel).T @ dk.flatten(1)
        return dx, dw.view(3, 3, *dk.shape[1:]).permute(3, 2, 0, 1)


def _convolve(x: Tensor, kernels: Tensor) -> Tensor:
    batch, height, width, _ = x.shape
    rows, cols, channels = -(-height // SQUARE), -(-width // SQUARE), kernels.shape[2]
    of_input, _, of_output = _transforms(x.dtype)
    y = x.new_empty(batch, rows, SQUARE, cols, SQUARE, channels)
    for image, result in zip(x, y, strict=True):
        mixed = torch.bmm(_transformed(image, of_input, 1), kernels)
        squares = torch.kron(of_output, of_output) @ mixed.flatten(1)
        result.copy_(squares.view(SQUARE, SQUARE, rows, cols, channels).permute(2, 0, 3, 1, 4))
    return y.view(batch, rows * SQUARE, cols * SQUARE, channels)[:, :height, :width]


def _transformed(image: Tensor, matrix: Tensor, margin: int) -> Tensor:
    """(H, W, C) to (36, squares, C): `matrix` along both axes of each square and its margin."""
    height, width, channels = image.shape
    side, (below, right) = matrix.shape[1], (-n % SQUARE for n in (height, width))
    padded = F.pad(image, (0, 0, margin, margin + right, margin, margin + below))
    patches = padded.unfold(0, side, SQUARE).unfold(1, side, SQUARE).permute(3, 4, 0, 1, 2)
    return (torch.kron(matrix, matrix) @ patches.reshape(side**2, -1)).view(PATCH**2, -1, channels)


def _kernels(weight: Tensor) -> Tensor:
    """(out, in, 3, 3) to (36, in, out)."""
    of_kernel = _transforms(weight.dtype)[1]
    taps = weight.permute(2, 3, 1, 0).reshape(9, -1)
    return (torch.kron(of_kernel, of_kernel) @ taps).view(PATCH**2, weight.shape[1], -1)


@cache
def _transforms(dtype: torch.dtype) -> tuple[Tensor, Tensor, Tensor]:
    """B^T (6, 6), G (6, 3) and A^T (4, 6), by Toom and Cook's construction."""

    def evaluation(terms: int) -> np.ndarray:
        return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])

    matrices = np.linalg.inv(evaluation(PATCH)).T, evaluation(3), evaluation(SQUARE).T
    with torch.inference_mode(False):
        return tuple(torch.tensor(np.ascontiguousarray(x), dtype=dtype) for x in matrices)  # type: ignore[return-value]


def is_plain_float32(x: Tensor) -> bool:
    """Whether an operator on it will run in float32 on the CPU."""
    is_recent = torch.__version__ >= "2.4"
    is_cast = torch.is_autocast_enabled("cpu") if is_recent else torch.is_autocast_cpu_enabled()
    return x.device.type == "cpu" and x.dtype == torch.float32 and not is_cast
