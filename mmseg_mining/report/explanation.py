"""One figure of what a model saw in a window, and where it went wrong."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from mmseg_mining.geo.classes import IGNORE
from mmseg_mining.report.figures import plain_figure, show, swatches

# Okabe and Ito's colours, which stay apart for the colour-blind.
OUTCOMES = {"hit": (0, 158, 115), "miss": (86, 180, 233), "false alarm": (213, 94, 0)}
Maps = Mapping[str, np.ndarray]


def outcomes(predicted: np.ndarray, truth: np.ndarray, class_id: int) -> dict[str, np.ndarray]:
    """Where each of `OUTCOMES` lies. Ground that is 255 in either has none."""
    judged = (truth != IGNORE) & (predicted != IGNORE)
    found, true = judged & (predicted == class_id), judged & (truth == class_id)
    return dict(zip(OUTCOMES, (found & true, true & ~found, found & ~true), strict=True))


def draw_explanation(
    path: Path,
    title: str,
    picture: np.ndarray,
    probability: np.ndarray,
    errors: Maps | None,
    grad_cams: Maps,
    scale_weights: Maps,
    wavelet_bands: Maps,
) -> None:
    rows = {"Grad-CAM": grad_cams, "PMFF weight": scale_weights, "Wavelet band": wavelet_bands}
    rows = {name: maps for name, maps in rows.items() if maps}
    columns = max([3, *map(len, rows.values())])
    frame: dict[str, Any] = {"extent": (0, picture.shape[1], len(picture), 0)}
    with plain_figure(2.9 * columns, 2.8 * (len(rows) + 1), path) as figure:
        figure.suptitle(title)
        first, *others = figure.subplots(len(rows) + 1, columns, squeeze=False)
        for axes in figure.axes:
            axes.set_axis_off()
        show(first[0], picture, "Image")
        figure.colorbar(show(first[1], probability, "Probability", vmin=0, vmax=1), shrink=0.8)
        if errors:
            _draw_errors(first[2], picture, errors)
        for (name, maps), row in zip(rows.items(), others, strict=True):
            for (label, values), axes in zip(maps.items(), row, strict=False):
                style: dict[str, Any] = {"cmap": "gray"}
                if maps is grad_cams:
                    axes.imshow(picture, **frame)
                    style = {"cmap": "inferno", "alpha": 0.65, "interpolation": "bilinear"}
                elif maps is scale_weights:
                    style = {"cmap": "cividis"}
                limits = {} if maps is wavelet_bands else {"vmin": 0, "vmax": 1}
                drawn = show(axes, values, f"{name}, {label}", **frame, **style, **limits)
            if limits:
                figure.colorbar(drawn, shrink=0.8)


def _draw_errors(axes: Any, picture: np.ndarray, errors: Maps) -> None:
    painted = (picture.mean(2, keepdims=True) / 2).astype(np.uint8).repeat(3, 2)
    for name, where in errors.items():
        painted[where] = OUTCOMES[name]
    show(axes, painted, "Errors")
    axes.legend(
        swatches(OUTCOMES.values()),
        [f"{name}: {where.sum():,} px" for name, where in errors.items()],
        loc="lower left",
        fontsize="small",
    )
