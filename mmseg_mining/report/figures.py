"""What the figures share."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mmseg_mining.errors import InputError
from mmseg_mining.files import staged_file

FORMATS = (".png", ".jpg", ".pdf", ".svg")


@contextmanager
def plain_figure(width: float, height: float, path: Path) -> Iterator[Figure]:
    """Yield a figure of so many inches, and save it. Names stay text, even between dollar signs."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(path, "has no known format.", f"End it in {', '.join(FORMATS)}.")
    with matplotlib.rc_context({"text.parse_math": False, "font.size": 9}):
        figure = Figure((width, height), layout="constrained")
        yield figure
        with staged_file(path) as stage, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph .* missing")  # once for each letter
            figure.savefig(stage, dpi=110)


def swatches(colours: Iterable[Sequence[int]]) -> list[Patch]:
    """For a legend, from 8-bit red, green and blue."""
    return [Patch(color=f"#{bytes(colour).hex()}") for colour in colours]


def show(axes: Axes, picture: np.ndarray, title: str, **options: Any) -> Any:
    axes.set_title(title, fontsize="medium")
    axes.set_axis_off()
    return axes.imshow(picture, **options)
