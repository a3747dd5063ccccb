"""What differs between the default stack and OpenMMLab's, with its torch 2.1."""

import _codecs
import pickle
import tarfile
from collections import Counter, OrderedDict
from collections.abc import Mapping
from itertools import chain, islice, repeat
from types import SimpleNamespace
from typing import Any
from unittest.mock import Mock, patch

import torch
from mmengine.dataset import InfiniteSampler
from mmseg.models.losses import CrossEntropyLoss, cross_entropy
from torch import Tensor, nn

_torch_load = torch.load
_TENSOR_PARTS = {
    "_codecs.encode": _codecs.encode,
    "collections.Counter": Counter,
    "collections.OrderedDict": OrderedDict,
    "torch.Size": torch.Size,
    "torch._utils._rebuild_parameter": torch._utils._rebuild_parameter,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
}


def load_tensors(file: Any, stand_ins: Mapping[str, Any]) -> Any:
    """`torch.load`, for tensors, plain values and the dotted names in `stand_ins` alone."""
    if torch.__version__ >= "2.6":
        with torch.serialization.safe_globals([(x, name) for name, x in stand_ins.items()]):
            return _torch_load(file, "cpu", weights_only=True)

    # Before 2.6, `weights_only` takes no further names, and can be got round (CVE-2025-32434).
    class Unpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            if found := {**_TENSOR_PARTS, **stand_ins}.get(f"{module}.{name}"):
                return found
            raise pickle.UnpicklingError(f"{module}.{name} is not allowed")

    module = SimpleNamespace(
        __name__=__name__, Unpickler=Unpickler, load=lambda f, **_: Unpickler(f).load()
    )
    # torch would open TorchScript and tar files without the unpickler.
    refuse = Mock(side_effect=pickle.UnpicklingError("TorchScript and tar are not allowed"))
    with patch("torch.jit.load", refuse), patch.object(tarfile.TarFile, "extract", refuse):
        return _torch_load(file, "cpu", pickle_module=module, weights_only=False)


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
