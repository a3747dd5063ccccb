import multiprocessing
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from mmseg_mining import apis
from mmseg_mining.datasets import LoadRaster
from mmseg_mining.errors import DivergedError, InputError
from mmseg_mining.models.checkpoints import read_checkpoint, read_weights
from tests.helpers import TINY, assert_amp_trains, box, mine_scene, three_sites, write_layer


@pytest.mark.parametrize("tta", [False, True])
def test_the_model_learns_an_easy_task(model_file, dataset, tmp_path, tta):
    scores = apis.test(TINY, model_file, dataset, tta=tta, out="masks", show_dir="pictures")
    assert scores["IoU.mining"] > 70
    assert np.unique(Image.open(tmp_path / "masks/c_0_0.png")).tolist() == [0, 1]
    assert Image.open(tmp_path / "pictures/c_0_0.png").size == (96, 32)


def test_a_checkpoint_scores_as_its_model_file_does(model_file, dataset):
    checkpoint = model_file.with_name("iter_60.pth")
    assert apis.test(TINY, checkpoint, dataset) == apis.test(TINY, model_file, dataset)


def test_tensorboard_gets_losses_scores_and_overlays(model_file):
    (events,) = model_file.parent.rglob("events.out.*")
    tags = EventAccumulator(str(events)).Reload().Tags()
    assert {"loss", "IoU.mining"} <= set(tags["scalars"]) and len(tags["images"]) == 4


def test_a_moved_run_resumes_with_its_optimiser_and_schedule(model_file, dataset, tmp_path):
    (tmp_path / "moved").mkdir()
    shutil.copy(model_file.with_name("iter_30.pth"), tmp_path / "moved")
    options = {"train_cfg.max_iters": 60, "default_hooks.checkpoint.interval": 30}
    apis.train(TINY, dataset, "moved", resume=True, cfg_options=options)
    resumed = read_checkpoint(tmp_path / "moved/iter_60.pth")
    straight = read_checkpoint(model_file.with_name("iter_60.pth"))
    assert resumed["param_schedulers"] == straight["param_schedulers"]
    assert resumed["optimizer"]["state"][0]["step"] == 60
    (log,) = (tmp_path / "moved").glob("*/*.log")
    assert "[31/60]" in log.read_text() and "[30/60]" not in log.read_text()


@pytest.mark.slow
def test_resuming_late_loads_no_earlier_batch(model_file, dataset, tmp_path, monkeypatch):
    def record(self, results):
        loaded.append(results["img_path"])
        return load(self, results)

    def train_tiles(folder, **options):
        loaded.clear()
        apis.train(TINY, dataset, folder, cfg_options={"train_cfg.max_iters": 32}, **options)
        return [path for path in loaded if "train" in Path(path).parts]

    loaded, load = [], LoadRaster.transform
    monkeypatch.setattr(LoadRaster, "transform", record)
    (tmp_path / "late").mkdir()
    shutil.copy(model_file.with_name("iter_30.pth"), tmp_path / "late")
    assert train_tiles("late", resume=True) == train_tiles("straight")[60:]


def test_the_log_names_the_scans_back_end(model_file):
    assert "Selective scan: " in next(model_file.parent.glob("*/*.log")).read_text("utf-8")


def test_a_run_is_replaced_only_on_request(model_file, dataset, tmp_path):
    run = shutil.copytree(model_file.parent, tmp_path / "run")
    before = {path: path.read_bytes() for path in run.glob("*.*")}
    with pytest.raises(InputError, match="--resume"):
        apis.train(TINY, dataset, run)
    with pytest.raises(InputError):
        apis.train(TINY, tmp_path / "no_data", run, overwrite=True)
    apis.test(TINY, model_file, dataset, run)
    assert {path: path.read_bytes() for path in run.glob("*.*")} == before
    apis.train(TINY, dataset, run, overwrite=True)
    assert [path.name for path in run.glob("*.pth")] == ["iter_2.pth"]
    with pytest.raises(InputError, match="already holds"):
        apis.train(run / "tiny_config.py")


def test_training_under_amp_uses_it_and_learns(dataset, device):
    def train(folder, options):
        return apis.train(TINY, dataset, folder, amp=True, device=device, cfg_options=options)

    plain = read_weights(apis.train(TINY, dataset, "plain", device=device))
    mixed = read_weights(assert_amp_trains(train, {}))
    key = "decode_head.conv_seg.weight"
    assert not torch.equal(plain[key], mixed[key])


def test_the_model_file_holds_an_ema_hooks_weights(dataset):
    options = {"custom_hooks": [{"type": "EMAHook", "momentum": 0.3}], "train_cfg.max_iters": 4}
    model = apis.train(TINY, dataset, "run", cfg_options=options)
    checkpoint, key = read_checkpoint("run/iter_4.pth"), "decode_head.conv_seg.weight"
    averaged, last = checkpoint["state_dict"][key], checkpoint["ema_state_dict"][f"module.{key}"]
    assert read_weights(model)[key].equal(averaged) and not averaged.equal(last)
    scores = apis.test(TINY, model, dataset, tta=True, cfg_options=options)
    assert scores == apis.test(TINY, model, dataset, tta=True)


def test_a_seed_repeats_a_run(dataset):
    first, again = (read_weights(apis.train(TINY, dataset, folder)) for folder in "ab")
    torch.testing.assert_close(first, again, rtol=0, atol=0)


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(dataset, tmp_path):
    options = {
        "train_cfg.max_iters": 9,
        "default_hooks.checkpoint.interval": 1,
        "param_scheduler": [
            {"type": "MultiStepLR", "milestones": [2], "gamma": 1e30, "by_epoch": False}
        ],
    }
    with pytest.raises(DivergedError, match="not finite"):
        apis.train(TINY, dataset, "run", cfg_options=options)
    assert (tmp_path / "run/iter_2.pth").exists() and not list(tmp_path.glob("run/*.safetensors"))
    for path in tmp_path.glob("run/*.pth"):
        assert all(weight.isfinite().all() for weight in read_weights(path).values())


def test_loader_processes_beside_the_kernels_threads(dataset):
    options = {"train_dataloader.num_workers": 1, "val_dataloader.num_workers": 1}
    assert apis.train(TINY, dataset, cfg_options=options | {"train_cfg.val_interval": 1}).exists()
    assert not multiprocessing.active_children()


@pytest.fixture
def three_classes(tmp_path):
    """Two bands of floats, with no validation or test split."""
    shapes = [box(5, 5, 20, 20), box(40, 40, 20, 20)]
    mine_scene(tmp_path / "a.tif", shapes, bands=2, dtype="float32")
    layer = write_layer(tmp_path / "m.gpkg", shapes, kind=["pit", "尾矿库"])
    apis.prepare(tmp_path / "a.tif", layer, tmp_path / "three", class_field="kind", split="1:0:0")
    return tmp_path / "three"


@pytest.mark.slow
def test_a_stock_mmseg_config_trains_on_a_dataset_folder(three_classes, tmp_path):
    (tmp_path / "stock.py").write_text(
        "_base_ = ['mmseg::deeplabv3plus/deeplabv3plus_r18-d8_4xb2-80k_cityscapes-512x1024.py']\n"
        "model = dict(pretrained=None)\n"
        "train_dataloader = dict(batch_size=1)\n"
        "train_cfg = dict(max_iters=2)"
    )
    model, card = apis.load_model(apis.train("stock.py", three_classes))
    assert card.classes == ["background", "pit", "尾矿库"]
    assert model.predict(torch.zeros(1, 2, 32, 32))[0].seg_logits.data.shape == (3, 32, 32)


@pytest.mark.slow
def test_fine_tuning_takes_the_weights_but_the_new_datas_normalisation(model_file, three_classes):
    options = {"load_from": str(model_file), "optim_wrapper.optimizer.lr": 0.0}
    tuned, old = (
        read_weights(apis.train(TINY, three_classes, cfg_options=options)),
        read_weights(model_file),
    )
    assert torch.equal(tuned["neck.wmfe.0.psi_h.weight"], old["neck.wmfe.0.psi_h.weight"])
    assert tuned["data_preprocessor.mean"].flatten().tolist() == pytest.approx([795] * 2, abs=3)


def test_a_model_that_does_not_fit_the_data_or_the_config_is_refused(model_file, dataset, tmp_path):
    apis.prepare(*three_sites(tmp_path, bands=4, dtype="uint8"), tmp_path / "bytes")
    with pytest.raises(InputError, match=r"values from 5\d\d to 16\d\d against from"):
        apis.test(TINY, model_file, tmp_path / "bytes")
    with pytest.raises(InputError, match="does not fit the network"):
        apis.test(TINY, model_file, dataset, cfg_options={"model.neck.use_wmfe": False})
