"""Adapting a road model from Massachusetts to Dubai.

MASSACHUSETTS holds `images/` and `masks/` (Mnih 2013), and DUBAI the folders `Tile N` (Humans in
the Loop). Dubai 1, 4, 5 and 6 are the target, 3 is for validation, and 2 and 7 are the test.
Finished runs are kept, so the command can be stopped and started again.

    python benchmarks/road_adaptation.py MASSACHUSETTS DUBAI WORK_DIR [--runs ...] [--splits ...]
"""

import argparse
from pathlib import Path
from typing import Any

from mmseg_mining import apis

CLASSES = ["background", "road"]
SOURCE_ONLY = {"model.warm_up": 1}
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "omroadnet": ("omroadnet_quick", {}),
    "omroadnet_source_only": ("omroadnet_quick", SOURCE_ONLY),
    "selftrain": ("selftrain_quick", {}),
    "selftrain_source_only": ("selftrain_quick", SOURCE_ONLY),
    "ceiling": ("selftrain_quick", SOURCE_ONLY),  # with Dubai's own labels as the source
}


def prepare(massachusetts: Path, dubai: Path, work_dir: Path) -> None:
    images, masks = massachusetts / "images", massachusetts / "masks"
    apis.prepare(images, masks, work_dir / "source", classes=CLASSES, split="1:0:0", nodata=255)
    apis.prepare(
        [dubai / f"Tile {number}/images" for number in range(1, 8)],
        sorted(dubai.glob("Tile */masks")),
        work_dir / "target",
        value_map="#6EC1E4=1,*=0",
        classes=CLASSES,
        val=["Tile 3/*/*"],
        test=["Tile [27]/*/*"],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("massachusetts", "dubai", "work_dir"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--runs", nargs="+", default=list(RUNS), choices=RUNS)
    parser.add_argument("--splits", nargs="+", default=["val", "test"])
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    target = args.work_dir / "target"
    if not target.exists():
        prepare(args.massachusetts, args.dubai, args.work_dir)
    for name in args.runs:
        config, options = RUNS[name]
        options = {**options, "log_level": "ERROR"}
        source, folder = (
            target if name == "ceiling" else args.work_dir / "source",
            args.work_dir / f"{name}_{args.seed}",
        )
        model = folder / "model.safetensors"
        if not model.exists():
            apis.train(
                config,
                source,
                folder,
                target=target,
                seed=args.seed,
                resume=True,
                cfg_options=options,
            )
        for split in args.splits:
            scores = apis.test(config, model, target, folder, split=split, cfg_options=options)
            shown = ("IoU.road", "Precision.road", "Recall.road", "clDice", "PathScore")
            print(
                f"{split:<4} {name:<21}", *(f"{key} {scores[key]:.1f}" for key in shown), flush=True
            )


if __name__ == "__main__":
    main()
