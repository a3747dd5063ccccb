"""mmseg's UPerHead, with less arithmetic."""

from collections.abc import Sequence

from mmseg.models.decode_heads import UPerHead
from mmseg.models.utils import resize
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_mining.ops import pyramid_conv

# Spreading costs more the larger the map is, and saves more the wider it is.
LONGEST_SIDE_PER_CHANNEL = 3


@MODELS.register_module()
class FastUPerHead(UPerHead):
    """Has `UPerHead`'s arguments, weights and results. It fuses each level at its own size."""

    def _forward_feature(self, inputs: Sequence[Tensor]) -> Tensor:
        levels, fusion = self._transform_inputs(inputs), self.fpn_bottleneck
        is_large = max(levels[0].shape[2:]) > LONGEST_SIDE_PER_CHANNEL * self.channels
        if is_large or len(levels) == 1 or not self._fuses_plainly:
            return super()._forward_feature(inputs)
        pyramid = [coarser := self.psp_forward(levels)]
        stages = zip(levels[:-1], self.lateral_convs, self.fpn_convs, strict=True)
        for level, lateral, smooth in reversed(list(stages)):
            coarser = lateral(level) + resize(
                coarser, level.shape[2:], mode="bilinear", align_corners=self.align_corners
            )
            pyramid.insert(0, smooth(coarser))
        x = pyramid_conv(pyramid, fusion.conv.weight, fusion.conv.bias, self.align_corners)
        x = fusion.norm(x) if fusion.with_norm else x
        return fusion.activate(x) if fusion.with_activation else x

    @property
    def _fuses_plainly(self) -> bool:
        """`conv_cfg` may have chosen a convolution that changes its weights as it runs."""
        return type(self.fpn_bottleneck.conv) is nn.Conv2d
