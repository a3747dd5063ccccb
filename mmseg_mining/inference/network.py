"""A model's network, as a function from raw windows to probabilities."""

import os
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from mmseg.models import EncoderDecoder
from torch import Tensor, nn

from mmseg_mining.engine.networks import load_model
from mmseg_mining.errors import InputError
from mmseg_mining.inference.onnx_file import OnnxModel, is_onnx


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
        path: The file.
        device: By default this process's GPU if there is one, and else the CPU.
        tta: Average over the eight flips and quarter turns.

    Attributes:
        size_divisor: The side of a window must be a multiple of this.
        has_fixed_window: Whether it must be exactly the card's.
    """

    def __init__(self, path: Path, device: str | None = None, tta: bool = False) -> None:
        self._path, self._tta, self.has_fixed_window = path, tta, is_onnx(path)
        self._run: Callable[[np.ndarray], np.ndarray]
        if is_onnx(path):
            self._run = exported = OnnxModel(path, device)
            self.card, self.size_divisor = exported.card, exported.card.window
        else:
            model, self.card = load_model(path)
            self._run = _on_device(Probabilities(model), device)
            self.size_divisor = model.data_preprocessor.size_divisor

    def __call__(self, windows: np.ndarray) -> np.ndarray:
        chances = self._averaged(windows) if self._tta else self._run(windows)
        if not np.isfinite(chances.sum()):  # NaN would pass for nodata
            raise InputError(
                self._path,
                "gives results that are not finite.",
                "Check the scene's units, or retrain.",
            )
        return chances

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
