"""Pretrained weights, checkpoints and model files."""

import json
import os

import numpy as np
import pytest
import torch
from mmengine.config import ConfigDict
from mmseg.registry import MODELS
from safetensors import safe_open
from safetensors.torch import load_file, save_file

from mmseg_mining import apis
from mmseg_mining.errors import InputError
from mmseg_mining.models.checkpoints import read_checkpoint, read_weights
from tests.helpers import TINY

pytestmark = pytest.mark.usefixtures("registered")
CONVNEXT = {
    "type": "mmpretrain.ConvNeXt",
    "arch": {"depths": [1, 1, 1, 1], "channels": [8, 16, 16, 16]},
    "out_indices": [0, 1, 2, 3],
    "gap_before_final_norm": False,
}


def train_from(dataset, checkpoint):
    init = {"type": "Pretrained", "checkpoint": str(checkpoint), "prefix": "backbone."}
    options = {
        "model.backbone": {"_delete_": True, **CONVNEXT, "init_cfg": init},
        "optim_wrapper.optimizer.lr": 0.0,
    }
    return apis.train(TINY, dataset, "run", cfg_options=options)


def save_backbone(path, **changes):
    backbone = MODELS.build(ConfigDict({**CONVNEXT, **changes}))
    weights = {f"backbone.{k}": torch.randn_like(v) / 9 for k, v in backbone.state_dict().items()}
    torch.save({"state_dict": weights}, path)
    return weights


def test_pretrained_weights_arrive_and_the_stem_adapts(dataset, tmp_path):
    pretrained = save_backbone(tmp_path / "rgb.pth")
    trained = apis.load_model(train_from(dataset, tmp_path / "rgb.pth"))[0].state_dict()
    stem = "backbone.downsample_layers.0.0.weight"
    pretrained[stem] = pretrained[stem][:, [0, 1, 2, 0]] * 3 / 4
    torch.testing.assert_close({key: trained[key] for key in pretrained}, pretrained)


@pytest.mark.slow
def test_pretrained_weights_that_are_absent_or_unfit_stop_the_run(dataset, tmp_path):
    with pytest.raises(InputError, match=r"other\.pth: cannot be loaded"):
        train_from(dataset, tmp_path / "other.pth")
    save_backbone(tmp_path / "other.pth", arch={"depths": [1] * 4, "channels": [8, 24, 24, 24]})
    with pytest.raises(InputError, match=r"other\.pth: does not fit"):
        train_from(dataset, tmp_path / "other.pth")


class Payload:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def open_by(route, path, dataset):
    resnet = {
        "_delete_": True,
        "type": "ResNet",
        "depth": 18,
        "base_channels": 2,
        "stem_channels": 2,
    }
    timm = {"checkpoint_path": str(path), "type": "TIMMBackbone", "model_name": "test_resnet"}
    head = {"type": "FCNHead", "in_channels": 16, "channels": 8, "num_classes": 2}
    heads = {"model.neck": None, "model.auxiliary_head": None}
    heads["model.decode_head"] = {"_delete_": True, **head}
    options = {
        "load_from": {"load_from": str(path)},
        "address": {"load_from": f"http://127.0.0.1:9/{path.name}"},  # found in torch's cache
        "pretrained": {"model.backbone": resnet | {"pretrained": str(path)}, **heads},
        "timm": {"model.backbone": {"_delete_": True, **timm, "pretrained": False}},
    }
    if route in options:
        return apis.train(TINY, dataset, cfg_options=options[route])
    return {
        "test": lambda: apis.test(TINY, path, dataset),
        "resume": lambda: apis.train(TINY, dataset, path.parent, resume=True),
        "init_cfg": lambda: train_from(dataset, path),
        "teacher": lambda: apis.train("mplnet_quick", dataset, teacher=path),
        "predict": lambda: apis.predict(path, dataset / "img_dir/test", "out"),
    }[route]()


@pytest.mark.slow
@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize(
    "route",
    [
        "test",
        "load_from",
        "address",
        "resume",
        "init_cfg",
        "pretrained",
        "timm",
        "teacher",
        "predict",
    ],
)
def test_a_checkpoint_runs_no_code(dataset, tmp_path, monkeypatch, route, is_zip):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    path = tmp_path / "hub/checkpoints/iter_1.pth"
    path.parent.mkdir(parents=True)
    torch.save({"state_dict": {}, "meta": Payload()}, path, _use_new_zipfile_serialization=is_zip)
    with pytest.raises(InputError, match=r"would run code|as a model file|cannot be built"):
        open_by(route, path, dataset)
    assert not (tmp_path / "ran").exists()
    read_checkpoint(path, trust=True)
    assert (tmp_path / "ran").exists()


def test_torchscript_is_no_checkpoint(tmp_path):
    torch.jit.save(torch.jit.trace(torch.nn.ReLU(), torch.zeros(1)), tmp_path / "a.pth")
    with pytest.raises(InputError):
        read_checkpoint(tmp_path / "a.pth")


def test_resuming_runs_no_stored_config_and_deletes_no_stored_path(model_file, dataset, tmp_path):
    checkpoint = read_checkpoint(model_file.with_name("iter_30.pth"), trust=True)
    checkpoint["meta"]["config"] = "a = __import__('os').mkdir('ran')"
    (tmp_path / "thesis.pth").touch()
    best = {"best_ckpt": str(tmp_path / "thesis.pth"), "best_score": np.float64(-1)}
    checkpoint["message_hub"]["runtime_info"].update(best)
    checkpoint["message_hub"]["resumed_keys"].update(dict.fromkeys(best, True))
    (tmp_path / "run").mkdir()
    torch.save(checkpoint, tmp_path / "run/iter_30.pth")
    options = {"train_cfg.max_iters": 31, "default_hooks.checkpoint.save_best": "mIoU"}
    apis.train(TINY, dataset, "run", resume=True, cfg_options=options)
    assert list(tmp_path.glob("run/best_mIoU*")) and (tmp_path / "thesis.pth").exists()
    assert not (tmp_path / "ran").exists()


def test_the_model_file_is_the_inference_network_with_its_description(model_file):
    model, card = apis.load_model(model_file)
    last = read_weights(model_file.with_name("iter_60.pth"))
    assert any(key.startswith("auxiliary_head") for key in last)
    expected = {key: value for key, value in last.items() if "auxiliary_head" not in key}
    torch.testing.assert_close(dict(model.state_dict()), expected)
    assert (card.classes, card.imagery.bands) == (["background", "mining"], [1, 2, 3, 4])
    assert card.imagery.mean == pytest.approx([724.5] * 4, abs=3)
    assert card.imagery.pixel_size == pytest.approx(10, abs=0.01)


def altered(model_file, path, **entries):
    with safe_open(model_file, "pt") as file:
        metadata = file.metadata() | {key: json.dumps(value) for key, value in entries.items()}
    save_file(load_file(model_file), path, metadata)
    return path


@pytest.mark.parametrize(
    "backbone",
    [
        {"type": "os.mkdir", "path": "ran"},
        {"type": "ResNet", "depth": 18, "plugins": [{"cfg": {"type": "os.mkdir"}}]},
        {"type": "mmpretrain.RegNet", "arch": "os.mkdir"},
        {"type": "TIMMBackbone", "model_name": "hf-hub:os.mkdir/weights"},
    ],
)
def test_a_model_file_may_name_registered_parts_only(model_file, tmp_path, backbone):
    config = {"type": "EncoderDecoder", "backbone": backbone}
    with pytest.raises(InputError, match=r"os\.mkdir.*not a registered part"):
        apis.load_model(altered(model_file, tmp_path / "m.safetensors", config=config))


def test_a_newer_model_file_is_refused_by_name(model_file, tmp_path):
    with pytest.raises(InputError, match="version 99"):
        apis.load_model(altered(model_file, tmp_path / "m.safetensors", format_version=99))
