"""Running the scripts as users do, in one process or two."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import torch
from mmengine.hooks import Hook

from mmseg_mining.models.checkpoints import read_weights
from tests.helpers import ROOT


def run(*command, merged=False, **variables):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = str(probe.getsockname()[1])
    env = {**os.environ, "PYTHON": sys.executable, "PORT": port, **variables}
    result = subprocess.run(list(map(str, command)), env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr[-4000:]
    return result.stderr + result.stdout if merged else result.stdout


class RecordHook(Hook):
    """Save what this rank was fed, and its trainable parameters before and after."""

    def _parameters(self, runner):
        named = runner.network.named_parameters()
        return {name: value.detach().clone() for name, value in named if value.requires_grad}

    def before_train(self, runner):
        self.record = {"first": self._parameters(runner), "fed": []}

    def before_train_iter(self, runner, batch_idx, data_batch=None):
        self.record["fed"] += [image.nansum().item() for image in data_batch["inputs"]]

    def after_train(self, runner):
        record = self.record | {"last": self._parameters(runner)}
        torch.save(record, Path(runner.work_dir, f"rank{runner.rank}.record"))


def train_in_two_processes(config, work_dir, *arguments, options):
    """Assert that two ranks learn one network from different batches. Returns the log."""
    options = options | {"default_hooks.record.type": "tests.scripts.RecordHook"}
    pairs = (f"{key}={value}".replace(" ", "") for key, value in options.items())
    arguments = *arguments, "--work-dir", work_dir, "--cfg-options", *pairs
    log = run(ROOT / "tools/dist_train.sh", config, 2, *arguments, PYTHONPATH=str(ROOT))

    ours, theirs = (torch.load(Path(work_dir, f"rank{rank}.record")) for rank in (0, 1))
    assert ours["fed"] != theirs["fed"]
    torch.testing.assert_close(ours["last"], theirs["last"], rtol=0, atol=0)
    moved = [not torch.equal(ours["first"][name], value) for name, value in ours["last"].items()]
    assert sum(moved) > 0.9 * len(moved)
    written = read_weights(Path(work_dir, "model.safetensors"))
    shared = written.keys() & ours["last"].keys()
    assert shared and all(torch.equal(written[name], ours["last"][name]) for name in shared)
    return log
