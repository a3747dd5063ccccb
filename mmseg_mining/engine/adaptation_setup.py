"""Pointing a config at the unlabelled target that it adapts to."""

from pathlib import Path

from mmengine.config import Config

from mmseg_mining.engine.networks import checked_config
from mmseg_mining.errors import InputError
from mmseg_mining.io.dataset_folder import Manifest
from mmseg_mining.io.model_file import ModelCard


def target_of(cfg: Config) -> Manifest | None:
    """The target's description, if the config trains towards one."""
    if "target" not in cfg or not cfg.get("train_dataloader"):
        return None
    if not cfg.target:
        raise InputError(
            cfg.filename or "The config",
            "adapts to a target, but has none.",
            "Make one with 'mmseg-mining prepare IMAGES --out TARGET', and give it with --target.",
        )
    return Manifest.read(Path(cfg.target))


def fit_to_target(cfg: Config, source: Manifest, target: Manifest) -> None:
    """Train on both, and validate on the target if it has labels for that."""
    root = Path(cfg.target)
    if len(target.imagery.bands) != len(source.imagery.bands):
        raise InputError(
            root,
            f"has {len(target.imagery.bands)} band(s), and the source {len(source.imagery.bands)}.",
            "Prepare both with the same bands.",
        )
    loader = cfg.train_dataloader
    loader.dataset.update(type="AdaptationDataset", target_root=str(root), **cfg.target_pipelines)

    held_out = target.tiles_of("val")
    if cfg.get("val_dataloader") and held_out and all(t.mask_path(root).exists() for t in held_out):
        if len(target.classes) != len(source.classes):
            raise InputError(
                root,
                f"has the classes {target.classes}, but the source has {source.classes}.",
                "Prepare it with the source's classes, or without --labels.",
            )
        cfg.val_dataloader.dataset.update(type="FolderDataset", data_root=str(root))
    else:
        # The source's own tiles are in other units than the network now takes.
        cfg.val_dataloader = cfg.val_evaluator = cfg.val_cfg = None


def start_from_teacher(cfg: Config, source: Manifest) -> None:
    """Self-train the network of a model file, in place of the config's own."""
    path = Path(cfg.teacher)
    card = ModelCard.read(path)
    card.require_fit(path, source)
    if card.aux or card.config["decode_head"].get("out_channels") == 1:
        raise InputError(
            path, "takes a second modality, or has a single logit.", "Adapt another model."
        )
    network = {key: value for key, value in checked_config(card, path).items() if key != "type"}
    for key in ("mean", "std"):
        network["data_preprocessor"].pop(key, None)
    cfg.model = {**cfg.model, "neck": None, "auxiliary_head": None, **network, "warm_up": 0}
    cfg.load_from = str(path)
