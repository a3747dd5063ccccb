"""How long a user waits for `--help`, and how long `swdf_quick` waits for its data.

python benchmarks/waiting.py DATASET
"""

import argparse
import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from timing import take_turns

from mmseg_mining import apis


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    args = parser.parse_args()
    python = partial(subprocess.run, check=True, capture_output=True)
    commands = {"help": ["-m", "mmseg_mining", "--help"], "nothing": ["-c", ""]}
    seconds = take_turns({k: partial(python, [sys.executable, *v]) for k, v in commands.items()}, 3)
    print(
        f"--help: {seconds['help']:.3f} s, {seconds['help'] / seconds['nothing']:.1f}x bare Python"
    )

    options = {"train_cfg.max_iters": 100, "log_processor.window_size": 50, "log_level": "ERROR"}
    with tempfile.TemporaryDirectory() as folder:
        apis.train("swdf_quick", args.dataset, folder, cfg_options=options)
        lines = next(Path(folder).glob("*/vis_data/scalars.json")).read_text().splitlines()
    last = [record for record in map(json.loads, lines) if "loss" in record][-1]
    print(
        f"Waiting for data: {last['data_time'] / last['time']:.1%} of {last['time']:.3f} s a step"
    )


if __name__ == "__main__":
    main()
