"""SWDF-Net's spatial prompt-based multi-scale weighted fusion (section 3.4)."""

from collections.abc import Sequence

import torch
from mmcv.cnn import ConvModule, DepthwiseSeparableConvModule
from mmseg.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class PMFF(nn.Module):
    """Weigh the scales pixel by pixel, under a prompt made from the spatial decoder's output.

    Args:
        channels: Width C of every input.
        scales: How many maps compete.
        norm_cfg: mmcv's description of the normalisation layers.
        temperature: T of the softmax over scales.
        dropout: Dropout inside the gate.
    """

    def __init__(
        self,
        channels: int,
        scales: int,
        norm_cfg: dict | None,
        temperature: float = 1.0,
        dropout: float = 0.1,
    ) -> None:
        super().__init__()
        self.temperature = temperature
        # Both run at stride 4, hence the depthwise prompt and the narrow gate.
        hidden = max(channels // 8, 8)
        self.prompt = DepthwiseSeparableConvModule(
            channels, channels, 3, padding=1, norm_cfg=norm_cfg
        )
        self.spw_gate = nn.Sequential(
            ConvModule(channels, hidden, 3, padding=1, norm_cfg=norm_cfg),
            nn.Dropout2d(dropout),
            nn.Conv2d(hidden, scales, 1),
        )

    def scale_weights(self, r: Tensor) -> Tensor:
        """The prompt R, (B, C, H, W), to weights that sum to one, (B, scales, H, W)."""
        return (self.spw_gate(r) / self.temperature).softmax(1)  # eqs. 14, 15

    def forward(self, f_uper: Tensor, aligned: Sequence[Tensor]) -> Tensor:
        """UPer's output and the aligned scales, all (B, C, H, W), to (B, 2C, H, W)."""
        return torch.cat(self.halves(f_uper, aligned), 1)  # eq. 17

    def halves(self, f_uper: Tensor, aligned: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        r = self.prompt(f_uper)
        alphas = self.scale_weights(r).split(1, dim=1)
        f_fuse = alphas[0] * aligned[0]
        for alpha, f in zip(alphas[1:], aligned[1:], strict=True):
            f_fuse.addcmul_(alpha, f)  # eq. 16
        return f_fuse, f_uper + r
