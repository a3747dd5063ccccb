"""The inference network alone: cutting it out of a training setup, and building it again."""

import copy
import re
from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, cast

from mmengine.config import ConfigDict
from mmengine.model import BaseModel, revert_sync_batchnorm
from mmengine.registry import DefaultScope, Registry
from mmengine.runner import CheckpointLoader
from mmseg.registry import MODELS
from safetensors import safe_open
from torch import Tensor, nn

from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.io.model_file import ModelCard
from mmseg_mining.io.stored import Imagery
from mmseg_mining.models.checkpoints import guarded_loading, load_exactly, read_weights
from mmseg_mining.models.segmentors.base import TrainingSegmentor
from mmseg_mining.quiet import import_quietly, without_advice

# Settings that serve training only. Several name a file or an address to load.
TRAINING_SETTINGS = {
    "auxiliary_head",
    "_scope_",
    "checkpoint_path",
    "init_cfg",
    "keep_all_bands",
    "loss_decode",
    "mix",
    "blend",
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
        registry = import_quietly("mmpretrain.registry").MODELS
        import_quietly("mmpretrain.models")  # slow, so only when needed
    name = name.removeprefix("mmpretrain.").removeprefix("mmseg.")
    while registry is not None:
        registry.import_from_location()
        if name in registry.module_dict:
            return registry.module_dict[name]
        registry = registry.parent
    return None


def dicts_in(config: Any) -> Iterator[ConfigDict]:
    """Every dict in a part of a config, at any depth."""
    if isinstance(config, dict):
        yield config
        config = list(config.values())
    if isinstance(config, list | tuple):
        for item in config:
            yield from dicts_in(item)


def part_classes(config: Any) -> list[type]:
    return [found for part in dicts_in(config) if (found := part_class(part))]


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
    with DefaultScope.overwrite_default_scope("mmseg"), without_advice():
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


def loader_for(imagery: Imagery) -> dict[str, Any]:
    """`LoadRaster` for a model's imagery, under the name that mmseg's inference API looks for."""
    return {"type": "LoadImageFromFile", "_scope_": "mmseg_mining", "imagery": asdict(imagery)}


def mmseg_config(card: ModelCard, path: Path) -> dict[str, Any]:
    """A model file as the whole config that mmseg's inference API takes."""
    pipeline = [loader_for(card.imagery), {"type": "PackSegInputs"}]
    return {
        "default_scope": "mmseg",
        "model": checked_config(card, path),
        "test_pipeline": pipeline,
        "test_dataloader": {"dataset": {"pipeline": copy.deepcopy(pipeline)}},
        "visualizer": {"type": "SegLocalVisualizer"},
    }


@CheckpointLoader.register_scheme(prefixes=r".*\.safetensors$")
def as_checkpoint(filename: str, map_location: Any = None) -> dict[str, Any]:
    """Lets mmseg's own tools take a model file wherever they take a checkpoint."""
    path, meta = Path(filename).expanduser(), {}
    with safe_open(path, "numpy") as file:
        has_card = "format_version" in (file.metadata() or {})  # or it is a backbone's weights
    if has_card:
        card = ModelCard.read(path)
        lines = (f"{key} = {x!a}" for key, x in mmseg_config(card, path).items())
        # Only text holds two opening braces. mmengine would fill it in as a template, and run that.
        source = re.sub(r"\{(?=\{)", r"\\x7b", "\n".join(lines))
        meta = {"dataset_meta": {"classes": card.classes, "palette": card.palette}, "cfg": source}
    return {"meta": meta, "state_dict": read_weights(path)}


def checked_config(card: ModelCard, path: Path) -> dict[str, Any]:
    """A model file's config, once it is known to load and import nothing."""
    config = inference_config(card.config)
    check_registered(config, path)
    return config


def check_registered(config: Any, path: Path, key: str = "") -> None:
    """mmengine imports any dotted name that it is asked for, so a config could run code."""
    if isinstance(config, list | tuple | dict):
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
