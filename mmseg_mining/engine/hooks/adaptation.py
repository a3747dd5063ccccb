"""What adaptation to an unlabelled target needs from the runner."""

import math
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS
from torch import Tensor

from mmseg_mining.classes import IGNORE, road_class
from mmseg_mining.engine.road_checks import RoadChecks
from mmseg_mining.report.pictures import overlay, to_picture


@HOOKS.register_module()
class AdaptationHook(Hook):
    """Draw the model's `pictures`, check road pseudo-labels, and keep validation out of training.

    Args:
        interval: Steps between pictures.
        checks: Arguments of `RoadChecks`, which apply if a class is named road. None turns them
            off. `pixel_size` is the target's if that is known, and else 1 m.
    """

    def __init__(self, interval: int = 500, checks: dict | None = None) -> None:
        self.interval, self.checks = interval, checks
        self._workers: ThreadPoolExecutor | None = None

    def before_train(self, runner: Runner) -> None:
        road = road_class(runner.train_dataloader.dataset.metainfo["classes"])
        if road is None or self.checks is None:
            return
        check = _road_checks(runner, self.checks)

        workers = self._workers = ThreadPoolExecutor(torch.get_num_threads())

        def refine(pseudo: Tensor) -> Callable[[], Tensor]:
            checked = workers.map(check, (pseudo == road).cpu().numpy())

            @cache
            def result() -> Tensor:
                kept = torch.from_numpy(np.stack(list(checked))).to(pseudo.device)
                # What fails the checks may be a road all the same, so it is not taught as none.
                return pseudo.masked_fill(pseudo == road, IGNORE).masked_fill(kept, road)

            return result

        runner.network.refine, runner.network.road = refine, road

    def after_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None, outputs: Any = None
    ) -> None:
        is_due = self.every_n_train_iters(runner, self.interval) or self.is_last_train_iter(runner)
        if is_due and (pictures := runner.network.pictures):
            _draw(runner, ", ".join(pictures), list(pictures.values()))

    def after_train(self, runner: Runner) -> None:
        if self._workers:
            self._workers.shutdown(cancel_futures=True)

    # A loader draws a seed, so whether the target has labels to validate on would steer training.
    def before_val(self, runner: Runner) -> None:
        self._random_state = torch.get_rng_state()

    def after_val(self, runner: Runner) -> None:
        torch.set_rng_state(self._random_state)


@HOOKS.register_module()
class PseudoLabelHook(Hook):
    """Once an epoch, label crops of the target, and put those that pass into OMRoadNet's pool.

    Args:
        crops: How many are tried each time.
        first_threshold: The mean confidence that a mask's road pixels need, the first time.
        thresholds: tau_min and tau_max of eq. 14, for the later times.
        road_share: The least and the most of a mask that may be road.
        checks: Arguments of `RoadChecks`, as for `AdaptationHook`.
    """

    def __init__(
        self,
        crops: int = 128,
        first_threshold: float = 0.85,
        thresholds: tuple[float, float] = (0.7, 0.95),
        road_share: tuple[float, float] = (0.005, 0.35),
        checks: dict | None = None,
    ) -> None:
        self.crops, self.first_threshold, self.thresholds = crops, first_threshold, thresholds
        self.road_share, self.checks = road_share, checks or {}

    def threshold(self, epoch: int, epochs: int) -> float:
        if epoch == 0:
            return self.first_threshold
        low, high = self.thresholds
        return low + (high - low) / (1 + math.exp(-10 * (epoch / epochs - 0.5)))  # eq. 14

    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        model = runner.network
        start = model.warm_up * runner.max_iters
        if runner.iter < start or not len(model.pool.masks):
            return
        previous, epoch = (
            math.floor((step - start) / (runner.max_iters - start) * model.epochs)
            for step in (runner.iter - 1, runner.iter)
        )
        if epoch > previous:
            model.eval()  # in train mode, EMAU would learn from these crops
            accepted = self._refill(runner, self.threshold(epoch, model.epochs))
            model.train()
            runner.logger.info(
                f"Accepted {accepted} of {self.crops} pseudo-labels in epoch {epoch}"
            )
            if count := model.pool.count:
                _draw(
                    runner, "pseudo-labels", [model.pool.images[:count], model.pool.masks[:count]]
                )

    @torch.no_grad()
    def _refill(self, runner: Runner, threshold: float) -> int:
        model, dataset = runner.network, runner.train_dataloader.dataset
        check, side, accepted = _road_checks(runner, self.checks), model.pool.masks.shape[-1], 0
        for index in np.random.randint(len(dataset.target_paths), size=self.crops):
            raw = torch.from_numpy(dataset.target_image(index)).permute(2, 0, 1)
            raw = F.pad(raw, (0, side - raw.shape[2], 0, side - raw.shape[1]), value=torch.nan)
            image = model.data_preprocessor.normalise(raw.to(model.data_preprocessor.device))
            probabilities = (
                model(image[None]).softmax(1)[0, 1].cpu().numpy() * raw[0].isfinite().numpy()
            )
            road = check(probabilities > 0.5)
            if (
                self.road_share[0] <= road.mean() <= self.road_share[1]
                and probabilities[road].mean() >= threshold
            ):
                model.pool.add(image, torch.from_numpy(np.where(raw[0].isfinite(), road, IGNORE)))
                accepted += 1
        return accepted


def _road_checks(runner: Runner, options: dict) -> RoadChecks:
    return RoadChecks(**{"pixel_size": runner.train_dataloader.dataset.pixel_size or 1, **options})


def _draw(runner: Runner, name: str, batches: list[Tensor]) -> None:
    """A row for each of the first samples. Labels are drawn over the image before them."""
    rows = []
    for sample in zip(*(batch[:4].float().cpu().numpy() for batch in batches), strict=True):
        panels: list[np.ndarray] = []
        for layer in sample:
            if layer.ndim == 3:
                panels.append(to_picture(layer))
            else:
                palette = runner.train_dataloader.dataset.metainfo["palette"]
                panels.append(overlay(panels[-1], layer.astype(np.uint8), palette))
        rows.append(np.hstack(panels))
    runner.visualizer.add_image(name, np.vstack(rows), runner.iter + 1)
