"""SWDF-Net's cross-domain feature alignment and fusion (section 3.3)."""

import torch
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_mining.models.layers.wmfe import bottleneck_mlp


@MODELS.register_module()
class DFAF(nn.Module):
    """Calibrate X_s and X_f, each by the other's statistics, and add them. All are (B, C, H, W).

    It starts as plain addition: the MLPs' last layers are zero. `alpha` must then start above
    zero, or neither would get a gradient. From 0.1, it would stay nearly inert in a short run.
    """

    def __init__(self, channels: int, alpha: float = 1.0) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.tensor([alpha]))
        self.mlp_s = bottleneck_mlp(channels, 2 * channels, channels)
        self.mlp_f = bottleneck_mlp(channels, 2 * channels, channels)
        for parameter in (*self.mlp_s[-1].parameters(), *self.mlp_f[-1].parameters()):
            nn.init.zeros_(parameter)

    def forward(self, x_s: Tensor, x_f: Tensor) -> Tensor:
        z_s, z_f = (x.mean((2, 3)) + x.amax((2, 3)) for x in (x_s, x_f))  # eq. 9
        film_s, film_f = self.mlp_s(z_f), self.mlp_f(z_s)  # eq. 10
        return self._calibrate(x_s, film_s) + self._calibrate(x_f, film_f)  # eq. 12

    def _calibrate(self, x: Tensor, film: Tensor) -> Tensor:
        gamma, beta = film[..., None, None].chunk(2, dim=1)
        return (1 + self.alpha * gamma) * x + self.alpha * beta  # eq. 11
