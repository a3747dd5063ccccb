"""What a config written for one of mmseg's own datasets says of its data."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch
from affine import Affine
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import DefaultScope
from mmseg.registry import DATASETS
from torch import nn

import mmseg_mining.datasets  # noqa: F401
from mmseg_mining.classes import IGNORE
from mmseg_mining.engine.config_files import datasets_in, name_of
from mmseg_mining.errors import InputError
from mmseg_mining.geo.grid import Grid
from mmseg_mining.io.dataset_folder import SPLITS
from mmseg_mining.io.rasters import create_geotiff
from mmseg_mining.preparation.converters.mmseg import Listing, Pair


def list_dataset(cfg: Config, splits: Sequence[str] = SPLITS) -> Listing:
    """The files that the config's loaders read. One in several splits stays in the first."""
    pairs: dict[Path, Pair] = {}
    metainfo: dict[str, Any] = {}
    for split in splits:
        for settings in datasets_in(cfg.get(f"{split}_dataloader")):
            try:
                with DefaultScope.overwrite_default_scope("mmseg"):
                    dataset = DATASETS.build({**copy.deepcopy(settings), "pipeline": []})
            except Exception as error:  # any registered dataset may fail, in any way
                raise InputError(
                    name_of(cfg),
                    f"its {split} data cannot be listed ({type(error).__name__}: {error}).",
                    "Run this in the folder that the config's paths start from.",
                ) from error
            metainfo = metainfo or dataset.metainfo
            for sample in map(dataset.get_data_info, range(len(dataset))):
                image, mask = Path(sample["img_path"]), sample.get("seg_map_path")
                classes = _classes_of_values(sample, getattr(dataset, "ignore_index", IGNORE))
                pairs.setdefault(image, Pair(image, mask and Path(mask), split, classes))
    return Listing(list(pairs.values()), metainfo.get("classes"), metainfo.get("palette"))


def _classes_of_values(sample: dict, ignored: int) -> dict[int, int]:
    """As mmseg's `LoadAnnotations` reads a mask. Values that it leaves alone are not listed."""
    classes = np.arange(IGNORE + 1)
    if sample.get("reduce_zero_label"):
        classes = np.array([IGNORE, *range(IGNORE - 1), IGNORE])
    renamed = {**(sample.get("label_map") or {}), ignored: IGNORE}
    return {x: new for x, old in enumerate(classes.tolist()) if (new := renamed.get(old, old)) != x}


@dataclass(frozen=True)
class Preprocessing:
    """What a test pipeline and a preprocessor do to a picture, as `RasterPreprocessor` states it.

    Attributes:
        mean: For each of the file's bands, as is `std`.
        band_order: For each of the network's channels, the index of the band that it takes.
        size: The height and width that the picture is resized to.
    """

    mean: list[float]
    std: list[float]
    band_order: list[int]
    size: tuple[int, int]


def pipeline_for_testing(cfg: Config) -> list[dict]:
    """Without its labels. It is the one that `inference_model` takes, if the config has that."""
    datasets = datasets_in(cfg.get("test_dataloader"))
    pipeline = cfg.get("test_pipeline") or (datasets and datasets[0].pipeline)
    if not pipeline:
        raise InputError(name_of(cfg), "has no test pipeline.", "Give the whole config of the run.")
    return [step for step in pipeline if "Annotations" not in str(step["type"])]


def measure_preprocessing(
    cfg: Config, preprocessor: nn.Module, shape: tuple[int, int, int], dtype: str
) -> Preprocessing:
    """Pass flat pictures of (bands, H, W) through, and see what the network would get.

    Loaders, transforms and preprocessors each have their own ways to reorder and to scale bands.
    """
    step = {"uint8": 1, "uint16": 257}.get(dtype, 1 / 255 if "float" in dtype else 1)
    # Each band has its own levels, so that only one band lies on a line with each channel.
    levels = np.random.default_rng(0).integers(1, 128, (4, shape[0])) * step
    with DefaultScope.overwrite_default_scope("mmseg"), TemporaryDirectory() as folder:
        pipeline, path = Compose(pipeline_for_testing(cfg)), Path(folder, "probe.tif")
        outputs = []
        for flat in levels:
            _write_flat(path, flat, shape, dtype)
            sample = pipeline({"img_path": str(path), "seg_fields": []})
            size = sample["data_samples"].metainfo["img_shape"][:2]
            with torch.no_grad():
                inputs = preprocessor(pseudo_collate([sample]), False)["inputs"]
            outputs.append(inputs[0, :, 0, 0].tolist())

    mean, std, order = [0.0] * shape[0], [1.0] * shape[0], []
    for channel in np.transpose(outputs):
        fits = [abs(np.corrcoef(channel, band)[0, 1]) for band in levels.T if np.ptp(channel)]
        if not max(fits, default=0) > 1 - 1e-9:
            raise InputError(
                name_of(cfg),
                "its test pipeline does more to the values than reorder and scale the bands.",
                "Make that change to the imagery itself, and take the step out of the pipeline.",
            )
        order.append(band := int(np.argmax(fits)))
        line = np.polyfit(channel, levels[:, band], 1)
        std[band], mean[band] = (float(f"{x:.6g}") for x in line)
    return Preprocessing(mean, std, order, (int(size[0]), int(size[1])))


def _write_flat(path: Path, levels: np.ndarray, shape: tuple[int, int, int], dtype: str) -> None:
    bands, height, width = shape
    grid = Grid(height, width, Affine.identity(), None)
    layout = {"photometric": "rgb" if bands in (3, 4) else "minisblack", "compress": "none"}
    with create_geotiff(path, grid, bands, dtype, **layout) as raster:
        raster.write(np.broadcast_to(levels[:, None, None], shape).astype(dtype))
