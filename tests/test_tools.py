"""The scripts, run as users run them."""

import json
import os
import sys
from pathlib import Path

import mmseg
import pytest

from mmseg_mining import apis
from tests.helpers import ROOT, TINY, three_sites
from tests.preparation.test_tiled_benchmarks import download
from tests.scripts import run, train_in_two_processes

pytestmark = pytest.mark.slow

MMSEG_TOOLS = Path(mmseg.__file__).parent / ".mim/tools"


def saved_scores(work_dir):
    return json.loads(max(Path(work_dir).glob("*/*.json")).read_text())


@pytest.mark.parametrize("tools", [ROOT / "tools", MMSEG_TOOLS], ids=["ours", "mmseg's"])
def test_the_papers_config_trains_at_full_size(tmp_path, tools):
    download(tmp_path / "CUG-FJMine", "{split}/images/{n}.png", "{split}/labels/{n}.png", size=64)
    apis.convert("fjmine", tmp_path / "CUG-FJMine", "data/fjmine")
    config = ROOT / "configs/swdf/swdf_convnextv2_fjmine.py"
    options = "train_cfg.max_iters=1", "model.backbone.init_cfg=None"
    assert "IoU.mining" in run(
        sys.executable, tools / "train.py", config, "--cfg-options", *options
    )
    model, _ = apis.load_model("work_dirs/swdf_convnextv2_fjmine/model.safetensors")
    assert sum(parameter.numel() for parameter in model.parameters()) > 100e6
    for weights in tmp_path.glob("work_dirs/*/*.[ps]*[hs]"):
        weights.unlink()  # 2 GB


def test_two_cpu_processes_train_and_score_as_one_does(tmp_path):
    # Three tiles a split, so that one is repeated to even out the two ranks.
    apis.prepare(*three_sites(tmp_path), "data", tile=32)
    manifest = json.loads((tmp_path / "data/dataset.json").read_text())
    manifest["tiles"] = [tile for tile in manifest["tiles"] if tile["window"][1] == 0]
    (tmp_path / "data/dataset.json").write_text(json.dumps(manifest))

    options = {"train_cfg.max_iters": 50, "train_dataloader.batch_size": 6}
    # From some starts, so narrow a head would never predict the rarer class, and score nothing.
    options["model.decode_head.loss_decode.class_weight"] = [1.0, 6.0]
    log = train_in_two_processes(TINY, "run", "--data", "data", options=options)
    folders = "--data", "data", "--work-dir", "run"
    run(ROOT / "tools/dist_test.sh", TINY, "run/model.safetensors", 2, *folders)
    alone = apis.test(TINY, "run/model.safetensors", "data", split="val")
    assert f"IoU.mining: {alone['IoU.mining']:.4f}" in log and alone["IoU.mining"] > 0
    alone = apis.test(TINY, "run/model.safetensors", "data")
    assert saved_scores("run")["IoU.mining"] == pytest.approx(alone["IoU.mining"])


def test_mmsegs_test_script_takes_a_model_file(model_file, dataset):
    config = model_file.with_name("tiny_config.py")
    run(sys.executable, MMSEG_TOOLS / "test.py", config, model_file, "--work-dir", "stock")
    expected = apis.test(TINY, model_file, dataset)["IoU.mining"]
    assert saved_scores("stock")["IoU.mining"] == pytest.approx(expected)


def test_slurm_is_asked_for_one_task_a_gpu(tmp_path):
    (tmp_path / "srun").write_text('#!/bin/sh\nprintf "%s|" "$@"')
    (tmp_path / "srun").chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    script = ROOT / "tools/slurm_train.sh"
    asked = run(script, "gpu", "job", "a.py", "--data", "my data", PATH=path, GPUS="2")
    assert "--ntasks|2|--ntasks-per-node|2|--gres|gpu:2|" in asked
    assert asked.endswith("train.py|a.py|--data|my data|--launcher|slurm|")
