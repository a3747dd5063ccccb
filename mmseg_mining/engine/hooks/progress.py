"""Telling a model how far training has come."""

from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS


@HOOKS.register_module()
class ProgressHook(Hook):
    """Keep `progress`, from 0 to 1, up to date in a model that has it."""

    priority = "VERY_HIGH"

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        if hasattr(runner.network, "progress"):
            runner.network.progress = runner.iter / runner.max_iters
