"""Telling when adaptation has made a model worse, with or without labels on the target."""

import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner
from mmseg.registry import HOOKS
from torch import Tensor

from mmseg_mining.classes import IGNORE
from mmseg_mining.models.probabilities import Probabilities

SAMPLES = 48  # of each of the target, the source and the validation split
KEPT_PIXELS = 4096  # of each of the target's maps, which every checkpoint holds
LEAST_IOU = 5  # per cent; below it, a rise or fall means little
MOST_IOU_LOST = 1 / 4
MOST_SHARE_FACTOR = 3
LEAST_OVERLAP = 1 / 5
BASELINE = "before_adaptation"


@HOOKS.register_module()
class CollapseHook(Hook):
    """Compare an adapted model with the one that adaptation began from, on the same samples."""

    priority = "LOW"  # after the best weights are loaded, and before they are written

    @master_only
    def before_train_iter(self, runner: Runner, batch_idx: int, data_batch: Any = None) -> None:
        is_adapting = getattr(runner.network, "is_adapting", False)
        if is_adapting and runner.message_hub.get_info(BASELINE) is None:
            is_trained = runner.iter or runner.cfg.get("load_from")
            runner.message_hub.update_info(BASELINE, _observe(runner) if is_trained else {})

    @master_only
    def after_train(self, runner: Runner) -> None:
        before = runner.message_hub.get_info(BASELINE)
        if before is not None and (reason := collapse_reason(before, _observe(runner))):
            runner.record["collapse"] = reason
            runner.logger.error(
                f"Adaptation collapsed: {reason}. Check this model's maps before you use it. "
                "Start from a stronger model, or train without adapting (model.warm_up=1)."
            )


def collapse_reason(before: Mapping[str, Any], after: Mapping[str, Any]) -> str | None:
    """What shows a collapse, if anything does.

    Args:
        before: As `after`, or empty if adaptation began from random weights.
        after: `foreground`, which sampled pixels of the target are mapped as any class but the
            first; `source_share`, that share in the source's labels; and `source_iou` and
            `val_iou`, in per cent. The last is None if the target has no labels.
    """
    old, new = before.get("val_iou"), after["val_iou"]
    if old is not None and new is not None and max(old, new) >= LEAST_IOU:
        # The target's own labels outweigh every sign below.
        return _fall(old, new, "the target's validation tiles")
    found, usual = after["foreground"], after["source_share"]
    share = float(found.float().mean())
    if share < usual / 100 or 1 - share < (1 - usual) / 100:
        return f"it maps {share:.1%} of the target as foreground"
    if not before or before["foreground"].shape != found.shape:
        return None
    first = float(before["foreground"].float().mean())
    # Moving towards the source's share is what adaptation is for, unless it falls far past it.
    is_worse = _factor(share, usual) > _factor(first, usual) or share < min(first, usual / 2)
    if _factor(share, first) > MOST_SHARE_FACTOR and is_worse:
        return f"the foreground went from {first:.1%} of the target to {share:.1%}"
    # Of the smaller of the two maps, since a good run may add much, or remove much.
    common, smaller = float((before["foreground"] & found).float().mean()), min(first, share)
    if smaller > usual / 10 and common < LEAST_OVERLAP * smaller:
        return f"its foreground and the starting model's overlap by only {common / smaller:.0%}"
    return _fall(before["source_iou"], after["source_iou"], "the source")


def _fall(old: float | None, new: float | None, where: str) -> str | None:
    if old is not None and new is not None and old >= LEAST_IOU and new < (1 - MOST_IOU_LOST) * old:
        return f"the foreground's IoU on {where} fell from {old:.1f} to {new:.1f}"
    return None


def _factor(first: float, second: float) -> float:
    return math.exp(abs(math.log((first + 1e-4) / (second + 1e-4))))


@torch.no_grad()
def _observe(runner: Runner) -> dict[str, Any]:
    model, dataset = runner.network, runner.train_dataloader.dataset
    pixels = np.array(dataset.manifest.class_pixels("train"))
    with _same_samples(model):
        found = []
        # A few large tiles give several crops each.
        for index in np.linspace(0, len(dataset.target_paths) - 1, SAMPLES).round().astype(int):
            raw = torch.from_numpy(dataset.target_image(index)).permute(2, 0, 1)
            mapped = _predict(model, raw)[raw[0].isfinite()]
            found.append(mapped[:: len(mapped) // KEPT_PIXELS + 1] > 0)
        return {
            "foreground": torch.cat(found),
            "source_share": float(pixels[1:].sum() / pixels.sum()),
            "source_iou": _foreground_iou(model, dataset),
            "val_iou": runner.val_loop and _foreground_iou(model, runner.val_dataloader.dataset),
        }


@contextmanager
def _same_samples(model: torch.nn.Module) -> Iterator[None]:
    """Draw the same crops each time, and leave training's own random numbers as they were."""
    state, was_training = np.random.get_state(), model.training
    np.random.seed(0)
    model.eval()
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        np.random.set_state(state)
        model.train(was_training)


def _predict(model: Any, raw: Tensor) -> Tensor:
    """(bands, H, W) in the target's units, to (H, W) classes."""
    return (
        Probabilities(model).logits(raw[None].to(model.data_preprocessor.device))[0].argmax(0).cpu()
    )


def _foreground_iou(model: Any, dataset: Any) -> float | None:
    """Pooled over every class but the first, in per cent."""
    hits = union = 0
    for index in np.unique(np.linspace(0, len(dataset) - 1, SAMPLES).astype(int)):
        sample = dataset[int(index)]
        truth = sample["data_samples"].gt_sem_seg.data[0]
        mapped = _predict(model, sample["inputs"])[truth != IGNORE]
        truth = truth[truth != IGNORE]
        hits += int(((mapped == truth) & (truth > 0)).sum())
        union += int(((mapped > 0) | (truth > 0)).sum())
    return 100 * hits / union if union else None
