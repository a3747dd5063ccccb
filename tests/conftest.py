"""Fixtures import torch only when they are used, so that the tests of maps and files need none."""

import os
import shutil

import numpy as np
import pytest

from mmseg_mining import apis
from tests.helpers import TINY, three_sites, tiny_mplnet

# Triton reads this when it is first imported, which torch may do at any time.
if not shutil.which("nvidia-smi"):
    os.environ["TRITON_INTERPRET"] = "1"
# Results repeat bit for bit on the CPU only. A test for GPUs takes the `device` fixture.
os.environ["MMSEG_MINING_DEVICE"] = "cpu"
# For speed alone: pytest-xdist starts a worker for each core.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.fixture(autouse=True)
def _own_folder_and_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.random.seed(0)


@pytest.fixture
def registered():
    import torch
    from mmengine import init_default_scope

    import mmseg_mining.register  # noqa: F401

    init_default_scope("mmseg")
    torch.manual_seed(0)


@pytest.fixture
def device():
    import torch

    return "cuda" if torch.cuda.is_available() else "cpu"


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    """Four 16-bit bands, and two of them again as a second modality, in an awkward path."""
    folder = tmp_path_factory.mktemp("data") / "矿区 data"
    images, mines = three_sites(folder, bands=4)
    apis.prepare(
        images, mines, folder / "tiles", aux_bands=[4, 2], tile=32, val=["b.*"], test=["c.*"]
    )
    return folder / "tiles"


@pytest.fixture(scope="session")
def model_file(dataset, tmp_path_factory):
    options = {"train_cfg.max_iters": 60, "default_hooks.checkpoint.interval": 30}
    options["train_dataloader.batch_size"] = 12
    return apis.train(TINY, dataset, tmp_path_factory.mktemp("run"), cfg_options=options)


@pytest.fixture(scope="session")
def teacher_file(dataset, tmp_path_factory):
    options = tiny_mplnet(steps=30)
    return apis.train(
        "mplnet_teacher_quick", dataset, tmp_path_factory.mktemp("teacher"), cfg_options=options
    )
