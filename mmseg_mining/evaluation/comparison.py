"""From the runs' pixel counts to a table's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmseg_mining.classes import class_scores, overall_accuracy
from mmseg_mining.report.comparison import CLASS_SCORES, OTHER_SCORES

RESAMPLES = 10_000


@dataclass(frozen=True)
class Run:
    """What is kept of one config, fold and seed.

    Attributes:
        counts: The confusion matrix of each tested tile, by its name.
        metrics: Everything that `test` returned.
    """

    fold: int
    seed: int
    counts: dict[str, list[list[int]]]
    metrics: dict[str, float]
    parameters: int
    flops: int


def summarise(
    runs: Mapping[str, Sequence[Run]], unit_of: Mapping[str, str], classes: Sequence[int]
) -> list[dict[str, Any]]:
    """A row for each config. A seed's score is that of all its folds' pixels together.

    Args:
        runs: For each config, with the same folds and seeds. The first is the reference.
        unit_of: For each tile, what the bootstrap resamples it with.
        classes: The classes whose scores are averaged.
    """

    def score(matrices: np.ndarray, name: str = "IoU") -> np.ndarray:
        values = class_scores(matrices)[name][..., list(classes)]
        return 100 * np.nansum(values, -1) / np.maximum(np.isfinite(values).sum(-1), 1)

    counts = {config: _by_seed_and_unit(own, unit_of) for config, own in runs.items()}
    reference = next(iter(counts))
    resampled = {config: score(_resampled(own)).mean(0) for config, own in counts.items()}
    rows: list[dict[str, Any]] = []
    for config, own in runs.items():
        pooled = counts[config].sum(1)
        by_fold = [
            np.mean([score(np.sum([*r.counts.values()], 0)) for r in own if r.fold == fold])
            for fold in {run.fold for run in own}
        ]
        row: dict[str, Any] = {"config": config}
        row |= {name: score(pooled, name).mean() for name in CLASS_SCORES}
        row["OA"] = 100 * np.mean([overall_accuracy(matrix) for matrix in pooled])
        for name in OTHER_SCORES:
            if found := [x for r in own for k, x in r.metrics.items() if k.endswith(name)]:
                row[name] = np.mean(found)
        row |= {"IoU_sd_seeds": _spread(score(pooled)), "IoU_sd_folds": _spread(by_fold)}
        row |= dict.fromkeys(("gain", "gain_low", "gain_high"))
        if config != reference:
            row["gain"] = row["IoU"] - rows[0]["IoU"]
            if counts[config].shape[1] > 1:
                gains = resampled[config] - resampled[reference]
                row["gain_low"], row["gain_high"] = np.percentile(gains, [2.5, 97.5])
        row |= {"parameters_m": own[0].parameters / 1e6, "gflop": own[0].flops / 1e9}
        rows.append(row)
    return [
        {k: round(float(x), 2) if isinstance(x, float) else x for k, x in r.items()} for r in rows
    ]


def _by_seed_and_unit(runs: Sequence[Run], unit_of: Mapping[str, str]) -> np.ndarray:
    """(seeds, units, classes, classes)."""
    seeds = sorted({run.seed for run in runs})
    units = {unit: index for index, unit in enumerate(sorted(set(unit_of.values())))}
    classes = len(next(iter(runs[0].counts.values())))
    counts = np.zeros((len(seeds), len(units), classes, classes))
    for run in runs:
        for tile, matrix in run.counts.items():
            counts[seeds.index(run.seed), units[unit_of[tile]]] += matrix
    return counts


def _resampled(counts: np.ndarray) -> np.ndarray:
    """(seeds, resamples, classes, classes). Every config gets the same draws, which pairs them."""
    random, units, parts = np.random.default_rng(0), counts.shape[1], []
    for _ in range(RESAMPLES // 100):
        draws = random.multinomial(units, np.full(units, 1 / units), 100)
        parts.append(draws @ counts.reshape(len(counts), units, -1))
    return np.concatenate(parts, 1).reshape(len(counts), -1, *counts.shape[2:])


def _spread(values: Any) -> float | None:
    return float(np.std(values, ddof=1)) if len(values) > 1 else None
