"""Model files in a run: the teacher's at its start, and its own at the end."""

from dataclasses import replace
from pathlib import Path

import torch
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS, TRANSFORMS

from mmseg_mining import __version__
from mmseg_mining.engine.config import as_list, manifest_of, name_of, target_of
from mmseg_mining.engine.resuming import best_metrics
from mmseg_mining.engine.work_dir import BEST_CHECKPOINT
from mmseg_mining.errors import InputError
from mmseg_mining.io.dataset_folder import Manifest
from mmseg_mining.io.model_file import MODEL_FILE, ModelCard, write_model_file
from mmseg_mining.models.checkpoints import load_exactly, read_checkpoint, weights_in
from mmseg_mining.models.loading import (
    build_network,
    inference_config,
    inference_weights,
    load_model,
)


@HOOKS.register_module()
class ModelFileHook(Hook):
    """Write the final weights to `WORK_DIR/model.safetensors`, with all that prediction needs."""

    priority = "LOWEST"

    def __init__(self) -> None:
        self._jitter: dict[str, float] | None = None

    def before_run(self, runner: Runner) -> None:
        if not runner.cfg.get("train_cfg"):
            return
        manifest = manifest_of(runner.cfg)
        if manifest is None:
            runner.logger.warning(f"No {MODEL_FILE}: only a dataset folder describes its imagery.")
            return
        try:
            with torch.random.fork_rng(devices=[]):  # building a network draws its weights
                _try_model_file(runner, manifest)
        except Exception as error:  # any registered part may fail, in any way
            reason = error.cause if isinstance(error, InputError) else str(error)
            raise InputError(
                name_of(runner.cfg),
                f"would give a model file that predict cannot use: {reason}",
                "Correct the model's settings. Parts must be named as they are registered, and "
                "the classes, bands and preprocessor must fit the dataset.",
            ) from error

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._jitter = checkpoint.get("meta", {}).get("jitter")

    def before_train(self, runner: Runner) -> None:
        earlier, self._jitter = self._jitter, _jitter_of(runner.train_dataloader.dataset)
        if runner.iter and self._jitter:
            # A resumed network is known to bear only what all of its training had.
            self._jitter = earlier and {k: min(x, earlier[k]) for k, x in self._jitter.items()}

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        checkpoint["meta"]["jitter"] = self._jitter

    @master_only
    def after_train(self, runner: Runner) -> None:
        manifest = manifest_of(runner.cfg)
        if manifest is None:
            return
        if self._jitter:
            runner.record["jitter"] = self._jitter
        weights = inference_weights(runner.network, runner.network.state_dict())
        path = Path(runner.work_dir) / MODEL_FILE
        arrays = {key: value.cpu().contiguous().numpy() for key, value in weights.items()}
        write_model_file(path, arrays, _card(runner, manifest))
        kept = "best" if "best" in runner.record else "last"
        runner.logger.info(f"Wrote the {kept} weights to the model file {path}")


def _jitter_of(dataset: object) -> dict[str, float] | None:
    for transform in getattr(getattr(dataset, "pipeline", None), "transforms", []):
        if isinstance(transform, TRANSFORMS.get("RandomRadiometry")):
            return {"gain": 1 + float(transform.brightness), "offset": float(transform.offset)}
    return None


def _card(runner: Runner, manifest: Manifest) -> ModelCard:
    preprocessor, test_cfg = runner.network.data_preprocessor, runner.network.test_cfg or {}
    bands = len(manifest.imagery.bands)
    return ModelCard(
        config=inference_config(runner.cfg.model),
        classes=manifest.classes,
        palette=manifest.palette,
        imagery=replace(
            (target_of(runner.cfg) or manifest).imagery,
            mean=preprocessor.mean.flatten().tolist()[:bands],
            std=preprocessor.std.flatten().tolist()[:bands],
        ),
        aux=manifest.aux if len(preprocessor.mean) > bands else None,
        window=max(test_cfg["crop_size"])
        if test_cfg.get("mode") == "slide"
        else manifest.tile_size,
        training={
            "config": Path(runner.cfg.filename or "").stem,
            "steps": runner.iter,
            "seed": runner.seed,
            "version": __version__,
            **runner.record,
        },
    )


@torch.no_grad()
def _try_model_file(runner: Runner, manifest: Manifest) -> None:
    """Do in memory what `predict` will: read the card, build its network, and map a window."""
    path, trained = Path(MODEL_FILE), runner.network
    card = ModelCard.parse(path, _card(runner, manifest).metadata())
    network = build_network(card, inference_weights(trained, trained.state_dict()), path)
    device = next(trained.parameters()).device
    preprocessor = network.to(device).data_preprocessor
    side = card.window + -card.window % preprocessor.size_divisor
    bands = len(card.imagery.bands) + (len(card.aux.imagery.bands) if card.aux else 0)
    inputs = preprocessor.as_inputs(torch.zeros(1, bands, side, side, device=device))
    classes = max(network.encode_decode(inputs, [{"img_shape": (side, side)}]).shape[1], 2)
    if classes != len(card.classes):
        raise ValueError(f"it has {classes} classes, and the dataset has {len(card.classes)}.")

    imported = as_list((runner.cfg.get("custom_imports") or {}).get("imports"))
    modules = {type(module).__module__ for module in network.modules()}
    for name in imported:
        is_used = any(f"{module}.".startswith(f"{name}.") for module in modules)
        if is_used and name.split(".")[0] not in ("mmseg_mining", "mmpretrain"):
            runner.logger.warning(
                f"A model file imports nothing. To map with this one, import {name} in Python, "
                "and call mmseg_mining.apis.predict."
            )


@HOOKS.register_module()
class BestWeightsHook(Hook):
    """With `save_best`, load the best checkpoint at the end: the first metric's, of several."""

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        for name in best_metrics(runner):
            if metrics and name not in (*metrics, "auto"):
                raise InputError(
                    f"save_best={name}", "is not a score.", f"Choose from: {', '.join(metrics)}."
                )

    @master_only
    def after_train(self, runner: Runner) -> None:
        if not (names := best_metrics(runner)):
            return
        suffix = f"_{names[0]}" if len(names) > 1 else ""
        path = runner.message_hub.get_info(f"best_ckpt{suffix}")
        if path is None:
            runner.logger.error("save_best had no validation score, so the last weights are kept.")
            return
        checkpoint = read_checkpoint(path, runner.cfg.get("trust_checkpoints", False))
        load_exactly(runner.network, weights_in(checkpoint), path)
        metric = names[0]
        if metric == "auto" and (named := BEST_CHECKPOINT.fullmatch(Path(path).name)):
            metric = named["metric"]
        score = float(runner.message_hub.get_info(f"best_score{suffix}"))
        step = checkpoint["meta"]["iter"]
        runner.record["best"] = {"metric": metric, "score": score, "step": step}
        runner.logger.info(f"Keeping the best weights: {metric} was {score:.2f} at step {step}")


@HOOKS.register_module()
class TeacherHook(Hook):
    """Load the model file that the config's `teacher` names."""

    def before_train(self, runner: Runner) -> None:
        runner.network.set_teacher(load_model(runner.cfg.teacher)[0])
