"""What distillation adds on the Strzegom quarries, over seeds.

DATA holds `images/` and `masks/`, from github.com/bh-del/lulc_mining. The student sees red, green
and blue; the teacher also B08, B11 and B12. All dates show the same ground, so the splits are
ranges of columns. Finished runs are kept, so the command can be stopped and started again.

    python benchmarks/strzegom.py DATA WORK_DIR [--seeds 0 1 2] [--splits val test]
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from rasterio.windows import Window

from mmseg_mining import apis
from mmseg_mining.io.dataset_folder import Manifest

COLUMNS = {"train": (0, 192), "val": (208, 280), "test": (296, 401)}
CLASSES = {
    1: "conifer",
    2: "mixed_forest",
    3: "urban",
    4: "crops",
    5: "bare_soil",
    7: "road",
    8: "water",
    9: "growing_crops",
    10: "quarry",
}
RUNS: dict[str, tuple[str, dict[str, Any]]] = {
    "teacher": ("mplnet_teacher_quick", {}),
    "plain": ("mplnet_plain_quick", {}),
    "fading_cues": ("mplnet_quick", {"model.cue_rate": 0.5, "model.cues_until": 0.5}),
    "constant_cues": ("mplnet_quick", {"model.cue_rate": 1.0, "model.cues_until": None}),
}


def cut_columns(data: Path, work_dir: Path) -> None:
    for path in (*data.glob("images/*.tif"), *data.glob("masks/*.tif")):
        with rasterio.open(path) as scene:
            for split, columns in COLUMNS.items():
                window = Window.from_slices((0, scene.height), columns)
                strip = work_dir / path.parent.name / f"{path.stem}_{split}.tif"
                strip.parent.mkdir(parents=True, exist_ok=True)
                grid = {"width": window.width, "transform": scene.window_transform(window)}
                with rasterio.open(strip, "w", **scene.profile | grid) as part:
                    part.write(scene.read(window=window))
                    part.descriptions = scene.descriptions


def prepare(data: Path, work_dir: Path) -> None:
    cut_columns(data, work_dir)
    apis.prepare(
        work_dir / "images",
        work_dir / "masks",
        work_dir / "dataset",
        bands=[3, 2, 1],
        aux_bands=[7, 9, 10],
        value_map=",".join(["0=ignore", *(f"{value}={i}" for i, value in enumerate(CLASSES))]),
        classes=list(CLASSES.values()),
        val=["*_val.tif"],
        test=["*_test.tif"],
    )


def mean_iou(name: str, seed: int, split: str, work_dir: Path) -> float:
    """Over the classes that the split's labels hold: the validation columns have no road."""
    config, options = RUNS[name]
    dataset, folder = work_dir / "dataset", work_dir / f"{name}_{seed}"
    options = {**options, "log_level": "ERROR"}
    model = folder / "model.safetensors"
    if not model.exists():
        teacher = work_dir / f"teacher_{seed}" / model.name if config == "mplnet_quick" else None
        apis.train(
            config, dataset, folder, teacher=teacher, seed=seed, resume=True, cfg_options=options
        )
    scores = apis.test(config, model, dataset, folder, split=split, cfg_options=options)
    pixels = Manifest.read(dataset).class_pixels(split)
    present = [name for name, count in zip(CLASSES.values(), pixels, strict=True) if count]
    return float(np.mean([scores[f"IoU.{name}"] for name in present]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--splits", nargs="+", default=["val", "test"])
    args = parser.parse_args()
    if not (args.work_dir / "dataset").exists():
        prepare(args.data, args.work_dir)
    for split in args.splits:
        for name in RUNS:
            scores = [mean_iou(name, seed, split, args.work_dir) for seed in args.seeds]
            each = ", ".join(f"{score:.1f}" for score in scores)
            print(f"{split:<4} {name:<13} mIoU {np.mean(scores):.1f} ({each})", flush=True)


if __name__ == "__main__":
    main()
