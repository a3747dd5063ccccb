"""Samples a second from each kind of training pipeline, on one core, against another checkout.

The tiles are synthetic and 1,024 pixels a side, as DeepGlobe's are.

    python benchmarks/pipelines.py ../baseline
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import OURS, run_command

CONFIGS = [
    "swdf_quick",
    "swdf_convnextv2_fjmine",
    "mplnet_teacher_vaihingen",
    "omroadnet_deepglobe2mine",
    "selftrain_deepglobe2mine",
]
# It runs in either checkout, so it uses only what both have.
MEASURE = """
import json, sys, time
import cv2
from mmengine import init_default_scope
from mmseg.registry import DATASETS
import mmseg_mining.register
from mmseg_mining.apis import load_config

init_default_scope("mmseg")
cv2.setNumThreads(0)
root, rates = sys.argv[1], {}
for name in sys.argv[2:]:
    cfg = load_config(name)
    settings = {**cfg.train_dataloader.dataset, "type": "FolderDataset", "data_root": root}
    settings["with_aux"] = "teacher" in name
    if "target" in cfg:
        settings.update(cfg.target_pipelines, type="AdaptationDataset", target_root=root)
    dataset, count, start = DATASETS.build(settings), 0, time.process_time()
    while time.process_time() - start < 3:
        dataset[count % len(dataset)]
        count += 1
    rates[name] = count / (time.process_time() - start)
print(json.dumps(rates))
"""


def main() -> None:
    from mmseg_mining.preparation.synthetic import synthetic_scene

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path)
    rates = []
    with tempfile.TemporaryDirectory() as scratch:
        scene, mines = Path(scratch, "scene.tif"), Path(scratch, "mines.gpkg")
        synthetic_scene(2048, seed=0).write(scene, mines)
        for index, tree in enumerate([parser.parse_args().baseline, OURS]):
            data = Path(scratch, f"data{index}")
            options = ["--aux-bands", "1", "--tile", "1024", "--split", "1:0:0", "--out", data]
            run_command(tree, "prepare", scene, "--labels", mines, *options)
            command = [sys.executable, "-c", MEASURE, str(data), *CONFIGS]
            env = os.environ | {"OMP_NUM_THREADS": "1"}
            printed = subprocess.check_output(command, cwd=tree, env=env, text=True)
            rates.append(json.loads(printed.splitlines()[-1]))
    for name in CONFIGS:
        old, new = (own[name] for own in rates)
        print(f"{name}: {old:.0f} a second, and now {new:.0f}, {new / old:.1f}x")


if __name__ == "__main__":
    main()
