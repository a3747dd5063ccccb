"""Pictures of predictions."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS
from mmseg.structures import SegDataSample
from PIL import Image

from mmseg_mining.classes import IGNORE
from mmseg_mining.io.scene import read_tile
from mmseg_mining.report.pictures import overlay, to_picture

LARGEST_LOGGED = 1024


@HOOKS.register_module()
class OverlayHook(Hook):
    """Draw a tile, its labels and its prediction side by side, for any bands and value range.

    It stands in for mmseg's `SegVisualizationHook`, and takes the same test options.

    Args:
        count: How many validation tiles go to the visualizer (and TensorBoard) each time.
        draw: Whether to draw every test tile, into the visualizer's `save_dir`.
        show: Whether to open each test picture in a window.
        wait_time: Seconds for which each is shown.
    """

    def __init__(
        self, count: int = 4, draw: bool = False, show: bool = False, wait_time: float = 2
    ) -> None:
        self.count, self.draw, self.show, self.wait_time = count, draw, show, wait_time

    def after_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Sequence = ()
    ) -> None:
        chosen = np.linspace(0, len(runner.val_dataloader) - 1, self.count).astype(int)
        if runner.rank == 0 and batch_idx in chosen:
            name, picture = _panels(runner, outputs[0])
            step = -(-len(picture) // LARGEST_LOGGED)
            runner.visualizer.add_image(f"val_{name}", picture[::step, ::step], runner.iter)

    def after_test_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Sequence = ()
    ) -> None:
        for sample in outputs if self.draw else ():
            name, picture = _panels(runner, sample)
            if self.show:
                runner.visualizer.show(picture, name, self.wait_time)
            folder = Path(runner.cfg.visualizer.get("save_dir") or runner.log_dir)
            folder.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(folder / f"{name}.png")


def _panels(runner: Runner, sample: SegDataSample) -> tuple[str, np.ndarray]:
    image = read_tile(sample.img_path)
    picture, palette = to_picture(image), runner.visualizer.dataset_meta["palette"]
    truth, prediction = (
        layer.data[0].long().cpu().numpy() for layer in (sample.gt_sem_seg, sample.pred_sem_seg)
    )
    prediction = np.where(np.isnan(image[0]), IGNORE, prediction)
    panels = [picture, overlay(picture, truth, palette), overlay(picture, prediction, palette)]
    return Path(sample.img_path).stem, np.hstack(panels)
