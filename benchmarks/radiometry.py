"""A model's IoU on scenes whose values are changed, and how many of them `predict` refuses.

The scenes hold reflectance from 0 to 1, and name their bands.

    python benchmarks/radiometry.py MODEL LABELS SCENE...
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from mmseg_mining import apis
from mmseg_mining.io.rasters import write_image
from mmseg_mining.io.scene import Scene

# What is added to red, green and blue, and what they are then multiplied by.
CHANGES = {
    "None": ((0, 0, 0), (1, 1, 1)),
    "Like surface reflectance": ((-0.02, -0.04, -0.07), (1.15, 1.25, 1.35)),
    "Raised by 0.05": ((0.05, 0.05, 0.05), (1, 1, 1)),
    "Twice as bright": ((0, 0, 0), (2, 2, 2)),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("labels")
    parser.add_argument("scenes", nargs="+", type=Path)
    args = parser.parse_args()
    for name, change in CHANGES.items():
        offsets, gains = np.array(change)[..., None, None]
        with TemporaryDirectory() as scratch:
            changed = [Path(scratch, path.name) for path in args.scenes]
            for path, copy in zip(args.scenes, changed, strict=True):
                with Scene.open(path) as scene:
                    values = (scene.read() + offsets) * gains
                    write_image(copy, values, scene.grid, "float32", scene.band_names)
            refused = len(apis.predict(args.model, changed, Path(scratch, "checked")).failures)
            options = {"labels": args.labels, "skip_range_check": True}
            result = apis.predict(args.model, changed, Path(scratch, "all"), **options).result
        iou = 100 * result["scores"][0]["iou"]
        print(f"{name}: IoU {iou:.1f} on all; {refused} of {len(changed)} refused", flush=True)


if __name__ == "__main__":
    main()
