"""SWDF-Net's frequency branch."""

from collections.abc import Sequence

from mmengine.model import BaseModule
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_mining.models.layers import DFAF, WMFE


@MODELS.register_module()
class SWDFNeck(BaseModule):
    """WMFE, then DFAF, on the deepest levels of a backbone.

    Args:
        in_channels: Widths of the levels to enhance, which are the backbone's last ones.
        append: False puts the enhanced levels in place of the backbone's, which suits any mmseg
            head. True puts them after all of the backbone's, which `SWDFHead` needs.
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
    ) -> None:
        super().__init__(init_cfg)
        self.in_channels = list(in_channels)
        self.append = append
        self.wmfe = nn.ModuleList(
            WMFE(width, **(wmfe_cfg or {})) if use_wmfe else nn.Identity() for width in in_channels
        )
        self.dfaf = nn.ModuleList(DFAF(width) if use_dfaf else _Sum() for width in in_channels)

    def forward(self, inputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
        count = len(self.in_channels)
        levels = inputs[-count:]
        widths = [level.shape[1] for level in levels]
        if widths != self.in_channels:
            raise ValueError(f"SWDFNeck has in_channels={self.in_channels}, but was given {widths}")
        fused = [
            dfaf(x_s, wmfe(x_s))
            for x_s, wmfe, dfaf in zip(levels, self.wmfe, self.dfaf, strict=True)
        ]
        return (*(inputs if self.append else inputs[:-count]), *fused)


class _Sum(nn.Module):
    def forward(self, x_s: Tensor, x_f: Tensor) -> Tensor:
        return x_s + x_f
