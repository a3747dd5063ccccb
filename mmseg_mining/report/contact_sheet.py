"""Some tiles of each split with their labels on them, for the faults that only an eye finds."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from mmseg_mining.errors import InputError
from mmseg_mining.geo.pictures import overlay, to_picture
from mmseg_mining.io.dataset_folder import SPLITS, Manifest, Tile, read_mask
from mmseg_mining.io.scene import read_tile
from mmseg_mining.report.figures import plain_figure, show, swatches

COLUMNS = 8
ROWS = {"train": 2, "val": 1, "test": 1}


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
