"""SWDF-Net's wavelet Mamba-based dual-frequency enhancement (section 3.2)."""

import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from mmseg_mining.models.layers.ss2d import SS2D
from mmseg_mining.ops import Conv3x3, adaptive_mean, dwt, idwt


def bottleneck_mlp(in_features: int, out_features: int, channels: int) -> nn.Sequential:
    hidden = max(channels // 8, 4)
    return nn.Sequential(nn.Linear(in_features, hidden), nn.GELU(), nn.Linear(hidden, out_features))


class ConvFFN(nn.Module):
    """1x1, depthwise 3x3, GELU, 1x1. Gated (GConvFFN), one half of the width gates the other."""

    def __init__(self, channels: int, hidden: int, gated: bool = False) -> None:
        super().__init__()
        self.gated = gated
        width = 2 * hidden if gated else hidden
        self.widen = nn.Conv2d(channels, width, 1)
        self.depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.narrow = nn.Conv2d(hidden, channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        x = self.depthwise(self.widen(x))
        if self.gated:
            gate, x = x.chunk(2, dim=1)
            return self.narrow(F.gelu(gate) * x)
        return self.narrow(F.gelu(x))


class HFSFM(nn.Module):
    """High-frequency sub-band selective fusion: (B, 3, C, h, w) to (B, C, h, w)."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mlp = bottleneck_mlp(channels, 3 * channels, channels)

    def forward(self, bands: Tensor) -> Tensor:
        weights = self.mlp(bands.sum(1).mean((2, 3))).unflatten(1, (3, -1)).softmax(1)
        return (bands * weights[..., None, None]).sum(1)


@MODELS.register_module()
class WMFE(nn.Module):
    """Model the low band with Mamba, let it gate the high bands, and recombine them.

    Maps X_s to X_f, both (B, C, H, W).

    Args:
        channels: C.
        wavelet: Any of PyWavelets' discrete wavelets.
        states: State size of the scan.
        expand: Inner width of SS2D and of the two feed-forward blocks, as a multiple of C.
    """

    def __init__(
        self, channels: int, wavelet: str = "haar", states: int = 16, expand: float = 2
    ) -> None:
        super().__init__()
        self.wavelet = wavelet
        hidden = int(expand * channels)
        self.phi = nn.Sequential(Conv3x3(channels, channels), nn.GELU())

        self.merge_low = Conv3x3(2 * channels, channels)
        self.token_norm = nn.LayerNorm(channels)
        self.ss2d = SS2D(channels, states, expand)
        self.conv_ffn = ConvFFN(channels, hidden)

        self.hfsfm = HFSFM(channels)
        self.high_norm = LayerNorm2d(channels, eps=1e-5)
        self.low_norm = LayerNorm2d(channels, eps=1e-5)
        self.se = bottleneck_mlp(2 * channels, channels, channels)
        self.gconv_ffn = ConvFFN(channels, hidden, gated=True)
        self.psi_h = Conv3x3(channels, 3 * channels)

    def forward(self, x_s: Tensor) -> Tensor:
        f = self.phi(x_s)  # eq. 1
        ll, high_bands = dwt(f, self.wavelet)  # eq. 2
        low = self._enhance_low(ll, f)
        high = self._enhance_high(high_bands, low)
        return idwt(low, self.psi_h(high).unflatten(1, (3, -1)), f.shape[2:], self.wavelet)  # eq. 8

    def _enhance_low(self, ll: Tensor, f: Tensor) -> Tensor:
        pooled = adaptive_mean(f, ll.shape[2], ll.shape[3])
        l_0 = self.merge_low(torch.cat([ll, pooled], 1))  # eq. 3
        z = self.token_norm(l_0.permute(0, 2, 3, 1))  # eq. 4
        low = (z + self.ss2d(z)).permute(0, 3, 1, 2)
        return low + self.conv_ffn(low)  # eq. 5

    def _enhance_high(self, bands: Tensor, low: Tensor) -> Tensor:
        h_f = self.hfsfm(bands)  # eq. 6
        summary = torch.cat([self.high_norm(h_f).mean((2, 3)), self.low_norm(low).mean((2, 3))], 1)
        gate = self.se(summary).sigmoid()[..., None, None]
        return h_f + self.gconv_ffn(h_f * gate)  # eq. 7
