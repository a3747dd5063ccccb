"""Jobs that are killed at random moments, or find the disk full. `make test-faults` does more.

The disk is full, for a job, when a file reaches a random size: writes then fail as on a full one.
"""

import multiprocessing
import os
import resource
import shutil
import time
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from mmseg_mining import apis
from mmseg_mining.cli import main
from mmseg_mining.engine.work_dir import checkpoints
from mmseg_mining.errors import DiskFullError
from mmseg_mining.io.result_folder import file_hash, read_summary
from mmseg_mining.models.checkpoints import read_checkpoint
from tests.helpers import TINY, box, mine_scene, read_band, three_sites

pytestmark = pytest.mark.slow

TRIALS = int(os.environ.get("FAULT_TRIALS", 2))
each_fault = pytest.mark.parametrize("fault", ["kill", "full disk"])


@pytest.fixture(scope="module")
def processes():
    """Jobs start at once from a server that has done the imports."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["mmseg_mining.apis._predict", "mmseg_mining.apis._train"])
    return context


def start(processes, arguments, largest_file=None):
    job = processes.Process(target=main, args=(list(map(str, arguments)),))
    job.start()
    if largest_file:
        resource.prlimit(job.pid, resource.RLIMIT_FSIZE, (largest_file, largest_file))
    return job


def trials(processes, fault, arguments, out, reset):
    """Run the job whole into `whole`. Then, for each trial, spoil it on its way into `out`."""
    start(processes, ["--version"]).join()
    began, job = time.monotonic(), start(processes, arguments)
    job.join()
    seconds, whole = time.monotonic() - began, out.rename("whole")
    assert job.exitcode == 0
    largest = max(path.stat().st_size for path in whole.rglob("*") if path.is_file())
    random = np.random.default_rng(0)
    for share in (np.arange(TRIALS) + random.random(TRIALS)) / TRIALS:
        shutil.rmtree(out, ignore_errors=True)
        reset(random)
        if fault == "kill":
            job = start(processes, arguments)
            job.join(share * seconds)
            job.kill()
        else:
            job = start(processes, arguments, int(200 * (largest / 200) ** share))
        job.join()
        assert fault == "kill" or job.exitcode == 1
        yield


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


@each_fault
def test_train(processes, fault, dataset):
    options = {"train_cfg.max_iters": 24, "default_hooks.checkpoint.interval": 1}
    options |= {"default_hooks.checkpoint.max_keep_ckpts": 1, "log_level": "ERROR"}
    pairs = [f"{key}={value}" for key, value in options.items()]
    arguments = ["train", TINY, "--data", dataset, "--work-dir", "run", "--resume", "--cfg-options"]

    def sometimes_from_a_checkpoint(random):
        if random.random() < 0.5:
            apis.train(
                TINY, dataset, "run", cfg_options=options | {"train_cfg.max_iters": 2}
            ).unlink()
        had_one[:] = checkpoints(Path("run"))

    had_one = []
    for _ in trials(processes, fault, arguments + pairs, Path("run"), sometimes_from_a_checkpoint):
        steps = [read_checkpoint(path)["meta"]["iter"] for path in checkpoints(Path("run"))]
        assert steps or not had_one
        if Path("run/model.safetensors").exists():
            assert apis.load_model("run/model.safetensors")[1].training["steps"] == 24
        _, card = apis.load_model(
            apis.train(TINY, dataset, "run", resume=True, cfg_options=options)
        )
        last = read_checkpoint("run/iter_24.pth")
        assert card.training["steps"] == last["optimizer"]["state"][0]["step"] == 24
        assert not list(Path("run").glob(".*"))


@each_fault
def test_prepare(processes, fault, tmp_path):
    images, mines = three_sites(tmp_path / "in", bands=10, dtype="float32")
    arguments = ["prepare", images, "--labels", mines, "--out", "data", "--tile", 32, "--overwrite"]
    prepare = partial(apis.prepare, images, mines, overwrite=True)
    prepare("old", tile=64)

    def sometimes_over_another(random):
        if random.random() < 0.5:
            shutil.copytree("old", "data")

    for _ in trials(processes, fault, arguments, Path("data"), sometimes_over_another):
        assert contents("data") in ({}, contents("old"), contents("whole"))
        prepare("data", tile=32)
        assert contents("data") == contents("whole") and not list(Path().glob(".*"))


def assert_whole_or_plainly_not(folder, like):
    summary = read_summary(folder)
    for name, digest in summary.get("files", {}).items():
        assert file_hash(folder / name) == digest
    for name in ("classes.tif", "probability.tif"):
        if "classes" in summary or (folder / name).exists():
            assert any(np.array_equal(*(read_band(f / name) for f in (folder, x))) for x in like)


@each_fault
def test_predict(processes, fault, model_file, tmp_path):
    mines = [box(x, y, 20, 20) for x in range(0, 500, 50) for y in range(0, 300, 50)]
    mine_scene(tmp_path / "scene.tif", mines, (300, 500), bands=4)
    predict = partial(apis.predict, model_file, "scene.tif", window=128)
    predict("old", offset=100)

    def sometimes_over_another(random):
        if random.random() < 0.5:
            shutil.copytree("old", "out")

    arguments = ["predict", model_file, "scene.tif", "--out", "out", "--window", 128]
    for _ in trials(processes, fault, arguments, Path("out"), sometimes_over_another):
        assert_whole_or_plainly_not(Path("out/scene"), [Path("old/scene"), Path("whole/scene")])
        assert "classes" in predict("out").scenes[0].summary
        assert_whole_or_plainly_not(Path("out/scene"), [Path("whole/scene")])


def test_a_full_disk_is_named_though_gdal_says_nothing(model_file, tmp_path, monkeypatch):
    mine_scene(tmp_path / "scene.tif", [box(9, 9, 9, 9)], bands=4)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=0))
    with pytest.raises(DiskFullError, match="out: is on a full disk"):
        apis.predict(model_file, "scene.tif", "out")
    assert not contents("out")
