"""Any of timm's models as a backbone of four levels."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import timm
import torch.nn.functional as F
from mmengine.model import BaseModule
from mmseg.registry import MODELS
from torch import Tensor

STRIDES = (4, 8, 16, 32)
SMALLEST = 96  # pixels: Inception and its kin do not pad, and would shrink less to nothing
# What lets a transformer take other sizes than it was trained on, by the module that defines it.
DYNAMIC = {"dynamic_img_size": True, "dynamic_img_pad": True}
ANY_SIZE = {
    "eva": DYNAMIC,
    "vision_transformer": DYNAMIC,
    "swin_transformer": {"strict_img_size": False},
}


@MODELS.register_module()
class TimmPyramid(BaseModule):
    """Gives (B, C_i, H / s, W / s) at strides s of 4 to 32, for inputs of any size.

    A plain ViT's levels are four evenly spaced blocks, resized. A model that takes one size only
    is run on each square of that size.

    Args:
        model_name: timm's name for it.
        pretrained: Whether to start from timm's weights.
        in_channels: How many bands it takes.
        init_cfg: As for any mmengine module.
        **kwargs: Further arguments of `timm.create_model`.
    """

    def __init__(
        self,
        model_name: str,
        pretrained: bool = False,
        in_channels: int = 3,
        init_cfg: dict | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(init_cfg)
        family = timm.model_entrypoint(model_name.split(".")[0]).__module__.split(".")[-1]
        options = {"in_chans": in_channels, **ANY_SIZE.get(family, {}), **kwargs}
        options["features_only"] = True
        create: Callable[..., Any] = partial(timm.create_model, model_name)
        if "out_indices" not in options:
            levels = create(**options, out_indices=[-1]).feature_info.info
            options["out_indices"] = _four_of([level["reduction"] for level in levels])
        self.timm_model = create(pretrained=pretrained, **options)
        self._is_init = pretrained or bool(kwargs.get("checkpoint_path"))
        widths = self.timm_model.feature_info.channels()
        self._used = [round(i * (len(widths) - 1) / 3) for i in range(4)]
        self.out_channels: list[int] = [widths[index] for index in self._used]
        described = self.timm_model.pretrained_cfg
        is_fixed = described.get("fixed_input_size") and family not in ANY_SIZE
        self.side = kwargs.get("img_size", described["input_size"][-1]) if is_fixed else None

    def forward(self, x: Tensor) -> tuple[Tensor, ...]:
        height, width = x.shape[2:]
        if self.side:
            x = F.pad(x, (0, -width % self.side, 0, -height % self.side))
            levels = self._levels_by_squares(x, self.side)
        else:
            patch = max(self.timm_model.feature_info.reduction())
            below, right = (
                math.ceil(max(n, SMALLEST) / patch) * patch - n for n in (height, width)
            )
            x = F.pad(x, (0, right, 0, below))
            levels = self._levels(x)
        pyramid = []
        for level, stride in zip(levels, STRIDES, strict=True):
            size = [math.ceil(side / stride) for side in x.shape[2:]]
            if list(level.shape[2:]) != size:
                level = F.interpolate(level, size, mode="bilinear")
            pyramid.append(level[..., : math.ceil(height / stride), : math.ceil(width / stride)])
        return tuple(pyramid)

    def _levels(self, x: Tensor) -> list[Tensor]:
        levels = self.timm_model(x)
        if getattr(self.timm_model, "output_fmt", None) == "NHWC":
            levels = [level.permute(0, 3, 1, 2) for level in levels]
        return [levels[index] for index in self._used]

    def _levels_by_squares(self, x: Tensor, side: int) -> list[Tensor]:
        grid = len(x), x.shape[2] // side, x.shape[3] // side
        squares = x.unflatten(3, (-1, side)).unflatten(2, (-1, side)).permute(0, 2, 4, 1, 3, 5)
        return [
            level.unflatten(0, grid).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
            for level in self._levels(squares.flatten(0, 2))
        ]


def _four_of(reductions: Sequence[int]) -> list[int]:
    count = len(reductions)
    if len(set(reductions)) == 1:
        return sorted({math.ceil(count * quarter / 4) - 1 for quarter in range(1, 5)})
    last_at = {reduction: index for index, reduction in enumerate(reductions)}
    return sorted(last_at.values())[-4:]
