"""Dealing units of ground out to the splits."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

TRIALS = 200


@dataclass(frozen=True)
class Assignment:
    """The split of each unit, and how far any split's share is from the one asked for."""

    splits: list[str]
    deviation: float


def assign(
    pixels: np.ndarray, foreground: np.ndarray, shares: Mapping[str, float], seed: int
) -> Assignment | None:
    """The best of some random deals that give each split its share of ground and of foreground.

    None if there are too few units for each split to get some foreground.
    """
    names, wanted = list(shares), np.array(list(shares.values())) / sum(shares.values())
    has_foreground = foreground > 0
    if has_foreground.sum() < len(names):
        return None
    sizes = np.stack([pixels / pixels.sum(), foreground / foreground.sum()], axis=1)
    random = np.random.default_rng(seed)
    deals = []
    for _ in range(max(1, min(TRIALS, 100 * TRIALS // len(sizes)))):
        order = random.permutation(len(sizes))
        order = order[np.argsort(~has_foreground[order], kind="stable")]
        held, chosen = np.zeros((len(names), 2)), np.empty(len(sizes), int)
        for turn, unit in enumerate(order):
            # Each split gets one mine; then each unit goes where the most is missing.
            missing = wanted - held[:, int(has_foreground[unit])]
            chosen[unit] = turn if turn < len(names) else missing.argmax()
            held[chosen[unit]] += sizes[unit]
        deviation = float(np.abs(held - wanted[:, None]).max())
        deals.append(Assignment([names[index] for index in chosen], deviation))
    # Any fair deal will do, and taking the first lets the seed matter.
    fair = (deal for deal in deals if deal.deviation < 0.02)
    return next(fair, min(deals, key=lambda deal: deal.deviation))
