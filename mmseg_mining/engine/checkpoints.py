"""Reading weights, and loading them without silent gaps."""

import pickle
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmengine.runner import CheckpointLoader
from safetensors.torch import load_file
from torch import Tensor, nn

from mmseg_mining.engine.unpickling import guarded_loading
from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.files import PathLike


@CheckpointLoader.register_scheme(prefixes=r".*\.safetensors$")
def load_safetensors(filename: str, map_location: Any = None) -> dict[str, Any]:
    """Lets mmseg's own tools take a model file wherever they take a checkpoint."""
    return {"meta": {}, "state_dict": load_file(Path(filename).expanduser())}


def read_checkpoint(source: PathLike, trust: bool = False) -> dict[str, Any]:
    """Read a file, an address or one of mmengine's names, such as `open-mmlab://resnet50_v1c`.

    Args:
        source: Where the checkpoint is.
        trust: Whether a checkpoint that pickles code may run it.
    """
    source = str(source)
    try:
        if source.endswith(".safetensors"):
            return load_safetensors(source)
        with guarded_loading(trust):
            if "://" in source:
                return CheckpointLoader.load_checkpoint(source, "cpu")
            return torch.load(Path(source).expanduser())
    except pickle.UnpicklingError as error:
        raise InputError(
            source,
            "is not a plain checkpoint: it is damaged, or opening it would run code.",
            "Get it again; or, if you trust its author, add --cfg-options trust_checkpoints=True.",
        ) from error
    except Exception as error:  # torch, urllib and safetensors share no base class
        raise InputError(
            source,
            f"cannot be loaded ({error}).",
            "Check the path or the connection. Pretrained weights may be a local file: "
            "--cfg-options model.backbone.init_cfg.checkpoint=FILE.",
        ) from error


def weights_in(checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    weights = checkpoint.get("state_dict", checkpoint.get("model", checkpoint))
    return {
        re.sub(r"^(module\.)+", "", key): value
        for key, value in weights.items()
        if isinstance(value, Tensor)
    }


def read_weights(source: PathLike, trust: bool = False) -> dict[str, Tensor]:
    return weights_in(read_checkpoint(source, trust))


def misfits(model: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, str]:
    """The model's tensors that `weights` cannot fill, each with the reason."""
    return {
        key: f"is {list(weights[key].shape)}, not {list(own.shape)}"
        if key in weights
        else "is missing"
        for key, own in model.state_dict().items()
        if key not in weights or weights[key].shape != own.shape
    }


def load_exactly(model: nn.Module, weights: Mapping[str, Tensor], source: PathLike) -> None:
    """Load weights that must be this very network's."""
    surplus = dict.fromkeys(sorted(weights.keys() - model.state_dict().keys()), "has no place")
    if problems := misfits(model, weights) | surplus:
        raise InputError(
            source,
            "does not fit the network:"
            + bullet_list([f"{key} {why}" for key, why in problems.items()], 5),
            "Use the config and options that it was trained with, on data with the same "
            "classes and bands.",
        )
    model.load_state_dict(weights)
