"""The resolved config, and that it trains."""

import math
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from mmengine.config import Config
from mmseg.registry import MODELS, RUNNERS
from torch import nn

from mmseg_mining import apis
from mmseg_mining.engine.config import resolve_config
from mmseg_mining.errors import InputError
from mmseg_mining.io.dataset_folder import Manifest
from mmseg_mining.models import TrainingSegmentor
from mmseg_mining.models.checkpoints import read_weights
from tests.helpers import TINY

pytestmark = pytest.mark.usefixtures("registered")
KNET = "knet/knet-s3_r50-d8_fcn_8xb2-adamw-80k_ade20k-512x512.py"
FCN = "fcn/fcn_r18-d8_4xb2-80k_cityscapes-512x1024.py"
LOADERS = {f"{split}_dataloader.num_workers": 0 for split in ("train", "val", "test")}


def stock(base, text=""):
    Path("stock.py").write_text(f"_base_ = ['mmseg::{base}']\n{text}")
    return "stock.py"


def test_the_users_options_come_last(dataset):
    options = {
        "train_dataloader.num_workers": 0,
        "train_dataloader.sampler.share": 0.5,
        "train_dataloader.dataset.pipeline.5.brightness": 0.1,
        "val_dataloader.batch_size": 3,
        "val_dataloader.dataset.split": "test",
        "test_dataloader.num_workers": 7,
        "val_evaluator.mean_classes": ["mining"],
        "test_evaluator.type": "IoUMetric",
        "model.data_preprocessor.size_divisor": 64,
        "model.data_preprocessor.mean": [1, 2, 3, 4],
        "default_hooks.visualization.count": 1,
    }
    runner = RUNNERS.build(resolve_config(stock(FCN), options, data=dataset))
    for key, value in options.items():
        setting = runner.cfg
        for part in key.split("."):
            setting = setting[int(part) if part.isdigit() else part]
        assert setting == value, key
    assert runner.train_dataloader.num_workers == 0 and runner.model.num_classes == 2
    assert runner.model.data_preprocessor.std.flatten().tolist() == pytest.approx(
        Manifest.read(dataset).imagery.std
    )


def test_validation_can_be_turned_off_and_options_are_left_as_given(dataset):
    head = {"_delete_": True, "type": "FCNHead", "in_channels": 512, "channels": 8}
    options = {"val_dataloader": None, "model.decode_head": head}
    cfg = resolve_config(stock(FCN), options, data=dataset)
    assert (cfg.val_cfg, cfg.val_evaluator, cfg.model.decode_head.num_classes) == (None, None, 2)
    assert "norm_cfg" not in cfg.model.decode_head and head["_delete_"]


def test_a_stock_decay_follows_the_number_of_steps(dataset):
    def schedule(base, options):
        return resolve_config(stock(base), options, data=dataset).param_scheduler

    more = {"train_cfg.max_iters": 160_000}
    assert schedule(FCN, more)[0].end == 160_000
    assert schedule(FCN, more | {"param_scheduler.0.end": 80_000})[0].end == 80_000
    epochs = {"train_cfg.type": "EpochBasedTrainLoop", "train_cfg.max_epochs": 2}
    assert "end" not in schedule(FCN, epochs)[0]
    warm_up, decay = schedule(KNET, more)
    assert (warm_up.end, decay.end, decay.milestones) == (1000, 160_000, [120_000, 144_000])


@pytest.mark.parametrize(
    "loop",
    [
        {"train_cfg": {"_delete_": True, "by_epoch": True, "max_epochs": 2}},
        {"train_cfg.type": "EpochBasedTrainLoop", "train_cfg.max_epochs": 2},
        {"train_cfg.type": "EpochBasedTrainLoop", "train_cfg.max_epochs": 2}
        | {"train_dataloader.sampler.type": "InfiniteSampler"},
    ],
)
def test_epochs_end(dataset, loop):
    _, card = apis.load_model(apis.train(TINY, dataset, cfg_options=loop))
    tiles = len(Manifest.read(dataset).tiles_of("train"))
    assert card.training["steps"] == 2 * math.ceil(tiles / 2)


def test_each_epoch_draws_anew(dataset):
    options = {"train_cfg": {"_delete_": True, "by_epoch": True, "max_epochs": 2}}
    sampler = RUNNERS.build(resolve_config(TINY, options, data=dataset)).train_dataloader.sampler
    first = list(sampler)
    sampler.set_epoch(1)
    assert list(sampler) != first and len(first) == len(sampler)


@pytest.mark.parametrize("head", ["decode_head", "auxiliary_head"])
def test_class_weights_give_pytorchs_weighted_mean(dataset, head):
    options = {f"model.{head}.loss_decode.class_weight": [1, 6]}
    model = RUNNERS.build(resolve_config(TINY, options, data=dataset)).model
    logits, labels = torch.randn(2, 2, 8, 8), torch.tensor([0, 1, 255])[torch.randint(3, (2, 8, 8))]
    expected = F.cross_entropy(logits, labels, torch.tensor([1.0, 6.0]), ignore_index=255)
    loss = getattr(model, head).loss_decode(logits, labels, weight=None, ignore_index=255)
    torch.testing.assert_close(loss, expected)


def test_class_weights_are_for_the_datasets_classes(dataset):
    with pytest.raises(InputError, match="has 3 weight"):
        resolve_config(TINY, {"model.decode_head.loss_decode.class_weight": [1] * 3}, data=dataset)
    config = stock("ddrnet/ddrnet_23-slim_in1k-pre_2xb6-120k_cityscapes-1024x1024.py")
    losses = resolve_config(config, data=dataset).model.decode_head.loss_decode
    assert [loss.get("class_weight") for loss in losses] == [None, None]


@pytest.mark.slow
def test_knet_trains_on_a_dataset_folder(dataset):
    options = LOADERS | {"model.pretrained": None, "train_cfg.max_iters": 1}
    options |= {"model.backbone.base_channels": 4, "model.auxiliary_head.in_channels": 64}
    options["model.decode_head.kernel_generate_head.in_channels"] = 128
    model, _ = apis.load_model(apis.train(stock(KNET), dataset, cfg_options=options))
    assert model.predict(torch.zeros(1, 4, 32, 32))[0].seg_logits.data.shape == (2, 32, 32)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"model.neck.type": "mmseg_mining.models.SWDFNeck"}, "not a registered part"),
        ({"model.decode_head.num_classes": 5}, "5 classes, and the dataset has 2"),
        ({"model.test_cfg": {"mode": "slide", "crop_size": (9000, 9000)}}, "9000 pixels"),
        ({"model.data_preprocessor.mean": [0, 0]}, "takes 2 bands"),
    ],
)
def test_a_model_file_that_predict_would_refuse_is_found_first(dataset, tmp_path, options, reason):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/iter_9.pth").touch()
    with pytest.raises(InputError, match=f"predict cannot use: .*{reason}"):
        apis.train(TINY, dataset, "run", overwrite=True, cfg_options=options)
    assert [path.name for path in tmp_path.glob("run/*.pth")] == ["iter_9.pth"]


def test_a_model_with_no_backbone_is_refused(dataset):
    with pytest.raises(InputError, match=r"no `model\.backbone`"):
        resolve_config(TINY, {"model": {"_delete_": True, "type": "EncoderDecoder"}}, data=dataset)


def test_a_new_segmentor_needs_no_entry_elsewhere(dataset, monkeypatch):
    class Probed(TrainingSegmentor):
        def __init__(self, width, **kwargs):
            super().__init__(**kwargs)
            self.probe = nn.Linear(width, 1)

    monkeypatch.setitem(MODELS.module_dict, "Probed", Probed)
    options = {"model.type": "Probed", "model.width": 3}
    path = apis.train(TINY, dataset, "run", cfg_options=options)
    assert "probe.weight" in read_weights("run/iter_2.pth").keys() - read_weights(path).keys()
    assert type(apis.load_model(path)[0]).__name__ == "EncoderDecoder"
    assert apis.test(TINY, "run/iter_2.pth", dataset, cfg_options=options)["OA"] > 0


def test_mmsegs_scripts_get_the_same_config(dataset):
    roots = {f"{x}_dataloader.dataset.data_root": str(dataset) for x in ("train", "val", "test")}
    cfg = Config.fromfile(TINY)
    cfg.merge_from_dict(roots | {"work_dir": "run"})
    assert RUNNERS.build(cfg).cfg.model == resolve_config(TINY, data=dataset).model
    assert "mean" not in cfg.model.data_preprocessor
