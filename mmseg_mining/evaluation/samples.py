"""What the metrics share."""

from collections.abc import Sequence

import numpy as np

from mmseg_mining.errors import InputError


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
