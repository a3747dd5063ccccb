"""A network, in PyTorch or ONNX Runtime, as a function from raw windows to probabilities."""

import hashlib
import os
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from mmseg.models import EncoderDecoder
from torch import Tensor, nn

from mmseg_mining.errors import InputError
from mmseg_mining.io.model_file import ModelCard
from mmseg_mining.io.result_folder import file_hash
from mmseg_mining.models.loading import Model, file_of_model, load_model

INPUT, OUTPUT = "image", "probabilities"


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


class OnnxModel:
    """An exported network, to be called on (N, bands, window, window)."""

    def __init__(self, path: Path, device: str | None = None) -> None:
        runtime = import_extra("onnxruntime")
        if device not in (None, "cpu"):
            raise InputError(path, "runs on the CPU only.", "On a GPU, use the model file.")
        options = runtime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()  # which heeds torchrun's share
        options.log_severity_level = 3
        try:
            self._session = runtime.InferenceSession(path, options, ["CPUExecutionProvider"])
        except Exception as error:  # ONNX Runtime's errors share no base class
            raise InputError(
                path, f"cannot be read as ONNX ({error}).", "Make it with 'mmseg-mining export'."
            ) from error
        self.card = ModelCard.parse(path, self._session.get_modelmeta().custom_metadata_map)

    def __call__(self, windows: np.ndarray) -> np.ndarray:
        return self._session.run([OUTPUT], {INPUT: windows})[0]


def import_extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            module, "is not installed.", "Install it with: pip install onnxruntime onnxscript"
        ) from error


class Probabilities(nn.Module):
    """Maps (N, bands, H, W) in the training data's units to (N, classes, H, W)."""

    def __init__(self, model: EncoderDecoder) -> None:
        super().__init__()
        self.model = model

    def forward(self, image: Tensor) -> Tensor:
        # Softmax over a few channels is several times quicker with the pixels innermost.
        return self.logits(image).contiguous().softmax(1)

    def logits(self, image: Tensor) -> Tensor:
        inputs = self.model.data_preprocessor.as_inputs(image)
        logits = self.model.encode_decode(inputs, [{"img_shape": inputs.shape[2:]}])
        if logits.shape[1] > 1:
            return logits
        # Against this, the single logit wins exactly where it passes the head's threshold.
        return torch.cat(
            [torch.full_like(logits, self.model.decode_head.threshold).logit(), logits], 1
        )


class Network:
    """`Probabilities` for NumPy arrays, from a model file or its ONNX export.

    Args:
        model: The file, or a loaded model.
        device: By default this process's GPU if there is one, and else the CPU.
        tta: Average over the eight flips and quarter turns.

    Attributes:
        path: The file, if it came from one.
        size_divisor: The side of a window must be a multiple of this.
        has_fixed_window: Whether it must be exactly the card's.
    """

    def __init__(self, model: Model, device: str | None = None, tta: bool = False) -> None:
        self.path, self._tta = file_of_model(model), tta
        self.has_fixed_window = bool(self.path and is_onnx(self.path))
        self._run: Callable[[np.ndarray], np.ndarray]
        if self.path and self.has_fixed_window:
            self._run = exported = OnnxModel(self.path, device)
            self.card, self.size_divisor = exported.card, exported.card.window
        else:
            self._network, self.card = load_model(model)
            self._run = _on_device(Probabilities(self._network.eval()), device)
            self.size_divisor = self._network.data_preprocessor.size_divisor

    def __str__(self) -> str:
        return str(self.path or "The model")

    def describe(self) -> dict[str, Any]:
        """What a result records of the model. One in memory is known by its weights."""
        if self.path:
            return {"file": self.path.name, "sha256": file_hash(self.path), **self.card.training}
        digest = hashlib.sha256()
        for weight in self._network.state_dict().values():
            digest.update(weight.cpu().numpy().tobytes())
        return {"file": "A model in memory", "sha256": digest.hexdigest(), **self.card.training}

    def __call__(self, windows: np.ndarray) -> np.ndarray:
        probabilities = self._averaged(windows) if self._tta else self._run(windows)
        if not np.isfinite(probabilities.sum()):  # NaN would pass for nodata
            raise InputError(
                self,
                "gives results that are not finite.",
                "Check the scene's units, or retrain.",
            )
        return probabilities

    def _averaged(self, windows: np.ndarray) -> np.ndarray:
        def view(flip: int, turns: int) -> np.ndarray:
            seen = np.ascontiguousarray(np.rot90(windows[..., ::flip], turns, (2, 3)))
            return np.rot90(self._run(seen), -turns, (2, 3))[..., ::flip]

        return np.mean([view(flip, turns) for flip in (1, -1) for turns in range(4)], axis=0)


def _on_device(model: nn.Module, device: str | None) -> Callable[[np.ndarray], np.ndarray]:
    if device is None and torch.cuda.is_available():
        device = f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
    try:
        model.to(device or "cpu")
    except (RuntimeError, AssertionError) as error:
        raise InputError(
            f"--device {device}", f"cannot be used ({error}).", "Try --device cpu."
        ) from error

    @torch.inference_mode()
    def run(windows: np.ndarray) -> np.ndarray:
        return model(torch.from_numpy(windows).to(device or "cpu")).cpu().numpy()

    return run
