"""Model files in a run: the teacher's at its start, and its own at the end."""

from dataclasses import replace
from pathlib import Path

import torch
from mmengine.dist import master_only
from mmengine.hooks import EMAHook, Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS, TRANSFORMS

from mmseg_mining.engine.config_files import as_list, name_of
from mmseg_mining.engine.fitting import manifest_of
from mmseg_mining.engine.packing import checked_card, describe_model, save_model, weights_for
from mmseg_mining.engine.resuming import best_metrics
from mmseg_mining.engine.work_dir import BEST_CHECKPOINT
from mmseg_mining.errors import InputError
from mmseg_mining.io.model_file import MODEL_FILE, ModelCard
from mmseg_mining.models.checkpoints import load_exactly, read_checkpoint, weights_in
from mmseg_mining.models.devices import move_to
from mmseg_mining.models.loading import load_model, part_classes

CALIBRATIONS = "calibrations"


@HOOKS.register_module()
class ModelFileHook(Hook):
    """Write the final weights to `WORK_DIR/model.safetensors`, with all that prediction needs.

    Each checkpoint gets the model file's card too, so that `pack` needs no dataset.
    """

    priority = "LOWEST"

    def __init__(self) -> None:
        self._card: ModelCard | None = None
        self._jitter: dict[str, float] | None = None

    def before_run(self, runner: Runner) -> None:
        if not runner.cfg.get("train_cfg"):
            return
        try:
            with torch.random.fork_rng(devices=[]):  # building a network draws its weights
                card = describe_model(runner.cfg, runner.network.data_preprocessor)
                weights = weights_for(card, runner.network)
                self._card = checked_card(card, weights, runner.device)
        except Exception as error:  # any registered part may fail, in any way
            reason = error.cause if isinstance(error, InputError) else str(error)
            if manifest_of(runner.cfg) is None:  # the run may be for mmseg's own tools
                runner.logger.warning(f"This run will end with no {MODEL_FILE}: {reason}")
                return
            raise InputError(
                name_of(runner.cfg),
                f"would give a model file that predict cannot use: {reason}",
                "Correct the model's settings. Parts must be named as they are registered, and "
                "the classes, bands and preprocessor must fit the dataset.",
            ) from error
        _warn_of_own_modules(runner, card)

    def after_load_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self._jitter = checkpoint.get("meta", {}).get("jitter")

    def before_train(self, runner: Runner) -> None:
        earlier, self._jitter = self._jitter, _jitter_of(runner.train_dataloader.dataset)
        if runner.iter and self._jitter:
            # A resumed network is known to bear only what all of its training had.
            self._jitter = earlier and {k: min(x, earlier[k]) for k, x in self._jitter.items()}

    def after_val_epoch(self, runner: Runner, metrics: dict[str, float] | None = None) -> None:
        if metrics and "temperature" in metrics:
            names = {"temperature": "temperature", "error": "ECE.calibrated", "error_before": "ECE"}
            fitted = {name: round(metrics[key], 3) for name, key in names.items()}
            # The hub goes into checkpoints, and the weights that are kept may be from any step.
            earlier = runner.message_hub.get_info(CALIBRATIONS) or {}
            runner.message_hub.update_info(CALIBRATIONS, {**earlier, runner.iter: fitted})

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        checkpoint["meta"]["jitter"] = self._jitter
        if self._card:
            checkpoint["meta"]["card"] = self._with_record(self._card, runner).metadata()

    @master_only
    def after_train(self, runner: Runner) -> None:
        step = runner.record.get("best", {}).get("step", runner.iter)
        if fitted := (runner.message_hub.get_info(CALIBRATIONS) or {}).get(step):
            runner.record["calibration"] = fitted
        for hook in runner.hooks:
            if isinstance(hook, EMAHook) and "best" not in runner.record:
                hook.before_val_epoch(runner)  # which swaps in the weights that were validated
        if self._card:
            path = Path(runner.work_dir) / MODEL_FILE
            card = self._with_record(self._card, runner)
            save_model(path, weights_for(card, runner.network), card)
            kept = "best" if "best" in runner.record else "last"
            runner.logger.info(f"Wrote the {kept} weights to the model file {path}")

    def _with_record(self, card: ModelCard, runner: Runner) -> ModelCard:
        jitter = {"jitter": self._jitter} if self._jitter else {}
        record = {"steps": runner.iter, "seed": runner.seed, **runner.record, **jitter}
        if manifest_of(runner.cfg):  # a checkpoint may have brought its own normalisation
            card = card.with_normalisation(*runner.network.data_preprocessor.statistics)
        return replace(card, training=card.training | record)


def _jitter_of(dataset: object) -> dict[str, float] | None:
    for transform in getattr(getattr(dataset, "pipeline", None), "transforms", []):
        if isinstance(transform, TRANSFORMS.get("RandomRadiometry")):
            return {"gain": 1 + float(transform.brightness), "offset": float(transform.offset)}
    return None


def _warn_of_own_modules(runner: Runner, card: ModelCard) -> None:
    modules = {part.__module__ for part in part_classes(card.config)}
    for name in as_list((runner.cfg.get("custom_imports") or {}).get("imports")):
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
        runner.network.set_teacher(move_to(load_model(runner.cfg.teacher).network, runner.device))
