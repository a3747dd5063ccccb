import pytest
import torch

from mmseg_mining.engine.hooks.collapse import collapse_reason


def seen(start, stop, val_iou=None, source_iou=60):
    """A model that maps those of 1,000 pixels, where the source has 5 % of foreground."""
    foreground = torch.zeros(1000, dtype=torch.bool)
    foreground[start:stop] = True
    scores = {"val_iou": val_iou, "source_iou": source_iou}
    return {"foreground": foreground, "source_share": 0.05, **scores}


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (seen(0, 50, 16), seen(0, 50, 8), "validation tiles fell from 16.0 to 8.0"),
        (seen(0, 50), seen(0, 10), "from 5.0% of the target to 1.0%"),
        (seen(0, 170), seen(0, 20), "from 17.0% of the target to 2.0%"),
        (seen(0, 50), seen(0, 400), "from 5.0% of the target to 40.0%"),
        (seen(0, 50), seen(45, 100), "overlap by only 10%"),
        (seen(0, 50), seen(0, 50, source_iou=30), "the source fell from 60.0 to 30.0"),
        (seen(0, 0, 0), seen(0, 0, 0), "maps 0.0%"),
        ({}, seen(0, 1000), "maps 100.0%"),
    ],
)
def test_a_collapse_is_named(before, after, reason):
    assert reason in collapse_reason(before, after)


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (seen(0, 50, 11), seen(500, 900, 35)),
        (seen(0, 50, 70), seen(0, 50, 66)),
        (seen(0, 400), seen(0, 60)),
        (seen(0, 8), seen(0, 90)),
        ({}, seen(0, 50)),
    ],
    ids=["labels decide", "noise", "fewer false alarms", "more found", "random start"],
)
def test_other_changes_are_no_collapse(before, after):
    assert collapse_reason(before, after) is None
