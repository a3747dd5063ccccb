"""Training and testing, on MMEngine's Runner."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmseg.registry import RUNNERS

import mmseg_mining.register  # noqa: F401
from mmseg_mining.engine.config import Scoring, resolve_config
from mmseg_mining.engine.config_files import load_config
from mmseg_mining.engine.networks import load_model
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.io.model_file import MODEL_FILE

__all__ = ["load_config", "load_model", "test", "train"]


def train(
    config: PathLike,
    data: PathLike | None = None,
    work_dir: PathLike | None = None,
    *,
    teacher: PathLike | None = None,
    target: PathLike | None = None,
    resume: bool = False,
    overwrite: bool = False,
    amp: bool = False,
    seed: int | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    launcher: str = "none",
) -> Path:
    """Train a model, and return the path of its model file.

    Args:
        config: A config file, or the name of a shipped config.
        data: A dataset folder, in place of the config's own data.
        work_dir: Where logs and weights go. By default `work_dirs/<config name>`.
        teacher: The model file of the teacher, for a config that distils one. For a
            self-training config, the model to adapt.
        target: The dataset folder to adapt to, for a config that does.
        resume: Carry on from the newest checkpoint in `work_dir`, if it has one. The schedule
            and the optimiser's settings are those given now.
        overwrite: Replace the run in `work_dir`.
        amp: Use mixed precision: float16 on a GPU, bfloat16 on the CPU.
        seed: In place of the config's.
        cfg_options: Settings with dotted keys, which win over the config and the dataset.
        launcher: 'none', 'pytorch', 'slurm' or 'mpi'.
    """
    if resume and overwrite:
        raise InputError("--resume and --overwrite", "contradict each other.", "Give one of them.")
    flags = {"resume": resume or None, "overwrite": overwrite or None, "randomness.seed": seed}
    options = _with_flags(cfg_options, work_dir, launcher, flags)
    cfg = resolve_config(config, options, data=data, target=target, teacher=teacher, amp=amp)
    if not cfg.get("train_cfg"):
        raise InputError(
            config, "has no training schedule.", "Add one to its _base_, as the shipped configs do."
        )
    RUNNERS.build(cfg).train()
    return Path(cfg.work_dir) / MODEL_FILE


def test(
    config: PathLike,
    checkpoint: PathLike,
    data: PathLike | None = None,
    work_dir: PathLike | None = None,
    *,
    split: str = "test",
    evaluator: Sequence[Mapping[str, Any]] | None = None,
    tta: bool = False,
    out: PathLike | None = None,
    show: bool = False,
    show_dir: PathLike | None = None,
    wait_time: float = 2,
    cfg_options: Mapping[str, Any] | None = None,
    launcher: str = "none",
) -> dict[str, float]:
    """Score a model, and return its metrics in per cent.

    Args:
        config: The config that the model was trained with.
        checkpoint: A model file or a checkpoint.
        data: A dataset folder, in place of the config's own data.
        work_dir: Where the log and the scores go. By default `work_dirs/<config name>`.
        split: The split of the dataset folder to score.
        evaluator: Metrics, as mmengine describes them, in place of the config's.
        tta: Average the predictions for flipped copies of each tile.
        out: A folder for the predicted masks.
        show: Open each prediction in a window, for `wait_time` seconds.
        show_dir: A folder for pictures of the predictions.
        wait_time: See `show`.
        cfg_options: Settings with dotted keys, which win over the config and the dataset.
        launcher: 'none', 'pytorch', 'slurm' or 'mpi'.
    """
    scoring = Scoring(str(checkpoint), split, evaluator, tta, out, show, show_dir, wait_time)
    options = _with_flags(cfg_options, work_dir, launcher, {})
    return RUNNERS.build(resolve_config(config, options, data=data, scoring=scoring)).test()


def _with_flags(
    options: Mapping[str, Any] | None,
    work_dir: PathLike | None,
    launcher: str,
    flags: Mapping[str, Any],
) -> dict[str, Any]:
    """A flag that was given is one more option."""
    flags = {**flags, "work_dir": work_dir and str(work_dir), "launcher": launcher}
    return {**(options or {}), **{key: x for key, x in flags.items() if x is not None}}
