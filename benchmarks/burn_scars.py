"""What MPLNet's teacher gives its student on California's burn scars, over seeds.

DATA holds `images/` and `masks/`, from github.com/Runan-Duan/Wildfire_Detection. The student sees
red, green and blue; the teacher also B8 and B12. The runs named `few_` keep the labels of every
third training scene. Finished runs are kept, so the command can be stopped and started again.

    python benchmarks/burn_scars.py DATA WORK_DIR [--amp] [--runs ...] [--seeds ...] [--splits ...]
"""

import argparse
from pathlib import Path
from typing import Any

from timing import print_means

from mmseg_mining import apis

VAL = ["10TH*", "BITTER*", "CANAL*", "FRENCH*", "POINT*", "ROCK*"]
TEST = ["5-4_*", "68_*", "APACHE*", "BELLA*", "BOGUS*", "CAMPBELL*", "CODY*", "FIVE*", "HURST*"]
TEST += ["LISA*", "POLE*", "ROYAL*"]
# The config, the dataset, and whether the other training scenes serve without their labels.
RUNS = {
    "teacher": ("mplnet_teacher_quick", "all", False),
    "plain": ("mplnet_plain_quick", "all", False),
    "distilled": ("mplnet_quick", "all", False),
    "few_teacher": ("mplnet_teacher_quick", "few", False),
    "few_plain": ("mplnet_plain_quick", "few", False),
    "few_distilled": ("mplnet_quick", "few", False),
    "few_and_unlabelled": ("mplnet_quick", "few", True),
}
QUIET = {"log_level": "ERROR"}


def prepare(data: Path, work_dir: Path) -> None:
    scenes = sorted(data.glob("images/*.tif"))
    training = [x for x in scenes if not any(map(x.match, VAL + TEST))]
    others = [x for x in training if x not in training[::3]]
    bands: dict[str, Any] = {"bands": [3, 2, 1], "aux_bands": [4, 5], "pixel_size": 18}
    labelled: dict[str, Any] = {"classes": ["background", "burned"], "val": VAL, "test": TEST}
    for name, own in {"all": scenes, "few": [x for x in scenes if x not in others]}.items():
        apis.prepare(own, data / "masks", work_dir / name, **bands, **labelled)
    apis.prepare(others, None, work_dir / "unlabelled", **bands)


def trained(name: str, seed: int, work_dir: Path, amp: bool) -> Path:
    config, dataset, has_more = RUNS[name]
    folder = work_dir / f"{name}_{seed}"
    if (folder / "model.safetensors").exists():
        return folder / "model.safetensors"
    teacher = "teacher" if dataset == "all" else "few_teacher"
    return apis.train(
        config,
        work_dir / dataset,
        folder,
        teacher=trained(teacher, seed, work_dir, amp) if config == "mplnet_quick" else None,
        unlabelled=work_dir / "unlabelled" if has_more else None,
        seed=seed,
        resume=True,
        amp=amp,
        cfg_options=QUIET,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("work_dir", type=Path)
    parser.add_argument("--runs", nargs="+", default=list(RUNS), choices=RUNS)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--splits", nargs="*", default=["val", "test"])
    parser.add_argument("--amp", action="store_true", help="quicker on a CPU with bfloat16")
    args = parser.parse_args()
    if not (args.work_dir / "unlabelled").exists():
        prepare(args.data, args.work_dir)
    for name in args.runs:
        config, data = RUNS[name][0], args.work_dir / RUNS[name][1]
        models = [trained(name, seed, args.work_dir, args.amp) for seed in args.seeds]
        for split in args.splits:
            scores = [
                apis.test(config, x, data, x.parent, split=split, cfg_options=QUIET) for x in models
            ]
            print_means(f"{split:<4} {name:<18}", scores, ["IoU.burned"])


if __name__ == "__main__":
    main()
