"""Hooks that every run has, to keep its checkpoints and scores valid."""

from typing import Any

import torch
from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_mining.errors import DivergedError


@HOOKS.register_module()
class FiniteLossHook(Hook):
    """Check the loss at every step, and the weights whenever they are saved."""

    priority = "VERY_HIGH"

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        if not torch.isfinite(outputs["loss"]):
            raise _diverged(runner, "the loss is")

    def before_save_checkpoint(self, runner: Runner, checkpoint: dict) -> None:
        self.after_train(runner)

    def after_train(self, runner: Runner) -> None:
        if not all(parameter.isfinite().all() for parameter in runner.model.parameters()):
            raise _diverged(runner, "the weights are")


def _diverged(runner: Runner, what: str) -> DivergedError:
    return DivergedError(
        runner.work_dir,
        f"{what} not finite at step {runner.iter + 1}. Earlier checkpoints are untouched.",
        "Train with a lower optim_wrapper.optimizer.lr, or --resume without --amp.",
    )


@HOOKS.register_module()
class SharedBuffersHook(Hook):
    """Hand out the first process's batch-norm statistics: they are the ones that get saved."""

    def before_val(self, runner: Runner) -> None:
        for buffer in runner.model.buffers():
            broadcast(buffer)
