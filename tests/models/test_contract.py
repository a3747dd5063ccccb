"""What every model must do."""

from itertools import product

import pytest
import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.structures import PixelData
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample

from mmseg_mining.apis import load_config
from tests.helpers import TINY

pytestmark = pytest.mark.usefixtures("registered")


def build(bands=3, classes=2, **options):
    options = {f"model.{key.replace('__', '.')}": value for key, value in options.items()}
    model = load_config(TINY, options).model
    model.backbone.in_channels = bands
    model.decode_head.num_classes = model.auxiliary_head.num_classes = classes
    model.data_preprocessor.update(mean=[0.0] * bands, std=[1.0] * bands)
    return revert_sync_batchnorm(MODELS.build(model))


def batch(count=1, bands=3, size=(40, 56), classes=2):
    samples = [SegDataSample(metainfo={"ori_shape": size, "img_shape": size}) for _ in range(count)]
    for sample in samples:
        sample.gt_sem_seg = PixelData(data=torch.randint(classes, (1, *size)))
    return {"inputs": list(torch.randn(count, bands, *size)), "data_samples": samples}


def assert_trains(model, data):
    losses = model(**model.data_preprocessor(data, True), mode="loss")
    model.parse_losses(losses)[0].backward()
    for name, parameter in model.named_parameters():
        assert parameter.grad is not None and parameter.grad.isfinite().all(), name


@pytest.mark.parametrize(("wmfe", "dfaf", "pmff"), list(product([False, True], repeat=3)))
def test_every_ablation_trains_all_that_it_holds(wmfe, dfaf, pmff):
    model = build(neck__use_wmfe=wmfe, neck__use_dfaf=dfaf, decode_head__use_pmff=pmff)
    assert_trains(model, batch(2))
    names = " ".join(model.state_dict())
    assert [f".{part}." in names for part in ("wmfe", "dfaf", "pmff")] == [wmfe, dfaf, pmff]


@pytest.mark.parametrize(
    ("bands", "classes", "size"), [(1, 2, (1, 7)), (4, 5, (33, 65)), (10, 2, (97, 31))]
)
def test_any_bands_classes_and_size_in_a_batch_of_one(bands, classes, size):
    model = build(bands, classes)
    assert_trains(model, batch(1, bands, size, classes))
    (result,) = model.eval().test_step(batch(1, bands, size, classes))
    assert result.seg_logits.shape == result.gt_sem_seg.shape == size
    assert len(result.seg_logits.data) == classes


def test_a_single_logit_for_two_classes():
    model = build(decode_head__out_channels=1, decode_head__loss_decode__use_sigmoid=True)
    assert_trains(model, batch(2))


def test_padding_does_not_shift_the_prediction():
    model, data = build().eval(), batch(size=(40, 56))
    padded = torch.nn.functional.pad(data["inputs"][0], (0, 8, 0, 24))
    expected = model.predict(padded[None])[0].seg_logits.data[:, :40, :56]
    torch.testing.assert_close(model.test_step(data)[0].seg_logits.data, expected)


def test_nodata_counts_as_the_mean():
    model, with_nan, with_mean = build().eval(), batch(), batch()
    with_mean["inputs"][0] = with_nan["inputs"][0].clone()
    with_nan["inputs"][0][:, :9], with_mean["inputs"][0][:, :9] = torch.nan, 0
    results = [model.test_step(data)[0].seg_logits.data for data in (with_nan, with_mean)]
    torch.testing.assert_close(*results)


def test_mixed_precision():
    with torch.autocast("cpu", torch.bfloat16):
        assert_trains(build(), batch(2))


def test_the_neck_serves_a_stock_head():
    assert_trains(build(neck__append=False, decode_head__type="UPerHead"), batch(2))


def test_uper_sees_the_backbones_own_features():
    levels = [torch.randn(1, width, 4, 4) for width in (8, 16, 16, 16)]
    outputs = build().neck(levels)
    assert len(outputs) == 7 and all(a is b for a, b in zip(levels, outputs, strict=False))


def test_the_head_names_a_missing_neck():
    with pytest.raises(ValueError, match="append=True"):
        build(neck__append=False)(torch.randn(1, 3, 32, 32))
