"""Figures, drawn without a display."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from mmseg_mining.files import staged_file


def save_panels(path: Path, title: str, panels: Mapping[str, np.ndarray]) -> None:
    """Pictures of one size, side by side under their names."""
    figure = Figure(figsize=(4 * len(panels), 4.5), layout="constrained")
    figure.suptitle(title)
    for axes, (name, picture) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        axes.imshow(picture)
        axes.set_title(name)
        axes.set_axis_off()
    with staged_file(path) as stage:
        figure.savefig(stage, dpi=100)
