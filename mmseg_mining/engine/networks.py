"""The inference network alone: cutting it out of a training setup, and building it again."""

import re
import warnings
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from mmengine.config import ConfigDict
from mmengine.model import BaseModel, revert_sync_batchnorm
from mmengine.registry import DefaultScope, Registry
from mmseg.registry import MODELS
from torch import Tensor

from mmseg_mining.engine.checkpoints import load_exactly, read_weights
from mmseg_mining.engine.unpickling import guarded_loading
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.io.model_file import ModelCard

TRAINING_PARTS = (
    "auxiliary_head",
    "cues",
    "logit_prompt",
    "teacher",
    "class_shares",
    "class_shifts",
    "mask_to_image",
    "discriminators",
    "domain_classifier",
    "pool",
)
# Segmentors that are an EncoderDecoder with further parts for training, and what is kept of them.
TRAINERS = ("MPLNetDistiller", "OMRoadNet", "SelfTrainer")
STUDENT_PARTS = ("data_preprocessor", "backbone", "neck", "decode_head", "test_cfg")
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


def inference_config(config: Any) -> Any:
    """A model's config as plain data, which builds the network and loads nothing."""
    if isinstance(config, Mapping):
        kept = {key: value for key, value in config.items() if key not in TRAINING_SETTINGS}
        kept.pop("pretrained", None)
        if kept.get("type") in TRAINERS:
            kept = {key: kept[key] for key in STUDENT_PARTS if key in kept} | {
                "type": "EncoderDecoder"
            }
        plain = {key: inference_config(value) for key, value in kept.items()}
        if str(plain.get("type")).endswith("TIMMBackbone"):
            plain["pretrained"] = False
        return plain
    if isinstance(config, list | tuple):
        return type(config)(inference_config(item) for item in config)
    return config.__name__ if isinstance(config, type) else config


def inference_weights(weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key: value for key, value in weights.items() if not key.startswith(TRAINING_PARTS)}


def load_model(path: PathLike) -> tuple[BaseModel, ModelCard]:
    """Build a model file's network, in eval mode, from nothing but that file."""
    path = Path(path)
    card = ModelCard.read(path)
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
    load_exactly(model, read_weights(path), path)
    return model.eval().to(memory_format=model.data_preprocessor.memory_format), card


def checked_config(card: ModelCard, path: Path) -> dict[str, Any]:
    """A model file's config, once it is known to load and import nothing."""
    config = inference_config(card.config)
    _require_registered(config, path)
    return config


def _require_registered(config: Any, path: Path, key: str = "") -> None:
    """mmengine imports any dotted name that it is asked for, so a config could run code."""
    if isinstance(config, list | dict):
        pairs = config.items() if isinstance(config, dict) else ((key, item) for item in config)
        for own_key, item in pairs:
            _require_registered(item, path, own_key)
    elif isinstance(config, str) and not _is_harmless(key, config):
        raise InputError(
            path,
            f"asks for '{config}', which is not a registered part.",
            "If it is your own, import its module before loading the model.",
        )


def _is_harmless(key: str, text: str) -> bool:
    """Parts look names up under other keys too, so no text may be a dotted name, call or path."""
    if key == "type":
        return _is_registered(text)
    return not re.search(r"[:/\\]" if key == "model_name" else r"[:/\\(\[]|\.[^\d\s]", text)


def _is_registered(name: str) -> bool:
    registry: Registry | None = MODELS
    if name.startswith("mmpretrain."):
        registry = import_module("mmpretrain.registry").MODELS  # slow, so only when needed
    name = name.removeprefix("mmpretrain.").removeprefix("mmseg.")
    while registry is not None:
        registry.import_from_location()
        if name in registry.module_dict:
            return True
        registry = registry.parent
    return False
