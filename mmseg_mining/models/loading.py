"""The inference network alone: cutting it out of a training setup, and building it again."""

import re
import warnings
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, cast

from mmengine.config import ConfigDict
from mmengine.model import BaseModel, revert_sync_batchnorm
from mmengine.registry import DefaultScope, Registry
from mmseg.registry import MODELS
from torch import Tensor, nn

from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.io.model_file import ModelCard
from mmseg_mining.models.checkpoints import guarded_loading, load_exactly, read_weights
from mmseg_mining.models.segmentors.base import TrainingSegmentor

# Settings that serve training only. Several name a file or an address to load.
TRAINING_SETTINGS = {
    "auxiliary_head",
    "_scope_",
    "checkpoint_path",
    "init_cfg",
    "keep_all_bands",
    "loss_decode",
    "pretrained_cfg",
    "pretrained_cfg_overlay",
    "sampler",
    "train_cfg",
}


def part_class(config: Mapping[str, Any]) -> type | None:
    """The registered class that a config names. Unlike `MODELS.get`, it imports no dotted name."""
    name = config.get("type")
    if not isinstance(name, str):
        return name if isinstance(name, type) else None
    registry: Registry | None = MODELS
    if name.startswith("mmpretrain."):
        registry = import_module("mmpretrain.registry").MODELS  # slow, so only when needed
    name = name.removeprefix("mmpretrain.").removeprefix("mmseg.")
    while registry is not None:
        registry.import_from_location()
        if name in registry.module_dict:
            return registry.module_dict[name]
        registry = registry.parent
    return None


def declared(config: Mapping[str, Any], name: str) -> Any:
    """What a part's class says of itself, as `TrainingSegmentor` lists. None if it says nothing."""
    return getattr(part_class(config), name, None)


def inference_config(config: Any) -> Any:
    """A model's config as plain data, which builds the network and loads nothing."""
    if isinstance(config, Mapping):
        kept = {key: value for key, value in config.items() if key not in TRAINING_SETTINGS}
        kept.pop("pretrained", None)
        if "decode_head" in kept and (parts := declared(kept, "inference_parts")):
            segmentor = declared(kept, "inference_type")
            kept = {key: kept[key] for key in parts if key in kept} | {"type": segmentor}
        plain = {key: inference_config(value) for key, value in kept.items()}
        if str(plain.get("type")).endswith("TIMMBackbone"):
            plain["pretrained"] = False
        return plain
    if isinstance(config, list | tuple):
        return type(config)(inference_config(item) for item in config)
    return config.__name__ if isinstance(config, type) else config


def inference_weights(model: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Those of `weights` that belong to the model's inference network."""
    parts = getattr(model, "inference_parts", None)
    if parts is None:
        # The usual parts count even if the model lacks one, so that a surplus neck is noticed.
        own = {key.split(".")[0] for key in model.state_dict()} - {"auxiliary_head"}
        parts = {*own, *TrainingSegmentor.inference_parts}
    return {key: value for key, value in weights.items() if key.split(".")[0] in parts}


class LoadedModel(NamedTuple):
    """A model file's network, and the card that says how to use it."""

    network: BaseModel
    card: ModelCard

    def __repr__(self) -> str:
        return f"<Model of {', '.join(self.card.classes)}, from {self.card.training.get('config')}>"


# A model file, what `load_model` returned, or the network in that.
Model: TypeAlias = PathLike | LoadedModel | BaseModel


def load_model(model: Model) -> LoadedModel:
    """Build a model file's network, in eval mode, from nothing but that file.

    Args:
        model: The file. A model that is loaded already is returned as it is.

    Returns:
        The network and its card, as a pair.

    Raises:
        InputError: The file is no model file, or names parts that are not registered.

    Example:
        >>> network, card = load_model("work_dirs/mines/model.safetensors")
    """
    if isinstance(model, LoadedModel):
        return model
    if isinstance(model, nn.Module):
        if not hasattr(model, "card"):
            raise InputError("The network", "has no model card.", "Get it from load_model.")
        return LoadedModel(model, cast(ModelCard, model.card))
    path = Path(model)
    card = ModelCard.read(path)
    network = build_network(card, read_weights(path), path)
    network.card = card
    return LoadedModel(network, card)


def file_of_model(model: Model) -> Path | None:
    return None if isinstance(model, LoadedModel | nn.Module) else Path(model)


def build_network(card: ModelCard, weights: Mapping[str, Tensor], path: Path) -> BaseModel:
    """The network of a card and its weights, in eval mode. `path` names them in errors."""
    config = checked_config(card, path)
    with DefaultScope.overwrite_default_scope("mmseg"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # mmseg's advice on how to train
        try:
            with guarded_loading():
                model = revert_sync_batchnorm(MODELS.build(ConfigDict(config)))
        except Exception as error:  # any registered part may fail, in any way
            raise InputError(
                path,
                f"its network cannot be built ({type(error).__name__}: {error}).",
                "Check the installation with 'mmseg-mining doctor', and get the file again.",
            ) from error
    load_exactly(model, weights, path)
    return model.eval().to(memory_format=model.data_preprocessor.memory_format)


def checked_config(card: ModelCard, path: Path) -> dict[str, Any]:
    """A model file's config, once it is known to load and import nothing."""
    config = inference_config(card.config)
    check_registered(config, path)
    return config


def check_registered(config: Any, path: Path, key: str = "") -> None:
    """mmengine imports any dotted name that it is asked for, so a config could run code."""
    if isinstance(config, list | dict):
        pairs = config.items() if isinstance(config, dict) else ((key, item) for item in config)
        for own_key, item in pairs:
            check_registered(item, path, own_key)
    elif isinstance(config, str) and not _is_harmless(key, config):
        raise InputError(
            path,
            f"asks for '{config}', which is not a registered part.",
            "If it is your own, import its module before loading the model.",
        )


def _is_harmless(key: str, text: str) -> bool:
    """Parts look names up under other keys too, so no text may be a dotted name, call or path."""
    if key == "type":
        return part_class({"type": text}) is not None
    return not re.search(r"[:/\\]" if key == "model_name" else r"[:/\\(\[]|\.[^\d\s]", text)
