"""Matplotlib figures: a dataset's contact sheet, and what a model saw in a window."""

import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from mmseg_mining.classes import IGNORE
from mmseg_mining.errors import InputError
from mmseg_mining.files import staged_file
from mmseg_mining.io.dataset_folder import SPLITS, Manifest, Tile, read_mask
from mmseg_mining.io.scene import read_tile
from mmseg_mining.report.pictures import overlay, to_picture

FORMATS = (".png", ".jpg", ".pdf", ".svg")

COLUMNS = 8
ROWS = {"train": 2, "val": 1, "test": 1}

# Okabe and Ito's colours, which stay apart for the colour-blind.
OUTCOMES = {"hit": (0, 158, 115), "miss": (86, 180, 233), "false alarm": (213, 94, 0)}
Maps = Mapping[str, np.ndarray]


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


def draw_contact_sheet(root: Path, manifest: Manifest, path: Path) -> None:
    rows: list[tuple[str, list[tuple[str, np.ndarray]]]] = []
    for split in SPLITS:
        chosen = _varied(manifest.tiles_of(split), ROWS[split] * COLUMNS)
        pictures = list(_pictures(root, manifest, chosen))
        rows += [(split, pictures[at : at + COLUMNS]) for at in range(0, len(pictures), COLUMNS)]
    with plain_figure(2 * COLUMNS, 2.2 * len(rows) + 0.5, path) as figure:
        for row, (split, pictures) in enumerate(rows):
            for column, (name, picture) in enumerate(pictures):
                axes = figure.add_subplot(len(rows), COLUMNS, row * COLUMNS + column + 1)
                show(axes, picture, f"{split}: {name[-22:]}")
        if manifest.classes:
            figure.legend(
                swatches(manifest.palette),
                manifest.classes,
                loc="outside lower center",
                ncols=COLUMNS,
            )


def _varied(tiles: Sequence[Tile], count: int) -> list[Tile]:
    """Evenly, from the most foreground to the least."""
    ordered = sorted(tiles, key=lambda tile: -sum(tile.class_pixels[1:]))
    return [ordered[round(i)] for i in np.linspace(0, len(tiles) - 1, min(count, len(tiles)))]


def _pictures(
    root: Path, manifest: Manifest, tiles: Sequence[Tile]
) -> Iterator[tuple[str, np.ndarray]]:
    for tile in tiles:
        # A tile that cannot be drawn is among the problems.
        with suppress(InputError, OSError, SyntaxError, ValueError, IndexError, RuntimeError):
            picture = to_picture(read_tile(tile.image_path(root)))
            if manifest.classes:
                picture = overlay(picture, read_mask(tile.mask_path(root)), manifest.palette)
            yield tile.name, picture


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
