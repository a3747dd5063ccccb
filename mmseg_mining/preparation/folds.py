"""Assigning a dataset's sites to folds, for cross-validation."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from shutil import copyfile

import numpy as np

from mmseg_mining.classes import IGNORE
from mmseg_mining.errors import InputError
from mmseg_mining.files import staged_folder
from mmseg_mining.io.dataset_folder import Manifest, Tile, read_mask, write_mask
from mmseg_mining.io.scene import read_tile
from mmseg_mining.preparation.assignment import assign
from mmseg_mining.preparation.tiles import BandStatistics


def assign_folds(root: Path, count: int) -> list[set[str]]:
    """The sites of each fold, from all the splits, as even as can be in ground and foreground."""
    pixels: dict[str, np.ndarray] = defaultdict(lambda: np.zeros(2))
    manifest = Manifest.read(root)
    if not manifest.has_sites:
        raise InputError(
            root,
            "does not say which tiles show one mine, so folds would put some on both sides.",
            "Leave --folds out, to use the benchmark's own split.",
        )
    for tile in manifest.tiles:
        pixels[whole_site_of(tile)] += sum(tile.class_pixels), sum(tile.class_pixels[1:])
    ground, foreground = np.array(list(pixels.values())).T
    assignment = assign(ground, foreground, dict.fromkeys(map(str, range(count)), 1), seed=0)
    if count < 2 or assignment is None:
        raise InputError(
            root,
            f"has {np.count_nonzero(foreground)} site(s) with labels, for {count} fold(s).",
            "Give --folds from 2 to the number of sites, or leave it out to use the test split.",
        )
    folds = dict(zip(pixels, map(int, assignment.splits), strict=True))
    return [{site for site in folds if folds[site] == fold} for fold in range(count)]


def write_fold(root: Path, held_out: set[str], out: Path) -> None:
    """A dataset that tests on those sites, and has its statistics from the others alone."""
    manifest, tiles = Manifest.read(root), []
    scored: dict[tuple[str, str], list[Tile]] = defaultdict(list)
    layers = [(Tile.image_path, manifest.imagery)]
    layers += [(Tile.aux_path, manifest.aux.imagery)] if manifest.aux else []
    statistics = [BandStatistics(len(imagery.bands)) for _, imagery in layers]
    with staged_folder(out) as stage:
        for old in manifest.tiles:
            mask, earlier = read_mask(old.mask_path(root)), scored[old.source, old.site]
            counted = (mask != IGNORE) & ~_covered(old, earlier)
            earlier.append(old)
            is_test = whole_site_of(old) in held_out
            mask = np.where(counted, mask, IGNORE) if is_test else mask
            counts = np.bincount(mask.ravel(), minlength=IGNORE)[: len(manifest.classes)]
            new = replace(old, split="test" if is_test else "train", class_pixels=counts.tolist())
            write_mask(new.mask_path(stage), mask)
            for (path_of, _), own in zip(layers, statistics, strict=True):
                path_of(new, stage).parent.mkdir(parents=True, exist_ok=True)
                copyfile(path_of(old, root), path_of(new, stage))
                if not is_test:
                    own.add(read_tile(path_of(old, root))[:, counted])
            tiles.append(new)
        image, *aux = (
            replace(imagery, **own.figures)
            for own, (_, imagery) in zip(statistics, layers, strict=True)
        )
        second = manifest.aux and replace(manifest.aux, imagery=aux[0])
        replace(manifest, imagery=image, aux=second, tiles=tiles).write(stage)


def whole_site_of(tile: Tile) -> str:
    """The blocks of one scene stay together: only between the first splits is there a gap."""
    return tile.site.partition("/")[0]


def _covered(tile: Tile, others: Sequence[Tile]) -> np.ndarray:
    """Where a training tile reaches back over its neighbours."""
    col, row, width, height = tile.window
    covered = np.zeros((height, width), bool)
    for left, top, own_width, own_height in (other.window for other in others):
        rows, cols = np.clip(
            [[top - row, top - row + own_height], [left - col, left - col + own_width]], 0, None
        )
        covered[slice(*rows), slice(*cols)] = True
    return covered
