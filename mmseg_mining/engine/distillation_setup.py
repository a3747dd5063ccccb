"""Giving MPLNet's teacher and student what each needs of a dataset folder."""

from pathlib import Path

from mmengine.config import Config, ConfigDict

from mmseg_mining.errors import InputError
from mmseg_mining.io.dataset_folder import SPLITS, Manifest
from mmseg_mining.io.imagery import Imagery
from mmseg_mining.io.model_file import ModelCard


def fit_second_modality(cfg: Config, model: ConfigDict, manifest: Manifest) -> Imagery | None:
    """Have it loaded wherever a teacher looks, and return it if the model is that teacher."""
    is_student = model.type == "MPLNetDistiller"
    if is_student:
        teacher = _teacher_of(cfg, manifest)
        model.teacher_channels = teacher.config["backbone"]["out_channels"]
        splits = ["train"] if teacher.aux else []
    else:
        # 0 is the explicit way to feed the image twice.
        is_teacher = model.backbone.type == "TwoStreamResNet"
        splits = list(SPLITS) if is_teacher and model.backbone.get("aux_channels") != 0 else []
    loaders = [loader for split in splits if (loader := cfg.get(f"{split}_dataloader"))]
    if not loaders:
        return None
    if manifest.aux is None:
        raise InputError(
            loaders[0].dataset.data_root,
            "has no second modality, and the teacher needs one.",
            "Prepare it with --aux RASTERS or --aux-bands. To train a teacher that sees the image "
            "twice, add --cfg-options model.backbone.aux_channels=0.",
        )
    for loader in loaders:
        loader.dataset.with_aux = True
    if is_student:
        return None
    model.backbone.aux_channels = len(manifest.aux.imagery.bands)
    return manifest.aux.imagery


def _teacher_of(cfg: Config, manifest: Manifest) -> ModelCard:
    remedy = "Train a teacher config first, and give its model.safetensors with --teacher."
    if not cfg.get("teacher"):
        raise InputError(cfg.filename or "The config", "distils a teacher, but has none.", remedy)
    card = ModelCard.read(Path(cfg.teacher))
    if card.config["backbone"]["type"] != "TwoStreamResNet":
        raise InputError(cfg.teacher, "is not an MPLNet teacher.", remedy)
    card.require_fit(Path(cfg.teacher), manifest)
    return card
