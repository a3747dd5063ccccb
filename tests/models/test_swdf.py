"""How SWDF-Net's neck and head fit together."""

from functools import partial
from itertools import product

import pytest
import torch
from mmseg.models import CrossEntropyLoss

from tests.models import tiny
from tests.models.tiny import assert_trains, batch

pytestmark = pytest.mark.usefixtures("registered")
build = partial(tiny.build, "swdf")


@pytest.mark.parametrize(("wmfe", "dfaf", "pmff"), list(product([False, True], repeat=3)))
def test_every_ablation_trains_all_that_it_holds(wmfe, dfaf, pmff):
    model = build(neck__use_wmfe=wmfe, neck__use_dfaf=dfaf, decode_head__use_pmff=pmff)
    assert_trains(model, batch(2))
    names = " ".join(model.state_dict())
    assert [f".{part}." in names for part in ("wmfe", "dfaf", "pmff")] == [wmfe, dfaf, pmff]


def test_a_batch_of_one_trains_without_this_packages_runner():
    assert_trains(build(), batch(1))


def test_a_single_logit_for_two_classes():
    model = build(decode_head__out_channels=1)
    model.decode_head.loss_decode = CrossEntropyLoss(use_sigmoid=True)
    assert_trains(model, batch(2))


def test_the_neck_serves_a_stock_head():
    assert_trains(build(neck__append=False, decode_head__type="UPerHead"), batch(2))


def test_uper_sees_the_backbones_own_features():
    levels = [torch.randn(1, width, 4, 4) for width in (8, 16, 16, 16)]
    outputs = build().neck(levels)
    assert len(outputs) == 7 and all(a is b for a, b in zip(levels, outputs, strict=False))


@pytest.mark.parametrize("head", [{}, {"neck__append": False, "decode_head__type": "UPerHead"}])
def test_a_bottleneck_narrows_the_modules_and_keeps_the_widths(head):
    model = build(neck__bottleneck=4, **head)
    assert_trains(model, batch(2))
    seen = []
    model.neck.wmfe[0].register_forward_pre_hook(lambda _, given: seen.extend(given))
    outputs = model.neck([30 * torch.randn(1, width, 4, 4) for width in (8, 16, 16, 16)])
    assert [level.shape[1] for level in outputs[-3:]] == [16] * 3
    assert seen[0].shape[1] == 4
    assert seen[0].square().mean().item() == pytest.approx(1, abs=0.01)


def test_the_head_names_a_missing_neck():
    with pytest.raises(ValueError, match="append=True"):
        build(neck__append=False)(torch.randn(1, 3, 32, 32))
