"""The commands that train and score models."""

import argparse
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mmseg_mining.cli.arguments import (
    Commands,
    ConfigOptions,
    add_command,
    positive_integer,
    whole_number,
)

if TYPE_CHECKING:
    from mmseg_mining.apis.exporting import Export


def add_demo(commands: Commands) -> None:
    add = add_command(
        commands,
        "demo",
        "Run everything on a synthetic mine scene, with no download.",
        _print_report,
    )
    add("--out", metavar="DIR", help="where to work (default: demo)")


def add_train(commands: Commands) -> None:
    add = add_command(commands, "train", "Train a model.", _print_model_file)
    _add_run_options(add)
    add("--teacher", metavar="MODEL", help="the teacher's model file, for a student config")
    add("--target", metavar="DATASET", help="the imagery to adapt to, for a config that adapts")
    add("--resume", action="store_true", help="carry on from the work folder's newest checkpoint")
    add("--overwrite", action="store_true", help="replace the run in the work folder")
    add("--amp", action="store_true", help="mixed precision")
    add("--seed", type=whole_number, metavar="N", help="in place of the config's")


def add_test(commands: Commands) -> None:
    add = add_command(commands, "test", "Score a model on a dataset.", _print_scores)
    _add_run_options(add)
    add("checkpoint", metavar="CHECKPOINT", help="a model file or a checkpoint")
    add("--split", choices=["train", "val", "test"], help="the split to score (default: test)")
    add("--tta", action="store_true", help="average over flips")
    add("--out", metavar="DIR", help="save the predicted masks")
    add("--show-dir", metavar="DIR", help="save pictures of the predictions")
    add("--show", action="store_true", help="open the pictures in a window")
    add("--wait-time", type=float, metavar="S", help="for so long each (default: 2)")


def add_export(commands: Commands) -> None:
    add = add_command(commands, "export", "Write a model as ONNX, and check it.", _print_export)
    add("model", metavar="MODEL", help="a model.safetensors")
    add("--out", metavar="FILE.onnx", help="default: beside the model")
    add("--window", type=positive_integer, metavar="PIXELS", help="default: the model's")
    add("--overwrite", action="store_true", help="replace the file")


def _add_run_options(add: Callable[..., Any]) -> None:
    add("config", metavar="CONFIG", help="a file, or a shipped config's name such as swdf_quick")
    add("--data", metavar="DATASET", help="a dataset folder, in place of the config's data")
    add("--work-dir", metavar="DIR", help="for logs and weights (default: work_dirs/CONFIG)")
    add("--cfg-options", nargs="+", action=ConfigOptions, metavar="KEY=VALUE", help="overrides")
    add("--launcher", choices=["none", "pytorch", "slurm", "mpi"], help="the job launcher")
    add("--local_rank", "--local-rank", type=int, help=argparse.SUPPRESS)


def _print_report(path: Path) -> None:
    print(f"Open the report: {path}")


def _print_model_file(path: Path) -> None:
    from mmseg_mining.io.model_file import ModelCard  # slow to import, and --help needs none

    if not path.exists():
        print(f"Checkpoints: {path.parent}")
        return
    if best := ModelCard.read(path).training.get("best"):
        print("Kept the best weights: {metric} was {score:.2f} at step {step}".format(**best))
    print(f"Model file: {path}")


def _print_export(export: "Export") -> None:
    print(f"{export.path}: within {export.difference:.1g} of the model's probabilities")


def _print_scores(metrics: Mapping[str, float]) -> None:
    headline = [
        key for key in metrics if re.search(r"^IoU\.|mIoU$|mBF1$|OA$|clDice|PathScore", key)
    ]
    print("  ".join(f"{key}: {metrics[key]:.2f}" for key in headline))
