"""GPUs, Apple Silicon and Windows, as far as a Linux machine with no GPU can stand in for them."""

import json
import math
import sys
from contextlib import contextmanager
from pathlib import Path

import mmengine.device.utils
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from mmengine.optim import AmpOptimWrapper, OptimWrapper
from mmseg.registry import OPTIM_WRAPPERS

from mmseg_mining import apis
from mmseg_mining.errors import DivergedError, InputError
from mmseg_mining.models.checkpoints import read_checkpoint, read_weights
from mmseg_mining.models.devices import replace_adaptive_pooling
from mmseg_mining.ops import adaptive_mean
from tests.helpers import ROOT, TINY
from tests.models.tiny import batch, build
from tests.scripts import run

needs_recent_torch = pytest.mark.skipif(torch.__version__ < "2.9", reason="needs torch 2.9")


@pytest.mark.slow
@needs_recent_torch
def test_every_method_and_command_on_tensors_that_claim_a_gpu(dataset, model_file, teacher_file):
    variables = {
        "PYTHONPATH": str(ROOT),
        "CUDA_VISIBLE_DEVICES": "",
        "MMSEG_MINING_SCAN": "portable",
    }
    printed = run(
        sys.executable, "-m", "tests.on_fake_cuda", dataset, model_file, teacher_file, **variables
    )
    found = json.loads(printed.splitlines()[-1])
    assert len(found["losses"]) == 5
    for step in found["losses"]:
        assert 0 < step["loss"] < math.inf and step["on"] == "cuda" and step["half"] > 20
    assert found["cpu"]["used"] == 0 < found["cuda"]["used"]
    assert found["cuda"]["IoU"] == pytest.approx(found["cpu"]["IoU"], abs=0.1)
    assert np.not_equal(found["cuda"]["map"], found["cpu"]["map"]).mean() < 0.005
    assert "two devices" in found["planted"]


@OPTIM_WRAPPERS.register_module(force=True)
class Overflowing(AmpOptimWrapper):
    """mmengine's loss scaling on the CPU, with activations that overflow at some steps."""

    def __init__(self, steps, **kwargs):
        OptimWrapper.__init__(self, **kwargs)
        self.loss_scaler, self._scale_update_param = torch.amp.GradScaler("cpu", 16.0), None
        self.steps = steps

    @contextmanager
    def optim_context(self, model):
        factor = math.inf if self._inner_count in self.steps else 1
        with model.decode_head.align[0].conv.register_forward_hook(lambda *call: call[2] * factor):
            yield


@needs_recent_torch
def test_an_overflow_skips_a_step_and_a_run_of_them_stops(dataset):
    def train(folder, steps, length):
        options = {"optim_wrapper.type": "Overflowing", "optim_wrapper.steps": steps}
        return apis.train(
            TINY, dataset, folder, cfg_options=options | {"train_cfg.max_iters": length}
        )

    weights = read_weights(train("once", [1], 4))
    assert all(weight.isfinite().all() for weight in weights.values())
    assert read_checkpoint("once/iter_4.pth")["optimizer"]["state"][0]["step"] == 3
    with pytest.raises(DivergedError, match="step 12"):
        train("always", list(range(1, 20)), 20)


def test_apple_silicon_trains_on_its_cpu_with_spawned_loaders(dataset, monkeypatch):
    started = []
    monkeypatch.delenv("MMSEG_MINING_DEVICE")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    monkeypatch.setattr(mmengine.device.utils, "DEVICE", "mps")
    monkeypatch.setattr("mmseg_mining.engine.runner.platform.system", lambda: "Darwin")
    monkeypatch.setattr(
        "torch.multiprocessing.set_start_method", lambda x, force: started.append(x)
    )
    assert "mIoU" in apis.test(TINY, apis.train(TINY, dataset, amp=True), dataset)
    assert set(started) == {"spawn"}


@pytest.mark.slow
def test_spawned_loader_processes_and_a_quiet_start(dataset):
    options = ["env_cfg.mp_cfg.mp_start_method=spawn", "train_dataloader.num_workers=1"]
    command = [sys.executable, "-m", "mmseg_mining", "train", TINY, "--data", dataset]
    printed = run(*command, "--device", "cpu", "--cfg-options", *options, merged=True)
    start = printed[: printed.index("Iter(train)")].splitlines()
    assert len(start) < 8 and not any("OneDL" in x or "warning" in x.lower() for x in start)
    assert "Config:" in next(Path("work_dirs").rglob("*.log")).read_text("utf-8")


@pytest.mark.parametrize(("size", "bins"), [((7, 5), (6, 3)), ((1, 2), (3, 6)), ((8, 6), (2, 3))])
def test_adaptive_pooling_for_any_sizes(size, bins):
    x = torch.randn(2, 3, *size)
    torch.testing.assert_close(adaptive_mean(x, *bins), F.adaptive_avg_pool2d(x, bins))


def test_a_network_for_apples_gpu_pools_without_torchs_operator(registered, monkeypatch):
    model, data = build("swdf").eval(), batch(size=(160, 96))
    expected = model.test_step(data)[0].seg_logits.data
    replace_adaptive_pooling(model)
    monkeypatch.delattr(F, "adaptive_avg_pool2d")
    torch.testing.assert_close(model.test_step(data)[0].seg_logits.data, expected)


@pytest.mark.parametrize("name", ["cuda:99", "gpu"])
def test_a_device_that_is_not_there_is_refused_before_any_work(dataset, name):
    for command in (lambda: apis.train(TINY, dataset, device=name), lambda: apis.demo(device=name)):
        with pytest.raises(InputError, match=f"--device {name}: cannot be used"):
            command()
    assert not Path("demo").exists()
