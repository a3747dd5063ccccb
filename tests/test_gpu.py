"""On a real GPU, each command gives what it gives on the CPU. `make benchmark-gpu` runs these."""

import numpy as np
import pytest
import torch

from mmseg_mining import apis
from mmseg_mining.ops.scan_backends import backend_for
from tests.helpers import TINY, read_band

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("states", [1, 4, 16, 64])
def test_the_fused_scan_is_chosen(states):
    assert backend_for(torch.device("cuda:0"), states).name == "triton"


def test_scores_are_the_cpus(dataset, model_file):
    cpu, gpu = (apis.test(TINY, model_file, dataset, device=x) for x in ("cpu", "cuda"))
    assert cpu["IoU.mining"] > 50
    assert gpu["IoU.mining"] == pytest.approx(cpu["IoU.mining"], abs=0.3)


@pytest.mark.parametrize("precision", ["float32", "half"])
def test_maps_are_the_cpus(dataset, model_file, precision):
    scene = dataset.parent / "images/c.tif"
    apis.predict(model_file, scene, "cpu", device="cpu", window=32)
    apis.predict(model_file, scene, "gpu", device="cuda", window=32, precision=precision)
    cpu, gpu = (read_band(f"{folder}/c/classes.tif") for folder in ("cpu", "gpu"))
    assert 0 < cpu.mean() < 1 and np.not_equal(cpu, gpu).mean() < 0.005


def test_a_run_begun_on_the_gpu_resumes_on_the_cpu_and_back(dataset):
    for steps, device in ((3, "cuda"), (6, "cpu"), (9, "cuda")):
        options = {"train_cfg.max_iters": steps}
        apis.train(TINY, dataset, "run", resume=True, device=device, cfg_options=options)
    optimizer = torch.load("run/iter_9.pth", "cpu", weights_only=False)["optimizer"]
    assert optimizer["state"][0]["step"] == 9
