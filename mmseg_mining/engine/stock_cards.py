"""The model card of a config that brings its own dataset class and pipelines."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config, ConfigDict
from mmseg.registry import DATASETS
from torch import nn

from mmseg_mining.classes import default_palette
from mmseg_mining.engine.config_files import datasets_in, name_of
from mmseg_mining.engine.fitting import PREPROCESSOR
from mmseg_mining.engine.model_settings import heads_of, needs_whole_crops
from mmseg_mining.engine.stock_data import list_dataset, measure_preprocessing, pipeline_for_testing
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.io.bands import RGB
from mmseg_mining.io.model_file import ModelCard
from mmseg_mining.io.stored import Imagery
from mmseg_mining.models import RasterPreprocessor
from mmseg_mining.models.loading import inference_config
from mmseg_mining.preparation.converters.mmseg import list_pictures, survey_pictures

# With no data to look at: a picture may hold any 8-bit value.
ANY_PICTURE = Imagery([1, 2, 3], list(RGB), 3, "uint8", [[0, 255]] * 3, [255] * 3, [64] * 3, None)
# mmseg gives a model in `whole` mode each picture whole. Past this side, that takes gigabytes.
WHOLE_WINDOW = 1024


def describe_stock(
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
    datasets = datasets_in([cfg.get("test_dataloader"), cfg.get("train_dataloader")])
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
