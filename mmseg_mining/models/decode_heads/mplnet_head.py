"""MPLNet's decoder, which the paper does not describe."""

from collections.abc import Sequence
from typing import Any

from mmcv.cnn import ConvModule
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.models.utils import resize
from mmseg.registry import MODELS
from torch import Tensor, nn


@MODELS.register_module()
class MPLNetHead(BaseDecodeHead):
    """A light top-down decoder: upsample, add the next finer level, 3x3 convolution.

    Args:
        widths: Its width at each level, finest first. Narrow fine levels keep it cheap.
        **kwargs: As for mmseg's heads, without `channels`, which is the first of `widths`.
    """

    def __init__(self, widths: Sequence[int], **kwargs: Any) -> None:
        super().__init__(channels=widths[0], input_transform="multiple_select", **kwargs)
        layers = {"conv_cfg": self.conv_cfg, "norm_cfg": self.norm_cfg, "act_cfg": self.act_cfg}
        self.lateral = nn.ModuleList(
            ConvModule(channels, width, 1, **layers)
            for channels, width in zip(self.in_channels, widths, strict=True)
        )
        # Each hands on the width of the next finer level, so upsampling moves few channels.
        self.refine = nn.ModuleList(
            ConvModule(width, finer, 3, padding=1, **layers)
            for width, finer in zip(widths, [widths[0], *widths[:-1]], strict=True)
        )

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        levels = list(zip(self._transform_inputs(inputs), self.lateral, self.refine, strict=True))
        x = None
        for features, lateral, refine in reversed(levels):
            y = lateral(features)
            if x is not None:
                y = y + resize(x, y.shape[2:], mode="bilinear", align_corners=self.align_corners)
            x = refine(y)
        return self.cls_seg(x)
