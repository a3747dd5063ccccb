"""VMamba's two-dimensional selective scan."""

import math

import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_mining.ops import scan_routes

DIRECTIONS = 4


def four_routes(height: int, width: int, device: torch.device) -> Tensor:
    """Pixel numbers by rows, by columns, and both reversed: (4, H * W)."""
    pixels = torch.arange(height * width, device=device)
    forwards = torch.stack([pixels, pixels.view(height, width).T.flatten()])
    return torch.cat([forwards, forwards.flip(1)])


class CrossScan(nn.Module):
    """Four selective scans over a map, each with its own parameters.

    The parameters are bare tensors, so that an `init_cfg` rule for linear layers cannot overwrite
    Mamba's initial values. `A_log`, `D` and `dt_bias` are flat, so that optimiser constructors
    exempt them from weight decay as they do biases.
    """

    def __init__(self, channels: int, states: int, dt_rank: int) -> None:
        super().__init__()
        self.states, self.split = states, (dt_rank, states, states)
        self.x_proj = _uniform(DIRECTIONS * sum(self.split), channels)
        self.dt_proj = _uniform(DIRECTIONS, channels, dt_rank)
        dt = torch.empty(DIRECTIONS * channels).uniform_(math.log(1e-3), math.log(0.1)).exp()
        self.dt_bias = nn.Parameter(dt.expm1().log())  # the inverse of softplus
        self.A_log = nn.Parameter(torch.arange(1.0, states + 1).log().repeat(DIRECTIONS * channels))
        self.D = nn.Parameter(torch.ones(DIRECTIONS * channels))

    def forward(self, x: Tensor) -> Tensor:
        """(B, H, W, C) to each direction's output, (B, H, W, 4, C), in float32."""
        _, height, width, channels = x.shape
        with torch.autocast(x.device.type, enabled=False):
            u = x.flatten(1, 2).to(self.D.dtype)
            dt, B, C = F.linear(u, self.x_proj).unflatten(2, (DIRECTIONS, -1)).split(self.split, 3)
            # One product for all four directions, whose result is laid out as the scan reads it.
            dt = F.linear(dt.flatten(2), self._dt_weight(), self.dt_bias).unflatten(
                2, (-1, channels)
            )
            A = -self.A_log.exp().view(DIRECTIONS, channels, -1)
            u = u[:, :, None]
            y = scan_routes(u, dt, A, B, C, four_routes(height, width, x.device), dt_softplus=True)
            y = torch.addcmul(y, u, self.D.view(DIRECTIONS, channels))
        return y.unflatten(1, (height, width))

    def _dt_weight(self) -> Tensor:
        """The directions' matrices along the diagonal of one."""
        own = torch.eye(DIRECTIONS, device=self.dt_proj.device)[:, None, :, None]
        return (own * self.dt_proj[:, :, None]).flatten(2).flatten(0, 1)


@MODELS.register_module()
class SS2D(nn.Module):
    """The gated block around the four scans. Maps are channels last: (B, H, W, C).

    Args:
        channels: Width of the input and the output.
        states: Size N of each channel's state.
        expand: Inner width, as a multiple of `channels`.
    """

    def __init__(self, channels: int, states: int = 16, expand: float = 2) -> None:
        super().__init__()
        inner = int(expand * channels)
        self.in_proj = nn.Linear(channels, 2 * inner, bias=False)
        self.conv = nn.Conv2d(inner, inner, 3, padding=1, groups=inner)
        self.scan = CrossScan(inner, states, dt_rank=math.ceil(channels / 16))
        self.norm = nn.LayerNorm(inner)
        self.out_proj = nn.Linear(inner, channels, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        x, gate = self.in_proj(x).chunk(2, dim=-1)
        x = F.silu(self.conv(x.permute(0, 3, 1, 2))).permute(0, 2, 3, 1)
        # The scan's float32 output is normalised before anything casts it to half precision.
        return self.out_proj(self.norm(self.scan(x).sum(3)) * F.silu(gate))


def _uniform(*shape: int) -> nn.Parameter:
    bound = shape[-1] ** -0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))
