"""How MPLNet's teacher prompts its student. None of this is in the student's model file."""

from mmseg.registry import MODELS
from timm.layers import LayerNorm2d
from torch import Tensor, nn


@MODELS.register_module()
class GatedCue(nn.Module):
    """sigmoid(W_g r) * LN(project(stopgrad F)): a teacher's feature F, fitted to the student's r.

    The norm's weight starts at `scale`, so that the cue does not drown pretrained features.
    """

    def __init__(self, teacher_channels: int, channels: int, scale: float = 0.1) -> None:
        super().__init__()
        self.project = nn.Conv2d(teacher_channels, channels, 1)
        self.norm = LayerNorm2d(channels, eps=1e-5)
        self.w_g = nn.Conv2d(channels, channels, 1)
        nn.init.constant_(self.norm.weight, scale)

    def forward(self, r: Tensor, f: Tensor) -> Tensor:
        return self.w_g(r).sigmoid() * self.norm(self.project(f.detach()))


@MODELS.register_module()
class LogitPrompt(nn.Module):
    """P = P_s * (1 + sigmoid(W_o P_t / tau)), on (B, classes, H, W). W_o starts as the identity."""

    def __init__(self, classes: int, tau: float) -> None:
        super().__init__()
        self.tau = tau
        self.w_o = nn.Conv2d(classes, classes, 1, bias=False)
        nn.init.dirac_(self.w_o.weight)

    def forward(self, p_s: Tensor, p_t: Tensor) -> Tensor:
        return p_s * (1 + (self.w_o(p_t.detach()) / self.tau).sigmoid())
