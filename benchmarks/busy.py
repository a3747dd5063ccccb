"""`train` and `predict` alone, and while another process keeps one core busy.

python benchmarks/busy.py DATASET MODEL SCENE
"""

import argparse
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import OURS, Cost, compare_commands, run_command


def run(arguments: list[object], out_option: str, is_busy: bool) -> Cost:
    other = subprocess.Popen([sys.executable, "-c", "while True: pass" if is_busy else ""])
    try:
        with tempfile.TemporaryDirectory() as out:
            return run_command(OURS, *arguments, out_option, out)
    finally:
        other.kill()
        other.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("dataset", "model", "scene"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("--steps", type=int, default=100)
    args = parser.parse_args()
    steps = ["--cfg-options", f"train_cfg.max_iters={args.steps}"]
    commands = {
        "train": partial(
            run, ["train", "swdf_quick", "--data", args.dataset, *steps], "--work-dir"
        ),
        "predict": partial(run, ["predict", args.model, args.scene], "--out"),
    }
    for name, command in commands.items():
        cases = {f"{name}, busy": partial(command, True), f"{name}, alone": partial(command, False)}
        compare_commands(cases, rounds=1)


if __name__ == "__main__":
    main()
