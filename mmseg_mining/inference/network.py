"""A model file's network, as a function from raw windows to probabilities."""

import os
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mmseg_mining.engine.networks import load_model
from mmseg_mining.errors import InputError


class Network:
    """Maps (N, bands, size, size) in the training data's units to (N, classes, size, size).

    Args:
        path: The model file.
        device: By default this process's GPU if there is one, and else the CPU.
        tta: Average over the eight flips and quarter turns.
    """

    def __init__(self, path: Path, device: str | None = None, tta: bool = False) -> None:
        model, self.card = load_model(path)
        if device is None and torch.cuda.is_available():
            device = f"cuda:{int(os.environ.get('LOCAL_RANK', 0)) % torch.cuda.device_count()}"
        try:
            self._device = torch.device(device or "cpu")
            self._model = model.to(self._device)
        except (RuntimeError, AssertionError) as error:
            raise InputError(
                f"--device {device}", f"cannot be used ({error}).", "Try --device cpu."
            ) from error
        self._path, self._tta = path, tta
        self.size_divisor: int = model.data_preprocessor.size_divisor

    @torch.inference_mode()
    def __call__(self, windows: np.ndarray) -> np.ndarray:
        inputs = self._model.data_preprocessor.normalise(torch.from_numpy(windows).to(self._device))
        total = self._probabilities(inputs)
        if self._tta:
            for turns in range(1, 4):
                total += self._probabilities(inputs.rot90(turns, (2, 3))).rot90(-turns, (2, 3))
            for turns in range(4):
                total += (
                    self._probabilities(inputs.mT.rot90(turns, (2, 3))).rot90(-turns, (2, 3)).mT
                )
            total /= 8
        if not total.sum().isfinite():  # NaN would pass for nodata
            raise InputError(
                self._path,
                "gives results that are not finite.",
                "Check the scene's units, or retrain.",
            )
        return total.cpu().numpy()

    def _probabilities(self, inputs: Tensor) -> Tensor:
        inputs = inputs.contiguous(memory_format=self._model.data_preprocessor.memory_format)
        logits = self._model.encode_decode(inputs, [{"img_shape": inputs.shape[2:]}] * len(inputs))
        if logits.shape[1] == 1:
            # Against this, the single logit wins exactly where it passes the head's threshold.
            threshold = torch.full_like(logits, self._model.decode_head.threshold).logit()
            logits = torch.cat([threshold, logits], 1)
        # Softmax over a few channels is several times quicker with the pixels innermost.
        return logits.contiguous().softmax(1)
