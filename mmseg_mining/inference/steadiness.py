"""Trying a model on a scene whose values only its training jitter admits."""

import random

import numpy as np

from mmseg_mining.errors import InputError
from mmseg_mining.geo.grid import blocks
from mmseg_mining.inference.tiling import PredictAll
from mmseg_mining.io.fitting import remedy_for_units
from mmseg_mining.io.radiometry import (
    Jitter,
    Levels,
    find_mismatch,
    restorations,
)
from mmseg_mining.io.scene import Scene
from mmseg_mining.io.stored import Imagery

PROBED_PIXELS = 2_000_000
# The mapped area may move by this share of itself, plus this share of the ground.
STEADY, NEGLIGIBLE = 0.1, 0.0005


def check_steady(scene: Scene, imagery: Imagery, predict: PredictAll, side: int) -> None:
    """Where only the jitter admits a scene, see that the model does bear it on this ground.

    Some windows are mapped as they are, and again as brought back to the training data's levels.
    """
    sample = scene.clear_sample()
    if not (
        sample.size and (mismatch := find_mismatch(Levels.of(sample, imagery), imagery, Jitter()))
    ):
        return
    changes = [(1, np.zeros(len(sample))), *restorations(sample, imagery)]
    windows = blocks(scene.focus_on_grid, side)
    random.Random(0).shuffle(windows)
    areas, pixels = np.zeros(len(changes)), 0
    for window in windows:
        image = scene.read(window)
        if not (is_clear := ~np.isnan(image[0])).any():
            continue
        views = [
            (image * gain + offsets[:, None, None]).astype(np.float32) for gain, offsets in changes
        ]
        areas += [
            (found[:, is_clear].argmax(0) > 0).sum()
            for found in predict(views)
            if found is not None
        ]
        if (pixels := pixels + is_clear.sum()) >= PROBED_PIXELS:
            break
    if np.ptp(areas) > STEADY * areas.min() + NEGLIGIBLE * pixels:
        raise InputError(
            scene,
            f"is unlike the model's training data ({mismatch}), and that sways the map: "
            f"{areas[0] / pixels:.1%} of the ground is mapped as it is, and "
            f"{' or '.join(f'{x / pixels:.1%}' for x in areas[1:])} at the training data's levels.",
            remedy_for_units(scene, imagery),
        )
