"""Adapting any segmentor by self-training, after DACS (Tranheden et al. 2021)."""

import copy
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from mmseg.registry import MODELS
from mmseg.utils import SampleList
from torch import Tensor

from mmseg_mining.classes import IGNORE
from mmseg_mining.models.segmentors.adapter import Adapter, labels_of


class _Labelled(NamedTuple):
    """A batch of the target in both views, where it has data, and its pseudo-labels."""

    weak: Tensor
    strong: Tensor
    valid: Tensor
    weights: Tensor
    labels: Callable[[], Tensor]


@MODELS.register_module()
class SelfTrainer(Adapter):
    """An average of the network's past weights labels the target's images.

    The network learns those labels on a strongly recoloured view, into which a piece of a source
    image is pasted with its true labels.

    Args:
        momentum: How much of its weights the teacher keeps at each step.
        confident: A pseudo-label's weight rises from 0 at even odds to 1 at this probability.
        road_share: How many times the source's share of roads the teacher is held to find.
        target_weight: Weight of the loss on the mixed images.
        **kwargs: As for `Adapter`.

    Attributes:
        refine: Starts to check (B, H, W) pseudo-labels, and gives what waits for the result. They
            are learnt a step later, so that no step waits. `AdaptationHook` sets it for roads.
        road: The road class, if any, whose logit the teacher shifts until it finds enough. On new
            ground a model misses roads, and would teach itself to miss more. `AdaptationHook`
            sets it; mines cover too different a share of each region for the like.
    """

    class_shares: Tensor
    class_shifts: Tensor

    def __init__(
        self,
        momentum: float = 0.99,
        confident: float = 0.9,
        road_share: float = 2,
        target_weight: float = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.teacher = copy.deepcopy(self).requires_grad_(False)
        self.momentum, self.confident = momentum, confident
        self.road_share, self.target_weight = road_share, target_weight
        self.road: int | None = None
        self.refine: Callable[[Tensor], Callable[[], Tensor]] | None = None
        self._being_checked: _Labelled | None = None
        self.register_buffer("class_shares", torch.zeros(self.num_classes))  # the source's, running
        self.register_buffer("class_shifts", torch.zeros(self.num_classes))

    def loss(self, inputs: Tensor, data_samples: SampleList) -> dict[str, Tensor]:
        labels = labels_of(data_samples)
        if not self.is_adapting:
            return {"loss_source": self.cross_entropy(self._forward(inputs), labels)}
        self._update_teacher()
        weak, strong, valid, weights, checked = self._labelled_target(data_samples, inputs, labels)
        pseudo = checked().masked_fill(~valid, IGNORE)
        pasted = _random_boxes(labels) & (labels != IGNORE)
        mixed = torch.where(pasted[:, None], inputs, strong)
        mixed_labels, weights = torch.where(pasted, labels, pseudo), weights.masked_fill(pasted, 1)
        # One batch, so that batch norm's statistics cover both domains.
        on_source, on_mixed = self._forward(torch.cat([inputs, mixed])).chunk(2)
        self.pictures = {
            "target": weak,
            "pseudo-label": pseudo,
            "mixed": mixed,
            "its label": mixed_labels,
        }
        return {
            "loss_source": self.cross_entropy(on_source, labels),
            "loss_target": self.target_weight * self.cross_entropy(on_mixed, mixed_labels, weights),
        }

    def _labelled_target(self, samples: SampleList, inputs: Tensor, labels: Tensor) -> _Labelled:
        weak, valid = self.target_batch(samples, inputs)
        strong, _ = self.target_batch(samples, inputs, "strong")
        pseudo, weights = self._pseudo_labels(weak, valid, labels)
        if not self.refine:
            return _Labelled(weak, strong, valid, weights, lambda: pseudo)
        fresh = _Labelled(weak, strong, valid, weights, self.refine(pseudo))
        earlier, self._being_checked = self._being_checked, fresh
        return earlier if earlier and earlier.weak.shape == weak.shape else fresh

    @torch.no_grad()
    def _update_teacher(self) -> None:
        """At the first step of adaptation it becomes a copy."""
        step, own = 1 - self.momentum if self.class_shares.any() else 1, self.state_dict()
        for key, value in self.teacher.state_dict().items():
            if value.is_floating_point():
                value.lerp_(own[key], step)

    @torch.no_grad()
    def _pseudo_labels(
        self, images: Tensor, valid: Tensor, source_labels: Tensor
    ) -> tuple[Tensor, Tensor]:
        metas = [{"img_shape": images.shape[2:]}] * len(images)
        logits = self.teacher.eval().encode_decode(images, metas).float()
        confidence, pseudo = (logits + self.class_shifts[:, None, None]).softmax(1).max(1)
        source, found = (
            ids.bincount(minlength=IGNORE)[: self.num_classes] / ids.numel()
            for ids in (source_labels.flatten(), pseudo[valid])
        )
        self.class_shares.lerp_(source, 0.02 if self.class_shares.any() else 1)
        if self.road and valid.any():
            wanted = self.road_share * self.class_shares[self.road] / self.class_shares.sum()
            shortfall = (wanted - found[self.road]) / (wanted + 1e-3)
            self.class_shifts[self.road] += 0.1 * shortfall.clamp(-3, 1)
        weights = ((confidence - 0.5) / (self.confident - 0.5)).clamp(0, 1)
        return pseudo, weights


def _random_boxes(like: Tensor) -> Tensor:
    """For each of (B, H, W), a rectangle of half the height and width, anywhere."""
    boxes = torch.zeros_like(like, dtype=torch.bool)
    height, width = (side // 2 for side in like.shape[1:])
    for box in boxes:
        top, left = (int(torch.randint(side + 1, ())) for side in (height, width))
        box[top : top + height, left : left + width] = True
    return boxes
