"""Batch norm for batches of one."""

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def allow_batch_of_one(model: nn.Module) -> None:
    """Let batch norms use their running statistics when a channel has a single value.

    That is what a batch of one leaves after global pooling, and torch refuses to train on it.
    SyncBN is left alone, since it sees the other processes' values too.
    """
    for module in model.modules():
        is_local = isinstance(module, _BatchNorm) and not isinstance(module, nn.SyncBatchNorm)
        if is_local and "paused" not in module.__dict__:
            module.__dict__["paused"] = False
            module.register_forward_pre_hook(_pause_for_single_value)
            module.register_forward_hook(_unpause)


def _pause_for_single_value(norm: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    if norm.training and inputs[0].numel() == inputs[0].shape[1]:
        norm.__dict__.update(training=False, paused=True)


def _unpause(norm: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    if norm.paused:
        norm.__dict__.update(training=True, paused=False)
