"""Reading weights without running code from them, and loading them without silent gaps."""

import _codecs
import pickle
import re
import tarfile
from collections import Counter, OrderedDict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from mmengine.runner import CheckpointLoader
from safetensors.torch import load_file
from torch import Tensor, nn

from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.files import PathLike

_torch_load = torch.load

_TENSOR_PARTS = {
    "_codecs.encode": _codecs.encode,
    "collections.Counter": Counter,
    "collections.OrderedDict": OrderedDict,
    "torch.Size": torch.Size,
    "torch._utils._rebuild_parameter": torch._utils._rebuild_parameter,
    "torch._utils._rebuild_tensor_v2": torch._utils._rebuild_tensor_v2,
}


def read_checkpoint(source: PathLike, trust: bool = False) -> dict[str, Any]:
    """Read a file, an address or one of mmengine's names, such as `open-mmlab://resnet50_v1c`.

    Args:
        source: Where the checkpoint is.
        trust: Whether a checkpoint that pickles code may run it.
    """
    source = str(source)
    try:
        if source.endswith(".safetensors"):
            return {"meta": {}, "state_dict": load_file(Path(source).expanduser())}
        with guarded_loading(trust):
            if "://" in source:
                return CheckpointLoader.load_checkpoint(source, "cpu")
            return torch.load(Path(source).expanduser())
    except pickle.UnpicklingError as error:
        raise InputError(
            source,
            "is not a plain checkpoint: it is damaged, or opening it would run code.",
            "Get it again; or, if you trust its author, add --cfg-options trust_checkpoints=True.",
        ) from error
    except Exception as error:  # torch, urllib and safetensors share no base class
        raise InputError(
            source,
            f"cannot be loaded ({error}).",
            "Check the path or the connection. Pretrained weights may be a local file: "
            "--cfg-options model.backbone.init_cfg.checkpoint=FILE.",
        ) from error


def weights_in(checkpoint: Mapping[str, Any]) -> dict[str, Tensor]:
    weights = checkpoint.get("state_dict", checkpoint.get("model", checkpoint))
    return {
        re.sub(r"^(module\.)+", "", key): value
        for key, value in weights.items()
        if isinstance(value, Tensor)
    }


def read_weights(source: PathLike, trust: bool = False) -> dict[str, Tensor]:
    return weights_in(read_checkpoint(source, trust))


def mismatched_keys(model: nn.Module, weights: Mapping[str, Tensor]) -> dict[str, str]:
    """The model's tensors that `weights` cannot fill, each with the reason."""
    return {
        key: f"is {list(weights[key].shape)}, not {list(own.shape)}"
        if key in weights
        else "is missing"
        for key, own in model.state_dict().items()
        if key not in weights or weights[key].shape != own.shape
    }


def load_exactly(model: nn.Module, weights: Mapping[str, Tensor], source: PathLike) -> None:
    """Load weights that must be this very network's."""
    surplus = dict.fromkeys(sorted(weights.keys() - model.state_dict().keys()), "has no place")
    if problems := mismatched_keys(model, weights) | surplus:
        raise InputError(
            source,
            "does not fit the network:"
            + bullet_list([f"{key} {why}" for key, why in problems.items()], 5),
            "Use the config and options that it was trained with, on data with the same "
            "classes and bands.",
        )
    model.load_state_dict(weights)


@contextmanager
def guarded_loading(trust: bool = False) -> Iterator[None]:
    """Inside the block, `torch.load` builds only tensors and plain values, unless `trust`.

    Backbones and mmengine call it themselves, and fall back to full unpickling when they fail.
    They offer no hook, so only a patch reaches them.
    """

    def load(f: Any, *_: Any, **__: Any) -> Any:
        return _torch_load(f, "cpu", weights_only=False) if trust else load_tensors(f, _stand_ins())

    with patch("torch.load", load):
        yield


class _Inert:
    """In place of an object that a checkpoint holds but nothing needs. It only keeps arguments."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        pass


def _number(dtype: _Inert, content: bytes) -> Any:
    return np.frombuffer(content, str(dtype.arguments[0]))[0].item()


def _stand_ins() -> dict[str, Any]:
    """For the logs in mmengine's checkpoints. Real arrays and `getattr` could reach anything."""
    # NumPy 2 renamed the module, and checkpoints come from both sides of that.
    cores = ("numpy.core.multiarray", "numpy._core.multiarray")
    inert = ["mmengine.logging.history_buffer.HistoryBuffer", "numpy.ndarray", "numpy.dtype"]
    inert += ["builtins.getattr", "__builtin__.getattr", *(f"{c}._reconstruct" for c in cores)]
    return dict.fromkeys(inert, _Inert) | {f"{core}.scalar": _number for core in cores}


def load_tensors(file: Any, stand_ins: Mapping[str, Any]) -> Any:
    """`torch.load`, for tensors, plain values and the dotted names in `stand_ins` alone."""
    if torch.__version__ >= "2.6":
        # mmengine allows the real things under some of these names, and either could win.
        allowed = torch.serialization.get_safe_globals()
        torch.serialization.clear_safe_globals()
        try:
            with torch.serialization.safe_globals([(x, name) for name, x in stand_ins.items()]):
                return _torch_load(file, "cpu", weights_only=True)
        finally:
            torch.serialization.add_safe_globals(allowed)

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
    with torch.serialization._open_file_like(file, "rb") as stream:
        start = stream.tell()
        if torch.serialization._is_zipfile(stream):
            is_refused = "constants.pkl" in torch._C.PyTorchFileReader(stream).get_all_records()
        else:
            is_refused = tarfile.is_tarfile(stream)
        if is_refused:
            raise pickle.UnpicklingError("TorchScript and tar are not allowed")
        stream.seek(start)
        return _torch_load(stream, "cpu", pickle_module=module, weights_only=False)
