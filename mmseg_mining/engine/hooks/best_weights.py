"""Ending a run on its best weights."""

from pathlib import Path

from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_mining.engine.checkpoints import load_exactly, read_checkpoint, weights_in
from mmseg_mining.engine.resuming import best_metrics
from mmseg_mining.engine.work_dir import BEST_CHECKPOINT
from mmseg_mining.errors import InputError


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
