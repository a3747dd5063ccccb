"""Hooks that every run has, to keep its checkpoints and scores valid."""

from typing import Any

import torch
from mmengine.dist import broadcast
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS

from mmseg_mining.errors import DivergedError

MOST_OVERFLOWS = 10  # in a row


@HOOKS.register_module()
class FiniteLossHook(Hook):
    """Check the loss at every step, and the weights whenever they are saved.

    In float16, the loss scaler skips a step that overflows. The running statistics of that step
    are then put back, since they would hold NaN for good.
    """

    priority = "VERY_HIGH"

    def before_train(self, runner: Runner) -> None:
        scaler = getattr(runner.optim_wrapper, "loss_scaler", None)
        self._skips_steps, self._overflows = bool(scaler and scaler.is_enabled()), 0
        self._kept = [buffer.clone() for buffer in self._statistics(runner)]

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        buffers = self._statistics(runner)
        if torch.isfinite(outputs["loss"]):
            self._overflows, copies = 0, (self._kept, buffers)
        elif self._skips_steps and self._overflows < MOST_OVERFLOWS:
            runner.logger.warning(f"Step {runner.iter + 1} overflowed float16, and was skipped.")
            self._overflows, copies = self._overflows + 1, (buffers, self._kept)
        else:
            raise _diverged(runner, "the loss is")
        if buffers:
            torch._foreach_copy_(*copies)

    def _statistics(self, runner: Runner) -> list[torch.Tensor]:
        buffers = runner.model.buffers() if self._skips_steps else ()
        return [buffer for buffer in buffers if buffer.dtype == torch.float32]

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
