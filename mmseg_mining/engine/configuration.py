"""Filling a config from a dataset folder, so that nobody edits one to use their own imagery."""

from collections.abc import Iterator
from pathlib import Path

from mmengine.config import Config, ConfigDict

from mmseg_mining.engine.adaptation_setup import fit_to_target, start_from_teacher, target_of
from mmseg_mining.engine.config_files import SHIPPED, load_config
from mmseg_mining.engine.distillation_setup import fit_second_modality
from mmseg_mining.files import PathLike
from mmseg_mining.io.benchmarks import CLASSES_BY_DATASET
from mmseg_mining.io.dataset_folder import SPLITS, Manifest
from mmseg_mining.preparation.checking import check_dataset

FOLDER_DATASETS = ("FolderDataset", "AdaptationDataset", *CLASSES_BY_DATASET)
PREPROCESSOR = "RasterPreprocessor"


def use_dataset(cfg: Config, root: PathLike) -> None:
    """Point a config at a dataset folder.

    A config written for one of mmseg's datasets also gets this package's pipelines, metric and
    overlays, since mmseg's own assume 8-bit BGR pictures.
    """
    classes = Manifest.read(Path(root)).classes
    base = load_config(SHIPPED / "_base_/datasets/folder.py")
    for split in SPLITS:
        loader = cfg.get(f"{split}_dataloader")
        kind = loader and loader.dataset.get("type")
        if split != "train" and kind != "FolderDataset" and CLASSES_BY_DATASET.get(kind) != classes:
            # Another dataset's scoring protocol does not apply.
            cfg[f"{split}_evaluator"] = base[f"{split}_evaluator"]
        if kind not in FOLDER_DATASETS:
            cfg[f"{split}_dataloader"] = _in_place_of(loader, base[f"{split}_dataloader"])
            if split != "train":
                cfg[f"{split}_cfg"] = cfg.get(f"{split}_cfg") or {}
            if split == "test":
                cfg.tta_pipeline = base.tta_pipeline
        cfg[f"{split}_dataloader"].dataset.update(type="FolderDataset", data_root=str(root))


def manifest_of(cfg: Config) -> Manifest | None:
    """The description of the folder that a config trains on or, failing that, tests on."""
    for split in ("train", "test"):
        loader = cfg.get(f"{split}_dataloader")
        if loader and loader.dataset.get("type") in FOLDER_DATASETS:
            return Manifest.read(Path(loader.dataset.data_root))
    return None


def fit_to_dataset(cfg: Config) -> None:
    """Give the model the classes, bands and normalisation of the config's dataset folder."""
    manifest = manifest_of(cfg)
    if manifest is None:
        return
    if target := target_of(cfg):
        fit_to_target(cfg, manifest, target)
        if cfg.get("teacher"):
            start_from_teacher(cfg, manifest)
    model = cfg.model.get("module", cfg.model)  # the network inside a test-time augmenter
    for head in _heads(model):
        head.num_classes = len(manifest.classes)
        if head.get("out_channels") != 1 or head.num_classes > 2:
            head.pop("out_channels", None)
    imagery = (target or manifest).imagery
    if len(imagery.bands) != model.backbone.get("in_channels", 3):
        model.backbone.in_channels = len(imagery.bands)

    if (model.get("data_preprocessor") or {}).get("type") != PREPROCESSOR:
        # Stock models may call `view`, which needs the usual memory format.
        model.data_preprocessor = {"type": PREPROCESSOR, "channels_last": False}
    aux = fit_second_modality(cfg, model, manifest)
    model.data_preprocessor.setdefault("mean", imagery.mean + (aux.mean if aux else []))
    model.data_preprocessor.setdefault("std", imagery.std + (aux.std if aux else []))

    is_whole = (model.get("test_cfg") or {}).get("mode", "whole") == "whole"
    if is_whole and any(max(tile.window[2:]) > manifest.tile_size for tile in manifest.tiles):
        side = manifest.tile_size  # ISPRS keeps its test tiles uncut, at up to 6000 pixels
        model.test_cfg = {"mode": "slide", "crop_size": (side,) * 2, "stride": (side * 3 // 4,) * 2}

    drawing = cfg.get("default_hooks", {}).get("visualization") or {}
    if drawing.get("type") != "OverlayHook":
        shared = {key: drawing[key] for key in ("draw", "show", "wait_time") if key in drawing}
        hooks = cfg.get("default_hooks", {})
        cfg.default_hooks = {**hooks, "visualization": {"type": "OverlayHook", **shared}}
    if not (target or manifest).tiles_of("val"):
        cfg.val_dataloader = cfg.val_evaluator = cfg.val_cfg = None


def require_sound_data(cfg: Config) -> None:
    """The quick part of `check`, on what the config trains on."""
    loader = cfg.train_dataloader
    if loader.dataset.get("type") in FOLDER_DATASETS:
        root = Path(loader.dataset.data_root)
        check_dataset(root, thorough=False).require_sound()
    if target := loader.dataset.get("target_root"):
        check_dataset(Path(target), thorough=False, with_masks=False).require_sound()


def _heads(model: ConfigDict) -> Iterator[ConfigDict]:
    for key in ("decode_head", "auxiliary_head"):
        heads = model.get(key) or []
        yield from heads if isinstance(heads, list) else [heads]


def _in_place_of(stock: ConfigDict | None, ours: ConfigDict) -> ConfigDict:
    """Our loader, with the batch and crop sizes of the training loader that it replaces."""
    if stock and ours.dataset.split == "train":
        ours.batch_size = stock.get("batch_size", ours.batch_size)
        crops = [t for t in stock.dataset.get("pipeline", []) if t["type"] == "RandomCrop"]
        for transform in ours.dataset.pipeline:
            if crops and transform["type"] == "RandomCrop":
                transform["crop_size"] = crops[0]["crop_size"]
    return ours
