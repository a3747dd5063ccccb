"""MPLNet's student backbone."""

from collections.abc import Callable, Sequence
from typing import Any

import timm
from mmengine.model import BaseModule
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_mining.models.layers import MambaContext

# Gives what to add at a level, from its number and the ResNet's features there.
Cue = Callable[[int, Tensor], Tensor]


@MODELS.register_module()
class MambaResNet(BaseModule):
    """A timm ResNet with Mamba context after its stem and each stage: strides 2 to 32.

    Args:
        model_name: timm's name for the ResNet.
        inner_channels: The width that is scanned at each level. 0 leaves a level as it is.
        states: The scan's state size at each level.
        in_channels: How many bands it takes.
        pretrained: Whether to start from timm's weights.
        init_cfg: As for any mmengine module.
    """

    def __init__(
        self,
        model_name: str = "resnet50.a1_in1k",
        inner_channels: Sequence[int] = (0, 0, 0, 0, 0),
        states: Sequence[int] = (16, 16, 16, 16, 16),
        in_channels: int = 3,
        pretrained: bool = False,
        init_cfg: dict | None = None,
    ) -> None:
        super().__init__(init_cfg)
        net: Any = timm.create_model(model_name, pretrained=pretrained, in_chans=in_channels)
        if not hasattr(net, "layer4") or not hasattr(net, "act1"):
            raise ValueError(f"MambaResNet needs one of timm's ResNets, not {model_name}")
        self.out_channels: list[int] = [level["num_chs"] for level in net.feature_info]
        self.levels = nn.ModuleList(
            [
                nn.Sequential(net.conv1, net.bn1, net.act1),
                nn.Sequential(net.maxpool, net.layer1),
                net.layer2,
                net.layer3,
                net.layer4,
            ]
        )
        self.context = nn.ModuleList(
            MambaContext(width, inner, size) if inner else nn.Identity()
            for width, inner, size in zip(self.out_channels, inner_channels, states, strict=True)
        )

    def forward(self, x: Tensor, cue: Cue | None = None) -> tuple[Tensor, ...]:
        """T_i = M(r_i) + cue_i, where r_i is the next ResNet level applied to T_(i-1)."""
        outputs = []
        for index, (level, context) in enumerate(zip(self.levels, self.context, strict=True)):
            r = level(x)
            x = context(r) if cue is None else context(r) + cue(index, r)
            outputs.append(x)
        return tuple(outputs)
