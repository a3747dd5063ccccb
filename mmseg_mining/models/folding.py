"""Merging batch norms into the convolutions before them, for a network that only infers."""

from mmcv.cnn import ConvModule
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils.fusion import fuse_conv_bn_eval


def fold_norms(model: nn.Module) -> nn.Module:
    """Only mmcv's `ConvModule` says that the one follows the other."""
    for block in [part for part in model.modules() if isinstance(part, ConvModule)]:
        is_plain = type(block.conv) is nn.Conv2d and not block.with_spectral_norm
        is_next = block.order.index("norm") == block.order.index("conv") + 1
        if (
            is_plain
            and is_next
            and isinstance(block.norm, _BatchNorm)
            and block.norm.track_running_stats
        ):
            block.conv = fuse_conv_bn_eval(block.conv, block.norm)
            setattr(block, block.norm_name, nn.Identity())
    return model
