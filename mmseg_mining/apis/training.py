"""Training and testing, on MMEngine's Runner."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmseg.registry import RUNNERS

import mmseg_mining.register  # noqa: F401
from mmseg_mining.engine.config_files import load_config
from mmseg_mining.engine.configuration import manifest_of, use_dataset
from mmseg_mining.engine.networks import checked_config, inference_config, load_model
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.io.model_file import MODEL_FILE, ModelCard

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
        resume: Carry on from the newest checkpoint in `work_dir`, if it has one.
        overwrite: Replace the run in `work_dir`.
        amp: Use mixed precision: float16 on a GPU, bfloat16 on the CPU.
        seed: In place of the config's.
        cfg_options: Settings to override, with dotted keys.
        launcher: 'none', 'pytorch', 'slurm' or 'mpi'.
    """
    if resume and overwrite:
        raise InputError("--resume and --overwrite", "contradict each other.", "Give one of them.")
    cfg = _configure(config, data, work_dir, cfg_options, launcher)
    if not cfg.get("train_cfg"):
        raise InputError(
            config, "has no training schedule.", "Add one to its _base_, as the shipped configs do."
        )
    if teacher:
        if "teacher" not in cfg:
            raise InputError(
                config, "takes no teacher.", "Use a student config, such as mplnet_quick."
            )
        cfg.teacher = str(teacher)
    if target:
        if "target" not in cfg:
            raise InputError(
                config, "takes no target.", "Use one that adapts, such as selftrain_quick."
            )
        cfg.target = str(target)
    cfg.resume = resume or cfg.get("resume", False)
    if overwrite:
        cfg.overwrite = True
    if amp and cfg.optim_wrapper.get("type", "OptimWrapper") == "OptimWrapper":
        cfg.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
    if seed is not None:
        cfg.merge_from_dict({"randomness.seed": seed})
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
        cfg_options: Settings to override, with dotted keys.
        launcher: 'none', 'pytorch', 'slurm' or 'mpi'.
    """
    cfg = _configure(config, data, work_dir, cfg_options, launcher)
    for key in ("dataloader", "cfg", "evaluator"):
        cfg[f"train_{key}"] = cfg[f"val_{key}"] = None
    cfg.merge_from_dict({"optim_wrapper": None, "param_scheduler": None, "resume": False})
    cfg.model, cfg.load_from = inference_config(cfg.model), str(checkpoint)
    if evaluator:
        cfg.test_evaluator = list(evaluator)
    if split != "test":
        cfg.test_dataloader.dataset.split = split
    if (manifest := manifest_of(cfg)) and Path(checkpoint).suffix == ".safetensors":
        card = ModelCard.read(Path(checkpoint))
        card.require_fit(Path(checkpoint), manifest)
        if "target" in cfg and "teacher" in cfg:
            # Self-training may have adapted another network than the config's own.
            cfg.model = checked_config(card, Path(checkpoint))
    if tta:
        cfg.test_dataloader.dataset.pipeline = cfg.tta_pipeline
        cfg.model = {**cfg.get("tta_model", {"type": "SegTTAModel"}), "module": cfg.model}
    if out:
        metrics = cfg.test_evaluator
        (metrics[0] if isinstance(metrics, list) else metrics)["output_dir"] = str(out)
    if show or show_dir:
        options = {"draw": True, "show": show, "wait_time": wait_time}
        cfg.merge_from_dict({"default_hooks.visualization": options})
    if show_dir:
        cfg.merge_from_dict({"visualizer.save_dir": str(show_dir)})
    return RUNNERS.build(cfg).test()


def _configure(
    config: PathLike,
    data: PathLike | None,
    work_dir: PathLike | None,
    options: Mapping[str, Any] | None,
    launcher: str,
) -> Config:
    cfg = load_config(config, options)
    if "model" not in cfg:
        raise InputError(
            config, "describes no model.", "Give a whole config, not one of its bases."
        )
    if data is not None:
        use_dataset(cfg, data)
    cfg.work_dir = str(work_dir or cfg.get("work_dir") or Path("work_dirs", Path(config).stem))
    cfg.launcher = launcher
    cfg.setdefault("default_scope", "mmseg")
    cfg.setdefault("runner_type", "MiningRunner")
    return cfg
