"""The attention unit in the middle of OMRoadNet's generators. Maps are (B, C, H, W)."""

import torch
import torch.nn.functional as F
from mmseg.models.decode_heads.ema_head import EMAModule
from mmseg.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class EMAU(nn.Module):
    """x + conv(ReLU(EM(conv(x)))): EMANet's unit, whose bases keep 0.9 of their past.

    No gradient passes the expectation-maximisation step, so the convolution before it is frozen.
    In train mode it averages its bases over all processes.
    """

    def __init__(self, channels: int, bases: int = 64, stages: int = 3) -> None:
        super().__init__()
        self.before = nn.Conv2d(channels, channels, 1).requires_grad_(False)
        self.em = EMAModule(channels, bases, stages, momentum=0.1)
        self.after = nn.Conv2d(channels, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        with torch.autocast(x.device.type, enabled=False):  # it sums over every pixel
            rebuilt = self.em(self.before(x.detach().float()).contiguous())
        return x + self.after(F.relu(rebuilt))


@MODELS.register_module()
class SelfAttentionUnit(nn.Module):
    """The paper's eq. 3 as it is written: gamma softmax(Q K^T / sqrt(d)) V + x."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(channels, 3 * channels)
        self.gamma = nn.Parameter(torch.tensor([0.9]))

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x.flatten(2).mT)[:, None].chunk(3, dim=-1)
        return x + self.gamma * F.scaled_dot_product_attention(q, k, v).mT.reshape(x.shape)
