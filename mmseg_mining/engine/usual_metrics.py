"""The metrics that a dataset folder gets beside its config's own."""

from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmseg_mining.classes import road_class
from mmseg_mining.engine.config_files import as_list
from mmseg_mining.engine.fitting import folder_of
from mmseg_mining.io.dataset_folder import Manifest
from mmseg_mining.io.model_file import ModelCard


def with_usual_metrics(cfg: Config, split: str) -> Any:
    """The config's `val_evaluator` or `test_evaluator`, with those of them that it lacks."""
    given, root = cfg.get(f"{split}_evaluator"), folder_of(cfg.get(f"{split}_dataloader"))
    own = as_list(given)
    if not (root and own and all(isinstance(x, dict) and "metrics" not in x for x in own)):
        return given
    usual: list[dict[str, Any]] = []
    if split == "val":
        # A target's labels are for looking on, and must leave no trace in the model.
        usual += [] if cfg.get("target") else [{"type": "CalibrationMetric", "temperature": "fit"}]
    else:
        tested, manifest = Path(cfg.get("load_from") or ""), Manifest.read(root)
        if "module" not in cfg.model:  # averaging over flips gives probabilities, and no logits
            card = ModelCard.read(tested) if tested.suffix == ".safetensors" else None
            usual.append({"type": "CalibrationMetric", "temperature": card and card.temperature})
        is_of_mines = manifest.classes[0] == "background" and not road_class(manifest.classes)
        if is_of_mines and manifest.imagery.pixel_size:
            usual.append({"type": "SiteMetric", "data_root": str(root)})
    return [*own, *(x for x in usual if x["type"] not in [metric.get("type") for metric in own])]
