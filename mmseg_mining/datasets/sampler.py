"""Oversampling the tiles that hold rare classes."""

from collections.abc import Iterator
from itertools import islice
from math import ceil
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset, InfiniteSampler
from mmseg.registry import DATA_SAMPLERS


@DATA_SAMPLERS.register_module()
class ForegroundSampler(InfiniteSampler):
    """Oversample the tiles of any class that few tiles hold. With no such class, just shuffle.

    Args:
        dataset: Its samples must have `class_pixels`, as `FolderDataset`'s do.
        share: A class in a smaller share of the tiles is raised to about this share of the draws.
        max_boost: No tile is drawn more than this many times as often as another.
        by_epoch: End after as many draws as there are tiles. It is set for a loop of epochs.
        **kwargs: As for mmengine's `InfiniteSampler`.
    """

    def __init__(
        self,
        dataset: BaseDataset,
        share: float = 1 / 3,
        max_boost: float = 50,
        by_epoch: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(dataset, **kwargs)
        self.by_epoch, self.epoch = by_epoch, 0
        holds = (
            np.array([dataset.get_data_info(i)["class_pixels"][1:] for i in range(self.size)]) > 0
        )
        frequency = holds.mean(0).clip(min=1 / self.size)
        boosts = share / (1 - share) * (1 - frequency) / frequency  # the ratio of the odds
        self.weights = (holds * boosts).max(1).clip(1, max_boost)

    def __iter__(self) -> Iterator[int]:
        return islice(self._indices_of_rank(), len(self)) if self.by_epoch else super().__iter__()

    def __len__(self) -> int:
        return ceil(self.size / self.world_size) if self.by_epoch else self.size

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def _infinite_indices(self) -> Iterator[int]:
        random = np.random.default_rng([self.seed, self.epoch] if self.by_epoch else self.seed)
        while True:
            repeats = (self.weights + random.random(self.size)).astype(int)
            epoch = np.repeat(np.arange(self.size), repeats)
            yield from (random.permutation(epoch) if self.shuffle else epoch).tolist()
