"""Writing a network as ONNX, with its model card, and running it in ONNX Runtime."""

import logging
import warnings
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from mmseg_mining.errors import InputError
from mmseg_mining.io.model_file import ModelCard
from mmseg_mining.ops.exporting import exporting

INPUT, OUTPUT = "image", "probabilities"


def is_onnx(path: Path) -> bool:
    return path.suffix.lower() == ".onnx"


class OnnxModel:
    """An exported network, to be called on (N, bands, window, window)."""

    def __init__(self, path: Path, device: str | None = None) -> None:
        runtime = _extra("onnxruntime")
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


def write_onnx(path: Path, network: nn.Module, card: ModelCard, example: np.ndarray) -> None:
    """Any batch size will run. `example` must hold two windows or more, or torch would fix it."""
    _extra("onnxscript")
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


def _extra(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise InputError(
            module, "is not installed.", "Install it with: pip install onnxruntime onnxscript"
        ) from error
