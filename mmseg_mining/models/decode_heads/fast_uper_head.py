"""mmseg's UPerHead, with less arithmetic."""

from collections.abc import Sequence

from mmcv.cnn import ConvModule
from mmseg.models.decode_heads import UPerHead
from mmseg.models.utils import resize
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_mining.ops import conv3x3, pyramid_conv


@MODELS.register_module()
class FastUPerHead(UPerHead):
    """Has `UPerHead`'s arguments, weights and results. It fuses each level at its own size."""

    def _forward_feature(self, inputs: Sequence[Tensor]) -> Tensor:
        levels, fusion = self._transform_inputs(inputs), self.fpn_bottleneck
        if len(levels) == 1 or not self._fuses_plainly:
            return super()._forward_feature(inputs)
        pyramid = [coarser := self.psp_forward(levels)]
        stages = zip(levels[:-1], self.lateral_convs, self.fpn_convs, strict=True)
        for level, lateral, smooth in reversed(list(stages)):
            coarser = lateral(level) + resize(
                coarser, level.shape[2:], mode="bilinear", align_corners=self.align_corners
            )
            pyramid.insert(
                0, norm_and_activate(smooth, conv3x3(coarser, smooth.conv.weight, smooth.conv.bias))
            )
        x = pyramid_conv(pyramid, fusion.conv.weight, fusion.conv.bias, self.align_corners)
        return norm_and_activate(fusion, x)

    def predict_by_feat(self, seg_logits: Tensor, batch_img_metas: list[dict]) -> Tensor:
        # A few channels are upsampled several times as fast with the pixels innermost.
        return super().predict_by_feat(seg_logits.contiguous(), batch_img_metas)

    @property
    def _fuses_plainly(self) -> bool:
        """`conv_cfg` may have chosen a convolution that changes its weights as it runs."""
        return type(self.fpn_bottleneck.conv) is nn.Conv2d


def norm_and_activate(block: ConvModule, x: Tensor) -> Tensor:
    """What a block does after its convolution."""
    x = block.norm(x) if block.with_norm else x
    return block.activate(x) if block.with_activation else x
