"""Backbones from timm, with no width set by hand; and stock models that lack a package."""

from importlib.util import find_spec
from pathlib import Path

import pytest
import torch
from mmengine.model import revert_sync_batchnorm
from mmseg.registry import MODELS

from mmseg_mining import apis
from mmseg_mining.engine.config import resolve_config
from mmseg_mining.errors import InputError
from mmseg_mining.models import TimmPyramid
from tests.helpers import TINY
from tests.models.tiny import assert_trains, batch

pytestmark = pytest.mark.usefixtures("registered")
SMALL = {
    "test_resnet": {},
    "test_efficientnet": {},
    "test_convnext": {},
    "test_vit": {},
    "vit_small_patch14_dinov2": {"depth": 2},
    "swin_tiny_patch4_window7_224": {"depths": (1, 1, 1, 1), "embed_dim": 24},
    "beit_base_patch16_224": {"depth": 1, "embed_dim": 48},
}


def with_backbone(name, **settings):
    backbone = {"type": "TIMMBackbone", "model_name": name, "pretrained": False, **settings}
    return {"model.backbone": {"_delete_": True, **backbone}}


@pytest.mark.parametrize("name", SMALL)
def test_any_backbone_trains_at_any_crop(name, dataset):
    cfg = resolve_config(TINY, with_backbone(name, **SMALL[name]), data=dataset)
    model = revert_sync_batchnorm(MODELS.build(cfg.model))
    for size in [(40, 56), (250, 33)]:
        data = model.data_preprocessor(batch(2, 4, size), True)
        height, width = data["inputs"].shape[2:]
        sizes = [tuple(level.shape[2:]) for level in model.backbone(data["inputs"])]
        assert sizes == [(height // stride, width // stride) for stride in (4, 8, 16, 32)]
    assert_trains(model, batch(2, 4))


def test_a_vits_model_file_maps_a_tile(dataset):
    model = apis.train(TINY, dataset, cfg_options=with_backbone("test_vit"))
    assert apis.predict(model, dataset / "img_dir/test/c_0_0.tif", "out").result[
        "observed_hectares"
    ]


def test_a_model_of_one_size_sees_each_square_as_it_would_alone():
    backbone = TimmPyramid("beit_base_patch16_224", depth=1, embed_dim=48, img_size=32).eval()
    image = torch.randn(2, 3, 64, 96)
    whole, alone = backbone(image)[2], backbone(image[1:, :, 32:, 64:])[2]
    torch.testing.assert_close(whole[1:, :, 2:, 4:], alone, rtol=1e-4, atol=1e-4)


def test_a_resnet_of_another_depth_needs_no_widths(dataset):
    options = {"model.backbone.model_name": "test_resnet"}
    cfg = resolve_config("mplnet_plain_quick", options, data=dataset)
    assert cfg.model.decode_head.in_channels == [32, 32, 48, 192, 96]


@pytest.mark.skipif(find_spec("mmdet"), reason="mmdet is installed")
@pytest.mark.parametrize(
    ("text", "package"),
    [
        ("_base_ = ['mmseg::mask2former/mask2former_r50_8xb2-160k_ade20k-512x512.py']", "mmdet"),
        ("custom_imports = dict(imports=['no_such_package'])", "no_such_package"),
    ],
)
def test_a_missing_package_is_named(dataset, text, package):
    Path("config.py").write_text(text)
    with pytest.raises(InputError, match=f"needs the package {package}"):
        apis.train("config.py", dataset)


@pytest.mark.parametrize(
    ("config", "origin", "name"),
    [
        ("swdf_convnextv2_fjmine", "SWDF-Net paper", "fjmine"),
        ("mplnet_potsdam", "ISPRS", "potsdam"),
    ],
)
def test_a_missing_benchmark_says_where_it_comes_from(config, origin, name):
    command = f"mmseg-mining convert {name} SOURCE --out data/{name}"
    with pytest.raises(InputError, match=f"(?s){origin}.*{command}"):
        apis.train(config)
