"""A model file as ONNX, for programs without Python or PyTorch."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

import mmseg_mining.register  # noqa: F401
from mmseg_mining.engine.networks import load_model
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike, check_output_file, claim, staged_file
from mmseg_mining.inference.network import Network, Probabilities
from mmseg_mining.inference.onnx_file import OnnxModel, is_onnx, write_onnx
from mmseg_mining.limits import require_window_size

TOLERANCE = 1e-3


@dataclass(frozen=True)
class Export:
    """The file, and the most by which a probability differed from the model file's."""

    path: Path
    difference: float


def export(
    model: PathLike,
    out: PathLike | None = None,
    *,
    window: int | None = None,
    overwrite: bool = False,
) -> Export:
    """Write a model as ONNX. The file is kept only if ONNX Runtime reproduces the model.

    Args:
        model: A model file.
        out: A name that ends in .onnx. By default the model file's, beside it.
        window: Side of the windows that it takes. By default what the model was validated on.
        overwrite: Replace `out`.
    """
    model = Path(model)
    out = Path(out or model.with_suffix(".onnx"))
    if not is_onnx(out):
        raise InputError(out, "does not end in .onnx.", "Give --out a name that does.")
    check_output_file(out, overwrite, [model])
    network, card = load_model(model)
    preprocessor, window = network.data_preprocessor, window or card.window
    require_window_size("--window", window)
    card = replace(card, window=window + -window % preprocessor.size_divisor)
    preprocessor.memory_format = torch.contiguous_format
    random, mean, std = np.random.default_rng(), preprocessor.mean, preprocessor.std

    def windows(count: int) -> np.ndarray:
        noise = random.standard_normal((count, len(mean), card.window, card.window), np.float32)
        noise[:, :, 0, 0] = np.nan
        return noise * std.numpy() + mean.numpy()

    with claim(out), staged_file(out) as stage:
        try:
            plain = network.to(memory_format=torch.contiguous_format)
            write_onnx(stage, Probabilities(plain), card, windows(2))
        except RuntimeError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise InputError(
                model, f"cannot be exported ({cause}).", "'predict' runs the model file as it is."
            ) from error
        exported, original = OnnxModel(stage), Network(model, "cpu")
        difference = np.max([np.abs(exported(x) - original(x)).max() for x in map(windows, (1, 3))])
        if not difference <= TOLERANCE:
            raise InputError(
                model,
                f"gives probabilities {difference:.2g} apart in ONNX Runtime, so nothing was kept.",
                "'predict' runs the model file as it is.",
            )
    return Export(out, float(difference))
