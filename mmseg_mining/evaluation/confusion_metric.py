"""Segmentation scores from an exact confusion matrix."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from mmseg.registry import METRICS
from prettytable import PrettyTable

from mmseg_mining.classes import class_scores, confusion_matrix, overall_accuracy
from mmseg_mining.errors import InputError
from mmseg_mining.files import write_json
from mmseg_mining.io.dataset_folder import eroded_mask_path, read_mask, write_mask


def truth_and_prediction(sample: dict) -> tuple[np.ndarray, np.ndarray]:
    truth, prediction = (sample[key]["data"][0] for key in ("gt_sem_seg", "pred_sem_seg"))
    return truth.cpu().numpy(), prediction.cpu().numpy()


def indices_of(names: Sequence[str] | None, classes: Sequence[str]) -> list[int]:
    """The indices of a metric's `mean_classes`, or of all the classes."""
    if unknown := set(names or []) - set(classes):
        raise InputError(
            "mean_classes", f"names {sorted(unknown)}.", f"Choose from {', '.join(classes)}."
        )
    return [list(classes).index(name) for name in names or classes]


@METRICS.register_module()
class ConfusionMetric(BaseMetric):
    """IoU, F1, Precision, Recall and Acc of each class, their means, and OA, in per cent.

    Keys are like `IoU.mining`, `mIoU` and `OA`. mmseg's `IoUMetric` counts in float32, which
    stops at 16,777,216 pixels, and passes over labels beyond the classes.

    Args:
        mean_classes: Names of the classes that the means cover. By default all.
        eroded: Score against the eroded labels that the ISPRS converters store.
        output_dir: A folder for each prediction, as a PNG of class indices.
        counts_file: A JSON file for the confusion matrix of each tile, by its name.
        keep_results: Unused; mmseg's `tools/test.py --out` sets it.
        **kwargs: As for mmengine's `BaseMetric`.
    """

    default_prefix = ""

    def __init__(
        self,
        mean_classes: Sequence[str] | None = None,
        eroded: bool = False,
        output_dir: str | None = None,
        counts_file: str | None = None,
        keep_results: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.mean_classes, self.eroded, self.counts_file = mean_classes, eroded, counts_file
        self.output_dir = Path(output_dir) if output_dir else None

    def process(self, data_batch: Any, data_samples: Sequence[dict]) -> None:
        for sample in data_samples:
            truth, prediction = truth_and_prediction(sample)
            if self.eroded:
                truth = read_mask(eroded_mask_path(Path(sample["seg_map_path"])))
            try:
                matrix = confusion_matrix(truth, prediction, len(self.dataset_meta["classes"]))
            except ValueError as error:
                raise InputError(
                    sample.get("seg_map_path", "a mask"),
                    f"cannot be scored: its {error}.",
                    "Prepare the dataset again, or use a model with the dataset's classes.",
                ) from error
            # One result a sample lets mmengine drop the duplicates that even out the ranks.
            name = Path(sample.get("img_path", "")).stem
            self.results.append((name, matrix))
            if self.output_dir:
                write_mask(self.output_dir / f"{name}.png", prediction)

    def compute_metrics(self, results: list[tuple[str, np.ndarray]]) -> dict[str, float]:
        classes = list(self.dataset_meta["classes"])
        averaged = indices_of(self.mean_classes, classes)
        if self.counts_file:
            write_json(Path(self.counts_file), {name: own.tolist() for name, own in results})
        matrix = np.sum([own for _, own in results], axis=0)

        metrics = {"OA": 100 * overall_accuracy(matrix)}
        table = PrettyTable()
        table.add_column("class", [*classes, "mean"], align="l")
        for score, values in class_scores(matrix).items():
            percent = (100 * values).tolist()
            mean = float(np.nanmean(100 * values[averaged]))
            metrics[f"m{score}"] = mean
            metrics.update({f"{score}.{c}": p for c, p in zip(classes, percent, strict=True)})
            table.add_column(score, [f"{value:.2f}" for value in (*percent, mean)], align="r")
        print_log(f"{self.prefix} OA {metrics['OA']:.2f}\n{table}", "current")
        return metrics
