"""SWDF-Net's frequency branch."""

from collections.abc import Sequence

from mmengine.model import BaseModule
from mmseg.registry import MODELS
from timm.layers import LayerNorm2d
from torch import Tensor, nn

from mmseg_mining.models.layers import DFAF, WMFE


@MODELS.register_module()
class SWDFNeck(BaseModule):
    """WMFE, then DFAF, on the deepest levels of a backbone.

    Args:
        in_channels: Widths of the levels to enhance, which are the backbone's last ones.
        append: False puts the enhanced levels in place of the backbone's, which suits any mmseg
            head. True puts them after all of the backbone's, which `SWDFHead` needs.
        bottleneck: Run both modules at this width. Each level is projected to it and normalised,
            and then projected back. WMFE's cost grows with the square of its width.
        use_wmfe: False passes X_s on as X_f.
        use_dfaf: False adds X_s and X_f as they are.
        wmfe_cfg: Further arguments of `WMFE`.
        init_cfg: As for any mmengine module.
    """

    keeps_widths = True

    def __init__(
        self,
        in_channels: Sequence[int],
        append: bool = False,
        use_wmfe: bool = True,
        use_dfaf: bool = True,
        wmfe_cfg: dict | None = None,
        init_cfg: dict | None = None,
        *,
        bottleneck: int | None = None,
    ) -> None:
        super().__init__(init_cfg)
        self.in_channels = list(in_channels)
        self.append = append
        inner = [bottleneck or width for width in in_channels]
        self.narrow = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, bottleneck, 1), LayerNorm2d(bottleneck))
            if bottleneck
            else nn.Identity()
            for width in in_channels
        )
        self.wmfe = nn.ModuleList(
            WMFE(width, **(wmfe_cfg or {})) if use_wmfe else nn.Identity() for width in inner
        )
        self.dfaf = nn.ModuleList(DFAF(width) if use_dfaf else _Sum() for width in inner)
        self.widen = nn.ModuleList(
            nn.Conv2d(bottleneck, width, 1) if bottleneck else nn.Identity()
            for width in in_channels
        )

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        count = len(self.in_channels)
        levels = inputs[-count:]
        widths = [level.shape[1] for level in levels]
        if widths != self.in_channels:
            raise ValueError(f"SWDFNeck has in_channels={self.in_channels}, but was given {widths}")
        fused = []
        for index, level in enumerate(levels):
            x_s = self.narrow[index](level)
            fused.append(self.widen[index](self.dfaf[index](x_s, self.wmfe[index](x_s))))
        return (*(inputs if self.append else inputs[:-count]), *fused)


class _Sum(nn.Module):
    def forward(self, x_s: Tensor, x_f: Tensor) -> Tensor:
        return x_s + x_f
