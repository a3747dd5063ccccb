"""How the time and the peak memory of `predict` grow, on mosaics of 1 and 4 times the pixels.

python benchmarks/predict.py MODEL TILES...
"""

import argparse
import tempfile
from pathlib import Path

from against import write_mosaic
from timing import OURS, run_command


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("tiles", type=Path, nargs="+")
    parser.add_argument("--count", type=int, default=12, help="tiles along the smaller side")
    args = parser.parse_args()
    costs = []
    for count in (args.count, 2 * args.count):
        with tempfile.TemporaryDirectory() as folder:
            write_mosaic(args.tiles, scene := Path(folder, "scene.tif"), count)
            costs.append(run_command(OURS, "predict", args.model.resolve(), scene, "--out", folder))
    small, large = costs
    print(
        f"Four times the pixels: {large.seconds / small.seconds:.2f}x the time, and "
        f"{large.megabytes / small.megabytes:.2f}x the memory ({large.megabytes:.0f} MB)"
    )


if __name__ == "__main__":
    main()
