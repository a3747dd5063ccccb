"""Cutting a piece of a scene into tiles."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import geopandas as gpd
import numpy as np
from rasterio.windows import Window

from mmseg_mining.errors import InputError
from mmseg_mining.geo.classes import IGNORE
from mmseg_mining.geo.grid import blocks, within
from mmseg_mining.geo.shapes import burn
from mmseg_mining.io.second_modality import AuxReader
from mmseg_mining.preparation.labels import LabelReader
from mmseg_mining.preparation.splits import Piece


@dataclass(frozen=True)
class Cut:
    """One tile's arrays.

    Attributes:
        counted: Its labelled pixels that no earlier tile holds.
    """

    window: Window
    image: np.ndarray
    aux: np.ndarray | None
    mask: np.ndarray
    counted: np.ndarray


def cut_tiles(piece: Piece, labels: LabelReader, size: int) -> Iterator[Cut]:
    """The tiles that hold any labelled ground."""
    area, ground = piece.window, gpd.GeoSeries([piece.ground])
    labelled = covered = 0
    with ExitStack() as stack:
        scene = stack.enter_context(piece.source)
        read_labels = stack.enter_context(labels.open(piece.source))
        second = piece.aux and stack.enter_context(AuxReader(piece.aux, scene))
        for block in blocks(area, size):
            window = _grown_back(block, area, size)
            own = np.zeros((window.height, window.width), bool)
            own[within(block, window)] = True
            usable = burn(ground, window).astype(bool)
            if not usable[own].any():
                continue
            image, mask = scene.read(window), read_labels(window)
            if piece.limit is not None:
                image[:, burn(gpd.GeoSeries([piece.limit]), window) == 0] = np.nan
            mask[~usable | np.isnan(image[0])] = IGNORE
            if piece.split != "train":
                mask[~own] = IGNORE  # so that no pixel is scored twice
            counted = own & (mask != IGNORE)
            if not counted.any():
                continue
            aux = np.where(np.isnan(image[0]), np.nan, second.read(window)) if second else None
            labelled += counted.sum()
            covered += 0 if aux is None else np.isfinite(aux[0][counted]).sum()
            yield Cut(window, image, aux, mask, counted)
    # Voids are common in height models, and are filled with the mean; but not on this scale.
    if piece.aux and covered < labelled / 2:
        raise InputError(
            piece.aux.scene,
            f"covers only {covered / labelled:.0%} of the labelled ground of {piece.source}.",
            "Check that both show the same place, or limit the ground with --aoi.",
        )


def _grown_back(block: Window, area: Window, size: int) -> Window:
    """An edge block, grown to full size over its neighbours, so that it has as much context."""
    width, height = min(size, area.width), min(size, area.height)
    right, bottom = block.col_off + block.width, block.row_off + block.height
    return Window(right - width, bottom - height, width, height)
