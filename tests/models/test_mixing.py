import pytest
import torch
import torch.nn.functional as F

from mmseg_mining.classes import IGNORE
from mmseg_mining.models.mixing import blended


def pair(side=200):
    """A sample of 0s in class 0, and one of 1s in class 1."""
    labels = torch.arange(2).view(2, 1, 1, 1).repeat(1, 1, side, side)
    return labels.float().repeat(1, 3, 1, 1), labels


def test_the_loss_on_a_blend_is_that_of_blended_labels():
    images, labels = blended(*pair(), chance=1)
    assert 0 < images[0].max() < 0.5 < images[1].min() < 1
    logits = torch.tensor([-1.0, 1.0]).view(1, 2, 1, 1).expand(2, 2, 200, 200)
    soft = torch.cat([1 - images[:, :1], images[:, :1]], 1)
    expected = F.cross_entropy(logits, soft).item()
    assert F.cross_entropy(logits, labels[:, 0]).item() == pytest.approx(expected, abs=0.02)


def test_a_blend_neither_spreads_nodata_nor_labels_what_had_no_label():
    images, labels = pair(20)
    images[1, 2, :10], labels[1] = torch.nan, IGNORE
    mixed, masks = blended(images, labels, chance=1)
    assert torch.equal(mixed.isnan(), images.isnan())
    assert not mixed[0, :, :10].any() and not masks[0, :, :10].any()
    assert mixed[0, :, 10:].all() and (masks[1] == IGNORE).all()


def test_with_no_chance_nothing_is_blended():
    torch.testing.assert_close(blended(*pair(4), chance=0), pair(4))
