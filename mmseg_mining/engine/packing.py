"""From a config and its weights to a model file."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmengine.config import Config, ConfigDict
from mmengine.registry import DefaultScope
from mmseg.registry import DATASETS, MODELS
from torch import Tensor, nn

from mmseg_mining import __version__
from mmseg_mining.classes import default_palette
from mmseg_mining.engine.config import (
    PREPROCESSOR,
    Scoring,
    folder_of,
    manifest_of,
    name_of,
    resolve_config,
    target_of,
)
from mmseg_mining.engine.config_files import load_config
from mmseg_mining.engine.model_settings import heads_of, needs_whole_crops
from mmseg_mining.engine.stock_data import list_dataset, measure_preprocessing, pipeline_for_testing
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike, check_output_file, claim
from mmseg_mining.io.bands import RGB
from mmseg_mining.io.dataset_folder import MANIFEST, Manifest
from mmseg_mining.io.model_file import MODEL_FILE, ModelCard, write_model_file
from mmseg_mining.io.stored import Imagery
from mmseg_mining.models import RasterPreprocessor
from mmseg_mining.models.checkpoints import read_checkpoint, weights_in
from mmseg_mining.models.devices import move_to
from mmseg_mining.models.loading import build_network, dicts_in, inference_config, inference_weights
from mmseg_mining.models.probabilities import Probabilities
from mmseg_mining.preparation.converters.mmseg import list_pictures, survey_pictures

# With no data to look at: a picture may hold any 8-bit value.
ANY_PICTURE = Imagery([1, 2, 3], list(RGB), 3, "uint8", [[0, 255]] * 3, [255] * 3, [64] * 3, None)
# mmseg gives a model in `whole` mode each picture whole. Past this side, that takes gigabytes.
WHOLE_WINDOW = 1024
CPU = torch.device("cpu")


def pack_checkpoint(
    config: PathLike,
    checkpoint: PathLike,
    out: Path,
    data: PathLike | None,
    options: Mapping[str, Any] | None,
    overwrite: bool,
) -> Path:
    """The work of `apis.pack`."""
    if out.suffix != ".safetensors":
        raise InputError(out, "does not end in .safetensors.", "Give --out a name that does.")
    check_output_file(out, overwrite, [checkpoint])
    cfg = load_config(config, options)
    stored = read_checkpoint(checkpoint, cfg.get("trust_checkpoints", False))
    meta, weights = stored.get("meta") or {}, weights_in(stored)
    if "card" in meta and not (data or options):
        card = ModelCard.parse(Path(checkpoint), meta["card"])
    else:
        is_ours = bool(folder_of(cfg.get("train_dataloader") or cfg.get("test_dataloader")))
        is_ours |= bool(
            data and Path(data, MANIFEST).exists() and "data_preprocessor.mean" in weights
        )
        scoring = Scoring(str(checkpoint))
        cfg = resolve_config(config, options, data=data if is_ours else None, scoring=scoring)
        card = _describe_checkpoint(cfg, load_config(config, options), meta, weights, data)
    if "iter" in meta:
        card.training.update(steps=meta["iter"], seed=meta.get("seed"))
    if meta.get("jitter"):
        card.training["jitter"] = meta["jitter"]
    weights = _network_weights(card, weights)
    with claim(out):
        save_model(out, weights, checked_card(card, weights, CPU, Path(checkpoint)))
    return out


def describe_model(
    cfg: Config, preprocessor: Any, data: PathLike | None = None, metainfo: Any = None
) -> ModelCard:
    """The card of a resolved config, whose built preprocessor is given."""
    training = {"config": Path(cfg.filename or "").stem, "steps": 0, "seed": None}
    training["version"] = __version__
    if (manifest := manifest_of(cfg)) is None:
        return _describe_stock(cfg, preprocessor, data, metainfo, training)
    test_cfg, (mean, std) = cfg.model.get("test_cfg") or {}, preprocessor.statistics
    return ModelCard(
        config=inference_config(cfg.model),
        classes=manifest.classes,
        palette=manifest.palette,
        imagery=(target_of(cfg) or manifest).imagery,
        aux=manifest.aux if len(mean) > len(manifest.imagery.bands) else None,
        window=max(test_cfg["crop_size"])
        if test_cfg.get("mode") == "slide"
        else manifest.tile_size,
        training=training,
    ).with_normalisation(mean, std)


def weights_for(card: ModelCard, network: nn.Module) -> dict[str, Tensor]:
    return _network_weights(card, inference_weights(network, network.state_dict()))


@torch.no_grad()
def checked_card(
    card: ModelCard,
    weights: Mapping[str, Tensor],
    device: torch.device,
    source: Path = Path(MODEL_FILE),
) -> ModelCard:
    """Do in memory what `predict` will: read the card, build its network, and map a window.

    A stock network that fails on an odd size is given padding.
    """
    card = ModelCard.parse(source, card.metadata())
    network: Any = move_to(build_network(card, weights, source), device)
    preprocessor = network.data_preprocessor
    bands = len(card.imagery.bands) + (len(card.aux.imagery.bands) if card.aux else 0)
    window = torch.zeros(1, bands, 71, 45, device=device)
    try:
        logits = Probabilities(network).logits(window)
    except (RuntimeError, AssertionError):
        if preprocessor.size_divisor > 1:
            raise
        preprocessor.size_divisor = card.config["data_preprocessor"]["size_divisor"] = 32
        logits = Probabilities(network).logits(window)
    if logits.shape[1] != len(card.classes):
        raise InputError(
            source,
            f"it has {logits.shape[1]} classes, and the dataset has {len(card.classes)}.",
            "Give the config and the data that it was trained with.",
        )
    return card


def save_model(path: Path, weights: Mapping[str, Tensor], card: ModelCard) -> None:
    write_model_file(path, {k: x.cpu().contiguous().numpy() for k, x in weights.items()}, card)


def _network_weights(card: ModelCard, weights: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Those of the parts in the card's config. mmseg's own preprocessor saves none."""
    own = {key: x for key, x in weights.items() if key.split(".")[0] in card.config}
    if card.config["type"] != "EncoderDecoder":  # its parts may have other names than its arguments
        own = {key: x for key, x in weights.items() if not key.startswith("auxiliary_head.")}
    settings = card.config["data_preprocessor"]
    for name in settings.keys() & {"mean", "std"}:
        key, given = f"data_preprocessor.{name}", torch.tensor(settings[name]).float()
        if key not in own or "band_order" in settings:
            own[key] = given.view(-1, 1, 1)
    return own


def _describe_checkpoint(
    resolved: Config,
    written: Config,
    meta: Mapping[str, Any],
    weights: Mapping[str, Tensor],
    data: PathLike | None,
) -> ModelCard:
    settings = resolved.model.get("data_preprocessor") or resolved.get("data_preprocessor")
    with DefaultScope.overwrite_default_scope("mmseg"):
        preprocessor = MODELS.build(settings or {"type": "BaseDataPreprocessor"})
    nn.ModuleDict({"data_preprocessor": preprocessor}).load_state_dict(weights, strict=False)
    if manifest_of(resolved):
        card = describe_model(resolved, preprocessor)
        if target := resolved.get("target"):
            imagery = Manifest.read(Path(target)).imagery
            card = replace(card, imagery=imagery).with_normalisation(*preprocessor.statistics)
        return card
    resolved.train_dataloader = written.get("train_dataloader")
    # mmseg 0.x has the names under other keys.
    named = meta.get("dataset_meta") or {k.lower(): meta.get(k) for k in ("CLASSES", "PALETTE")}
    return describe_model(resolved, preprocessor, data, named)


def _describe_stock(
    cfg: Config,
    preprocessor: nn.Module,
    data: PathLike | None,
    metainfo: Mapping[str, Any] | None,
    training: dict[str, Any],
) -> ModelCard:
    """The network gets a preprocessor that does all that the config's test pipeline did."""
    model = ConfigDict(inference_config(cfg.model))
    test_cfg = model.get("test_cfg") or {}
    resizes = [
        x for x in pipeline_for_testing(cfg) if "Resize" in str(x["type"]) and x.get("scale")
    ]
    imagery, size = _training_pictures(cfg, data, resizes)
    shape = (imagery.source_band_count, *size)
    found = measure_preprocessing(cfg, preprocessor, shape, imagery.dtype)
    used = sorted(set(found.band_order))
    order = [used.index(band) for band in found.band_order]
    zoom = np.divide(found.size, size).tolist()

    stock = model.get("data_preprocessor") or {}
    divisor = (stock.get("test_cfg") or {}).get("size_divisor", 1)
    if isinstance(preprocessor, RasterPreprocessor):
        divisor = preprocessor.size_divisor
    elif needs_whole_crops(model) and stock.get("size"):
        divisor = min(stock["size"])
    model.data_preprocessor = {
        "type": PREPROCESSOR,
        "mean": [found.mean[band] for band in used],
        "std": [found.std[band] for band in used],
        "size_divisor": divisor,
        "channels_last": False,
        **({"zoom": zoom} if zoom != [1, 1] else {}),
        **({"band_order": order} if order != list(range(len(used))) else {}),
    }
    window = max(size)
    if test_cfg.get("mode") == "slide":
        window = max(min(window, WHOLE_WINDOW), round(max(test_cfg["crop_size"]) / max(zoom)))
    elif not resizes or window > WHOLE_WINDOW:
        window = round(WHOLE_WINDOW / max(*zoom, 1))
    classes, palette = _classes_of(cfg, metainfo or {}, list(heads_of(model))[-1].num_classes)
    imagery = imagery.of_bands(used)
    return ModelCard(
        model.to_dict(), classes, palette, imagery, None, window, training, keeps_window=True
    )


def _training_pictures(
    cfg: Config, data: PathLike | None, resizes: Sequence[Mapping[str, Any]]
) -> tuple[Imagery, tuple[int, int]]:
    """Their description and usual size, from `data`, the config's dataset, or else a guess."""
    if data:
        return survey_pictures(list_pictures(Path(data)))
    try:
        return survey_pictures(list_dataset(cfg, ["train", "test"]))
    except InputError as error:
        loader = pipeline_for_testing(cfg)[0]
        if loader["type"] != "LoadImageFromFile" or loader.get("color_type", "color") != "color":
            remedy = "Give the folder that it was trained on with --data."
            raise InputError(error.file, error.cause, remedy) from error
    side = min(np.atleast_1d(resizes[0]["scale"]).tolist()) if resizes else 512
    taken = f", of {side} pixels a side" if resizes else ""
    warnings.warn(
        f"The training data was not found, so it is taken to be 8-bit RGB pictures{taken}. "
        "With --data, the model file would know their size, values and pixel size.",
        stacklevel=2,
    )
    return ANY_PICTURE, (side, side)


def _classes_of(
    cfg: Config, metainfo: Mapping[str, Any], count: int
) -> tuple[list[str], list[list[int]]]:
    """As the checkpoint names them or, failing that, the config's dataset."""
    datasets = [part for part in dicts_in(cfg.get("test_dataloader")) if "pipeline" in part]
    datasets += [part for part in dicts_in(cfg.get("train_dataloader")) if "pipeline" in part]
    sources = [metainfo]
    for dataset in datasets:
        kind = (
            DATASETS.get(dataset["type"]) if isinstance(dataset["type"], str) else dataset["type"]
        )
        sources += [dataset.get("metainfo") or {}, getattr(kind, "METAINFO", {})]
    count = max(count, 2)
    named = next((x for x in sources if len(x.get("classes") or ()) == count), None)
    if named is None:
        raise InputError(
            name_of(cfg),
            f"neither it nor the checkpoint names {count} classes.",
            "Add --cfg-options test_dataloader.dataset.metainfo.classes=[background,mining].",
        )
    palette = named.get("palette") or ()
    palette = palette if len(palette) == count else default_palette(count)
    return [str(name) for name in named["classes"]], np.array(palette, int).tolist()
