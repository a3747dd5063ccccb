"""The last layer of OMRoadNet's image-to-mask generator."""

from collections.abc import Sequence
from typing import Any

from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.registry import MODELS
from torch import Tensor

from mmseg_mining.models.backbones.cycle_generator import reflecting_conv


@MODELS.register_module()
class GeneratorHead(BaseDecodeHead):
    """One 7x7 convolution on the last of its inputs. It takes the arguments of mmseg's heads."""

    def __init__(self, in_channels: int, **kwargs: Any) -> None:
        super().__init__(in_channels, in_channels, dropout_ratio=0, init_cfg=None, **kwargs)
        self.conv_seg = reflecting_conv(in_channels, self.out_channels, 7)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        return self.cls_seg(self._transform_inputs(inputs))
