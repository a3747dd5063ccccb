"""SWDF-Net's decoder."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmseg.models.utils import resize
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_mining.models.decode_heads.fast_uper_head import FastUPerHead, norm_and_activate
from mmseg_mining.models.layers import PMFF
from mmseg_mining.models.layers.norm import allow_batch_of_one


@MODELS.register_module()
class SWDFHead(FastUPerHead):
    """UPer on the backbone's levels, joined by PMFF with those of `SWDFNeck(append=True)`.

    Args:
        frequency_levels: How many levels the neck appends.
        use_pmff: False averages the scales, with no prompt.
        pmff_cfg: Further arguments of `PMFF`.
        **kwargs: As for `UPerHead`; `in_channels` and `in_index` describe the backbone.
    """

    def __init__(
        self,
        frequency_levels: int = 3,
        use_pmff: bool = True,
        pmff_cfg: dict | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        layers = {"conv_cfg": self.conv_cfg, "norm_cfg": self.norm_cfg}
        self.align = nn.ModuleList(
            ConvModule(width, self.channels, 1, act_cfg=None, **layers)
            for width in self.in_channels[-frequency_levels:]
        )
        self.pmff = (
            PMFF(self.channels, frequency_levels, self.norm_cfg, **(pmff_cfg or {}))
            if use_pmff
            else _MeanOfScales()
        )
        self.fusion = ConvModule(
            2 * self.channels, self.channels, 1, act_cfg=self.act_cfg, **layers
        )

    def _forward_feature(self, inputs: Sequence[Tensor]) -> Tensor:
        spatial, frequency = inputs[: -len(self.align)], inputs[-len(self.align) :]
        if len(spatial) <= max(self.in_index):
            raise ValueError(
                f"SWDFHead needs {len(self.align)} levels after the backbone's: "
                "put SWDFNeck, with append=True, before it"
            )
        if self.training and len(spatial[0]) == 1:
            allow_batch_of_one(self)  # here, because SyncBN layers are replaced after __init__
        f_uper = super()._forward_feature(spatial)
        aligned = [align(f) for align, f in zip(self.align, frequency, strict=True)]  # eq. 13
        upsample = partial(
            resize, size=f_uper.shape[2:], mode="bilinear", align_corners=self.align_corners
        )
        if not self._fuses_plainly:
            return self.fusion(torch.cat(self.pmff.halves(f_uper, list(map(upsample, aligned))), 1))
        # A scale's weight is one number a pixel, so the 1x1 fusion commutes with it, and with
        # upsampling. Its half for the scales therefore runs at their own sizes.
        of_scales, of_spatial = self.fusion.conv.weight.chunk(2, dim=1)
        scales = [upsample(F.conv2d(f, of_scales)) for f in aligned]
        f_fuse, prompted = self.pmff.halves(f_uper, scales)
        fused = F.conv2d(prompted, of_spatial, self.fusion.conv.bias).add_(f_fuse)
        return norm_and_activate(self.fusion, fused)


class _MeanOfScales(nn.Module):
    def halves(self, f_uper: Tensor, aligned: Sequence[Tensor]) -> tuple[Tensor, Tensor]:
        return sum(aligned[1:], aligned[0]) / len(aligned), f_uper
