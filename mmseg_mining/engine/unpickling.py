"""Opening checkpoints without running code from them, whoever does the opening."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch

from mmseg_mining.engine.stacks import load_tensors

_torch_load = torch.load


@contextmanager
def guarded_loading(trust: bool = False) -> Iterator[None]:
    """Inside the block, `torch.load` builds only tensors and plain values, unless `trust`.

    Backbones and mmengine call it themselves, and fall back to full unpickling when they fail.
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
