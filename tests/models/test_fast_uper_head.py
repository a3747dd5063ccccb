import pytest
import torch
from mmseg.models.decode_heads import UPerHead
from torch.utils.flop_counter import FlopCounterMode

from mmseg_mining.models import FastUPerHead

pytestmark = pytest.mark.usefixtures("registered")
SETTINGS = {
    "in_channels": [4, 6, 8, 10],
    "in_index": [0, 1, 2, 3],
    "channels": 12,
    "num_classes": 3,
}


def pyramid(sizes):
    widths = SETTINGS["in_channels"]
    return [torch.randn(2, c, *size).double() for c, size in zip(widths, sizes, strict=True)]


@pytest.mark.parametrize("kinds", [(UPerHead, FastUPerHead), (FastUPerHead, UPerHead)])
@pytest.mark.parametrize(
    "options", [{"norm_cfg": {"type": "BN"}}, {"align_corners": True}, {"act_cfg": None}]
)
@pytest.mark.parametrize(
    "sizes",
    [
        [(16, 16), (8, 8), (4, 4), (2, 2)],
        [(13, 21), (7, 11), (4, 6), (1, 3)],
        [(9, 9), (9, 9), (5, 5), (5, 5)],
        [(40, 2), (20, 1), (10, 1), (5, 1)],
    ],
)
def test_one_state_dict_gives_mmsegs_results_and_gradients(kinds, options, sizes):
    heads = [kind(**SETTINGS, **options, dropout_ratio=0).double() for kind in kinds]
    heads[1].load_state_dict(heads[0].state_dict())
    levels, results = [level.requires_grad_() for level in pyramid(sizes)], []
    for head in heads:
        logits = head(levels)
        gradients = torch.autograd.grad(logits.square().sum(), [*levels, *head.parameters()])
        results.append([logits, *gradients, *head.buffers()])
    torch.testing.assert_close(*results, rtol=1e-9, atol=1e-9)


def test_it_does_less_arithmetic():
    levels, flops = pyramid([(16, 16), (8, 8), (4, 4), (2, 2)]), []
    for kind in (UPerHead, FastUPerHead):
        with FlopCounterMode(display=False) as counter:
            kind(**SETTINGS | {"channels": 64}).double()(levels)
        flops.append(counter.get_total_flops())
    assert flops[1] < 0.65 * flops[0]
