"""Weights from before the quick configs had a bottleneck and frozen levels."""

from collections.abc import Mapping
from pathlib import Path

from mmengine.config import Config
from torch import Tensor

from mmseg_mining.files import PathLike
from mmseg_mining.models.checkpoints import read_checkpoint, weights_in
from mmseg_mining.models.loading import dicts_in


def fit_to_earlier_run(cfg: Config, source: PathLike | None, is_resumed: bool) -> None:
    """Take out of the config whichever of the two the weights in `source` were trained without."""
    if not (source and Path(source).is_file() and (_narrow_necks(cfg) or cfg.get("frozen_levels"))):
        return
    checkpoint = read_checkpoint(source, cfg.get("trust_checkpoints", False))
    fit_neck(cfg, weights_in(checkpoint))
    # Its optimiser has a state for every parameter.
    if is_resumed and "frozen_levels" not in checkpoint.get("meta", {}).get("cfg", ""):
        cfg.pop("frozen_levels", None)


def fit_neck(cfg: Config, weights: Mapping[str, Tensor]) -> None:
    """Take the bottleneck out, if the weights have a side path without one."""
    parts = {".".join(key.split(".")[:2]) for key in weights}
    if parts & {"neck.wmfe", "neck.dfaf", "decode_head.align"} and "neck.narrow" not in parts:
        for neck in _narrow_necks(cfg):
            del neck["bottleneck"]


def _narrow_necks(cfg: Config) -> list[dict]:
    return [x for x in dicts_in(cfg.model) if x.get("type") == "SWDFNeck" and x.get("bottleneck")]
