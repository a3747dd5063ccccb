"""What runs a network: PyTorch on any device, or ONNX Runtime."""

import copy
import re
import threading
from contextlib import AbstractContextManager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from mmseg.models import EncoderDecoder

from mmseg_mining.errors import InputError
from mmseg_mining.inference.tiling import fill_gaps
from mmseg_mining.io.model_file import ModelCard
from mmseg_mining.models.devices import choose_device, is_fast_at_half, move_to
from mmseg_mining.models.folding import fold_norms
from mmseg_mining.models.layers import CrossScan
from mmseg_mining.models.probabilities import Probabilities
from mmseg_mining.ops.scan_backends import backend_for

INPUT, OUTPUT = "image", "probabilities"
# What these make of a pixel, and the work of that, depend much on how many others there are.
GLOBAL_PARTS = re.compile("Attention|Attn|Transformer|NonLocal|GroupNorm|InstanceNorm|EMA|Mixer")


class Backend(Protocol):
    """Maps raw (N, bands, H, W) to (N, classes, H, W). Several threads may call it at once.

    Attributes:
        half: The name of its half-precision type, if it has one.
        is_fast_at_half: Whether that is any quicker on its device.
        is_on_cpu: Whether it computes in the thread that calls it.
        is_local: Whether its network bears larger windows than it was validated on.
        side: The only side of window that it takes, if there is only one.
    """

    half: str | None
    is_fast_at_half: bool
    is_on_cpu: bool
    is_local: bool
    side: int | None

    def __call__(self, windows: np.ndarray, in_half: bool = False) -> np.ndarray: ...

    def warm_up(self) -> None:
        """Do what would otherwise hold up the first window."""


class TorchBackend:
    """With `is_own`, the network may be changed. Otherwise a copy is."""

    side: int | None = None

    def __init__(
        self, network: EncoderDecoder, device: str | None, is_own: bool, temperature: float = 1
    ) -> None:
        self._device = choose_device(device)
        network = fold_norms((network if is_own else copy.deepcopy(network)).eval())
        self._model = move_to(
            Probabilities(network, temperature).requires_grad_(False), self._device
        )
        self.half = {"cpu": "bfloat16", "cuda": "float16"}.get(self._device.type)
        self.is_fast_at_half = is_fast_at_half(self._device)
        self.is_on_cpu = self._device.type == "cpu"
        self.is_local = not any(GLOBAL_PARTS.search(type(x).__name__) for x in network.modules())
        self._own = threading.local()

    @torch.inference_mode()
    def __call__(self, windows: np.ndarray, in_half: bool = False) -> np.ndarray:
        precision: AbstractContextManager = nullcontext()
        if in_half and self.half:
            precision = torch.autocast(self._device.type, getattr(torch, self.half))
        with precision, self._own_stream():
            return self._model(torch.from_numpy(windows).to(self._device)).cpu().numpy()

    def warm_up(self) -> None:
        for states in {x.states for x in self._model.modules() if isinstance(x, CrossScan)}:
            backend_for(self._device, states, False)

    def _own_stream(self) -> AbstractContextManager:
        """One for each thread, so that its copies run beside the other threads' kernels."""
        if self._device.type != "cuda":
            return nullcontext()
        if not hasattr(self._own, "stream"):
            self._own.stream = torch.cuda.Stream(self._device)
            torch.cuda.synchronize(self._device)  # the weights were put there by another stream
        return torch.cuda.stream(self._own.stream)


class OnnxBackend:
    """An exported network. Smaller windows than its own are mirrored out to that."""

    half: str | None = None
    is_fast_at_half, is_on_cpu, is_local = False, True, False

    def __init__(self, path: Path, device: str | None = None) -> None:
        runtime = import_extra("onnxruntime")
        if device not in (None, "cpu"):
            raise InputError(path, "runs on the CPU only.", "On a GPU, use the model file.")
        options = runtime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        try:
            self._session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise InputError(
                path, f"cannot be read as ONNX ({error}).", "Make it with 'mmseg-mining export'."
            ) from error
        self.card = ModelCard.parse(path, self._session.get_modelmeta().custom_metadata_map)
        self.side: int | None = self.card.window

    def __call__(self, windows: np.ndarray, in_half: bool = False) -> np.ndarray:
        height, width = windows.shape[2:]
        if height != self.side or width != self.side:
            padding = [(0, 0), (0, self.card.window - height), (0, self.card.window - width)]
            windows = np.stack(
                [fill_gaps(np.pad(x, padding, constant_values=np.nan)) for x in windows]
            )
        return self._session.run([OUTPUT], {INPUT: windows})[0][..., :height, :width]

    def warm_up(self) -> None:
        pass


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


def import_extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            module, "is not installed.", "Install it with: pip install onnxruntime onnxscript"
        ) from error
