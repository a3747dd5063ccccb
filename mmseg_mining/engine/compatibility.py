"""What mmengine lacks on a CPU, and what differs on OpenMMLab's stack, with its torch 2.1."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice, repeat
from typing import Any

import torch
from mmengine.dataset import InfiniteSampler
from mmengine.optim import OptimWrapper
from mmseg.models.losses import CrossEntropyLoss, cross_entropy
from mmseg.registry import OPTIM_WRAPPERS
from torch import Tensor, nn


def without_missing_options(optim_wrapper: dict) -> dict:
    """Fused optimisers reached the CPU in torch 2.4. They differ from the others in speed alone."""
    if torch.__version__ >= "2.4" or "optimizer" not in optim_wrapper:
        return optim_wrapper
    optimizer = {key: value for key, value in optim_wrapper["optimizer"].items() if key != "fused"}
    return {**optim_wrapper, "optimizer": optimizer}


def fix_class_weights(model: nn.Module) -> None:
    """Make a cross-entropy with class weights their weighted mean, as PyTorch's is.

    The default stack's fails with `avg_non_ignore`, and OpenMMLab's on any ignored pixel.
    """
    losses: list[Any] = [part for part in model.modules() if isinstance(part, CrossEntropyLoss)]
    for loss in losses:
        if loss.cls_criterion is cross_entropy and loss.class_weight is not None:
            loss.cls_criterion = _weighted_cross_entropy


def _weighted_cross_entropy(logits: Tensor, labels: Tensor, weight: Any, **options: Any) -> Tensor:
    if options["avg_factor"] is None and options["reduction"] == "mean":
        counted = labels[labels != options["ignore_index"]]
        options["avg_factor"] = options["class_weight"].float()[counted].sum()
    return cross_entropy(logits, labels, weight, **options)


def skip_trained_batches(loop: Any) -> None:
    """Resume where the sampler left off. OpenMMLab's loop would load every earlier batch."""
    batches, loader = getattr(loop, "dataloader_iterator", None), loop.dataloader
    if batches is None or hasattr(batches, "skip_iter"):
        return
    if isinstance(sampler := loader.sampler, InfiniteSampler):
        sampler.indices = islice(sampler._indices_of_rank(), loop.iter * loader.batch_size, None)
        loop.dataloader_iterator = chain(repeat(None, loop.iter), type(batches)(loader))


@OPTIM_WRAPPERS.register_module()
class CpuAmpOptimWrapper(OptimWrapper):
    """Autocast to bfloat16, which has float32's range and so needs no loss scaling."""

    @contextmanager
    def optim_context(self, model: nn.Module) -> Iterator[None]:
        with super().optim_context(model), torch.autocast("cpu", torch.bfloat16):
            yield
