"""A model file as ONNX, for programs without Python or PyTorch."""

import copy
import logging
import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike, check_output_file, claim, staged_file
from mmseg_mining.inference.backends import INPUT, OUTPUT, OnnxBackend, import_extra, is_onnx
from mmseg_mining.inference.network import Network
from mmseg_mining.io.model_file import MODEL_FILE, ModelCard
from mmseg_mining.limits import check_window_size
from mmseg_mining.models.loading import Model, file_of_model, load_model
from mmseg_mining.models.probabilities import Probabilities
from mmseg_mining.ops.exporting import exporting

TOLERANCE = 1e-3


@dataclass(frozen=True)
class Export:
    """The file, and the most by which a probability differed from the model file's."""

    path: Path
    difference: float


def export_model(model: Model, out: PathLike | None, window: int | None, overwrite: bool) -> Export:
    """The work of `apis.export`."""
    path = file_of_model(model)
    out = Path(out or (path or Path(MODEL_FILE)).with_suffix(".onnx"))
    if not is_onnx(out):
        raise InputError(out, "does not end in .onnx.", "Give --out a name that does.")
    check_output_file(out, overwrite, [path])
    network, card = copy.deepcopy(load_model(model))  # exporting changes its memory format
    preprocessor, window = network.data_preprocessor, window or card.window
    check_window_size("--window", window)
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
            write_onnx(stage, Probabilities(plain, card.temperature), card, windows(2))
        except RuntimeError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise InputError(
                path or "The model",
                f"cannot be exported ({cause}).",
                "'predict' runs the model file as it is.",
            ) from error
        exported, original = OnnxBackend(stage), Network(model, "cpu")
        difference = np.max([np.abs(exported(x) - original(x)).max() for x in map(windows, (1, 3))])
        if not difference <= TOLERANCE:
            raise InputError(
                path or "The model",
                f"gives probabilities {difference:.2g} apart in ONNX Runtime, so nothing was kept.",
                "'predict' runs the model file as it is.",
            )
    return Export(out, float(difference))


def write_onnx(path: Path, network: nn.Module, card: ModelCard, example: np.ndarray) -> None:
    """Any batch size will run. `example` must hold two windows or more, or torch would fix it."""
    import_extra("onnxscript")
    if torch.__version__ < "2.9":
        raise InputError(
            "export",
            f"needs torch 2.9 or later, not {torch.__version__}.",
            "Export the model file in an environment with the default stack.",
        )
    logging.disable(logging.WARNING)  # the exporter's notes on its own passes
    try:
        with exporting(), torch.no_grad(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            program: Any = torch.onnx.export(
                network.eval().requires_grad_(False),
                (torch.from_numpy(example),),
                input_names=[INPUT],
                output_names=[OUTPUT],
                dynamic_shapes=({0: torch.export.Dim("batch")},),
                dynamo=True,
                verbose=False,
            )
    finally:
        logging.disable(logging.NOTSET)
    # These hold stack traces, with the paths of the machine that exported.
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()
    program.model.metadata_props.update(card.metadata())
    program.save(path, external_data=False)
