"""The settings of a model that follow from its data and its backbone."""

import inspect
import json
from collections.abc import Iterator
from functools import cache

import torch
from mmengine.config import ConfigDict
from mmseg.models.backbones import TIMMBackbone
from mmseg.models.decode_heads.decode_head import BaseDecodeHead

from mmseg_mining.engine.config_files import as_list
from mmseg_mining.errors import InputError
from mmseg_mining.models import TimmPyramid
from mmseg_mining.models.loading import declared, dicts_in, inference_config, part_class

# Stock parts whose positions or pooling are laid out for the size of the training crop.
NEED_WHOLE_CROPS = {"BEiT", "MAE", "LRASPPHead"}


def heads_of(model: ConfigDict) -> Iterator[ConfigDict]:
    """Every head that counts classes. K-Net, for one, has heads inside its head."""
    for key in ("decode_head", "auxiliary_head"):
        for head in as_list(model.get(key)):
            yield from [part for part in dicts_in(head) if "num_classes" in part] or [head]


def losses_of(model: ConfigDict) -> Iterator[tuple[ConfigDict, ConfigDict]]:
    for head in heads_of(model):
        if "num_classes" in head:
            yield from ((head, loss) for loss in as_list(head.get("loss_decode")))


def set_classes(model: ConfigDict, count: int) -> None:
    for head in heads_of(model):
        head.num_classes = count
        # In other parts, `out_channels` is the width of their features.
        is_logits = issubclass(part_class(head) or BaseDecodeHead, BaseDecodeHead)
        if is_logits and (head.get("out_channels") != 1 or count > 2):
            head.pop("out_channels", None)


def set_bands(model: ConfigDict, count: int) -> None:
    """BiSeNet and its kin pass the image on to a backbone inside their own."""
    for backbone in filter(None, [model.backbone, model.backbone.get("backbone_cfg")]):
        taken = inspect.signature(part_class(backbone) or (lambda **_: None)).parameters
        key = "in_chans" if "in_chans" in taken else "in_channels"
        if count == backbone.get(key, 3):
            continue
        if key not in taken and not any(x.kind == x.VAR_KEYWORD for x in taken.values()):
            if "backbone_cfg" in backbone:
                continue
            raise InputError(
                backbone["type"],
                f"takes three bands only, and the dataset has {count}.",
                "Prepare it with three --bands, or use timm's model of that kind in TIMMBackbone.",
            )
        backbone[key] = count


def needs_whole_crops(model: ConfigDict) -> bool:
    return any(part.get("type") in NEED_WHOLE_CROPS for part in dicts_in(model))


def set_widths(model: ConfigDict) -> None:
    """Give the neck and the heads the widths of a backbone from timm.

    Where mmseg's `TIMMBackbone` cannot give the levels that they read, `TimmPyramid` stands in.
    """
    backbone, neck = model.get("backbone") or {}, model.get("neck")
    if "model_name" not in backbone or not (widths := _widths_of(backbone, model)):
        return
    if neck and "in_channels" in neck:
        neck.in_channels = widths[-len(neck.in_channels) :]
    elif neck and declared(neck, "keeps_widths"):
        neck.in_channels = widths[-3:]
    if neck and not declared(neck, "keeps_widths"):
        return
    for head in heads_of(model):
        index = head.get("in_index", -1)
        if isinstance(index, int):
            head.in_channels = widths[index]
        elif max(index) < len(widths):
            head.in_channels = [widths[level] for level in index]


def _widths_of(backbone: ConfigDict, model: ConfigDict) -> list[int] | None:
    if part_class(backbone) is not TIMMBackbone:
        return backbone.get("out_channels") or _built_widths(_as_text(backbone))
    widths, head = _built_widths(_as_text(backbone)), next(heads_of(model))
    levels, given = as_list(head.get("in_index")), as_list(head.get("in_channels"))
    is_chosen = {"out_indices", "img_size"} & backbone.keys() or len(levels) != 4
    if widths and (len(widths) == 4 or is_chosen or widths[:4] == given):
        return widths
    pyramid = {"pretrained": True, **backbone, "type": TimmPyramid.__name__}
    if widths := _built_widths(_as_text(pyramid)):
        backbone.update(pyramid)
    return widths


def _as_text(backbone: dict) -> str:
    return json.dumps(inference_config(backbone))


@cache
@torch.no_grad()
def _built_widths(backbone: str) -> list[int] | None:
    """None if it cannot be built, or is mmseg's and does not give maps for any size of input."""
    settings = json.loads(backbone)
    try:
        with torch.random.fork_rng(devices=[]):
            built = part_class(settings)(**{k: x for k, x in settings.items() if k != "type"})  # type: ignore[misc]
        if not isinstance(built, TIMMBackbone):
            return built.out_channels
        side = settings.get("img_size", 96)
        size = (side, side) if isinstance(side, int) else side
        levels = built.eval()(torch.zeros(1, settings.get("in_channels", 3), *size))
        widths = built.timm_model.feature_info.channels()
        return widths if [level.shape[1] for level in levels] == widths else None
    except Exception:  # the runner reports what is wrong, when it builds the model
        return None
