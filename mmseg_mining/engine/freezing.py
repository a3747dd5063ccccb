"""Keeping a pretrained backbone's first levels as they are."""

import torch
from mmengine.config import Config
from torch import nn

from mmseg_mining.errors import InputError
from mmseg_mining.models.loading import dicts_in

PROBE_SIDE = 64


def freeze_first_levels(model: nn.Module, cfg: Config) -> None:
    """Train nothing that the backbone's first `cfg.frozen_levels` outputs depend on.

    A random start, or a stem for other than three bands, has yet to learn them.
    """
    count = cfg.get("frozen_levels")
    if not (count and cfg.get("train_cfg") and _is_pretrained(cfg)):
        return
    settings, backbone = cfg.model.backbone, model.get_submodule("backbone")
    if settings.get("in_channels", settings.get("in_chans", 3)) != 3:
        return
    side = settings.get("img_size", PROBE_SIDE)
    size = (side, side) if isinstance(side, int) else side
    parameters = [x for x in backbone.parameters() if x.requires_grad]
    with torch.enable_grad():
        backbone.eval()  # or batch norms would learn from the probe
        levels = backbone(torch.zeros(1, 3, *size))
        backbone.train()
        if count > len(levels):
            cause = f"is {count}, and the backbone has {len(levels)} levels."
            raise InputError("frozen_levels", cause, "Give no more than that.")
        gradients = torch.autograd.grad(levels[count - 1].sum(), parameters, allow_unused=True)
    for parameter, gradient in zip(parameters, gradients, strict=True):
        parameter.requires_grad_(gradient is None)


def _is_pretrained(cfg: Config) -> bool:
    parts = dicts_in(cfg.model.backbone)
    has_weights = any(x.get("pretrained") or x.get("type") == "Pretrained" for x in parts)
    return has_weights or bool(cfg.get("load_from"))
