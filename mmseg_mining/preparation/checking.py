"""Finding all that is wrong with a dataset folder, in one pass."""

import hashlib
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import shapely
from rasterio.features import shapes

from mmseg_mining.classes import IGNORE
from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.files import PathLike
from mmseg_mining.geo.grid import Grid
from mmseg_mining.geo.plane import Plane
from mmseg_mining.io.dataset_folder import (
    CONTACT_SHEET,
    MANIFEST,
    SPLITS,
    Manifest,
    Tile,
    read_mask,
)
from mmseg_mining.io.radiometry import SceneLevels
from mmseg_mining.io.rasters import rasters_in
from mmseg_mining.io.scene import open_tile
from mmseg_mining.report.figures import draw_contact_sheet
from mmseg_mining.runtime import track


@dataclass
class Findings:
    """What a dataset folder holds.

    Attributes:
        problems: What would make training fail, or its results wrong.
        cautions: What may be intended.
        class_pixels: For each split, how many pixels of each class its masks hold now.
        contact_sheet: The picture of some tiles, once one has been drawn.
    """

    root: Path
    manifest: Manifest
    class_pixels: dict[str, np.ndarray]
    problems: list[str] = field(default_factory=list)
    cautions: list[str] = field(default_factory=list)
    contact_sheet: Path | None = None

    def raise_on_problems(self) -> None:
        for caution in self.cautions:
            warnings.warn(f"{self.root}: {caution}", stacklevel=2)
        if self.problems:
            raise InputError(
                self.root,
                f"has {len(self.problems)} problem(s):{bullet_list(self.problems)}",
                "Mend them, or prepare the dataset again. 'mmseg-mining check' lists them all.",
            )


def check_dataset(root: Path, thorough: bool = True, with_masks: bool = True) -> Findings:
    """Read every mask and every image's header. `thorough` reads the pixels too."""
    manifest = Manifest.read(root)
    counts = {split: np.zeros(len(manifest.classes), np.int64) for split in SPLITS}
    findings, leaks = Findings(root, manifest, counts), _Leaks() if thorough else None
    levels = SceneLevels()
    with_masks = with_masks and bool(manifest.classes)
    for tile in track(manifest.tiles, "Checking"):
        findings.problems += _problems_of(tile, findings, with_masks, leaks, levels)
    findings.problems += leaks.found() if leaks else []
    odd = [f"a scene seems to be in other units, {scene}" for scene in levels.odd_scenes()[0]]
    (findings.cautions if manifest.mixed_levels else findings.problems).extend(odd)
    for split in SPLITS if with_masks else ():
        absent = [name for name, n in zip(manifest.classes, counts[split], strict=True) if not n]
        if absent and manifest.tiles_of(split):
            findings.cautions.append(f"{split} has no pixels of {', '.join(absent)}")
    if unlisted := set(rasters_in(root / "img_dir")) - {t.image_path(root) for t in manifest.tiles}:
        findings.cautions.append(
            f"{len(unlisted)} image(s) are not in {MANIFEST} and go unused, as {min(unlisted)}"
        )
    return findings


def _problems_of(
    tile: Tile, findings: Findings, with_masks: bool, leaks: "_Leaks | None", levels: SceneLevels
) -> Iterator[str]:
    root, manifest = findings.root, findings.manifest
    layers = {tile.image_path(root): manifest.imagery}
    layers |= {tile.aux_path(root): manifest.aux.imagery} if manifest.aux else {}
    sizes: dict[Path, tuple[int, ...]] = {}
    masks = [tile.mask_path(root)] if with_masks else []
    for path in [*layers, *masks]:
        try:
            if not path.is_file():
                yield f"{path} is missing"
            elif path in layers:
                with open_tile(path) as scene:
                    sizes[path], wanted = scene.grid.shape, layers[path]
                    if len(scene.bands) != len(wanted.bands):
                        yield f"{path} has {len(scene.bands)} band(s), not {len(wanted.bands)}"
                    if scene.dtype != wanted.dtype:
                        yield f"{path} holds {scene.dtype} values, not {wanted.dtype}"
                    values = scene.read() if leaks else None
                if leaks and values is not None and path == tile.image_path(root):
                    leaks.add(path, tile.split, values, scene.grid)
                    if wanted.dtype != "uint8" and len(values) == len(wanted.bands):
                        levels.add(tile.source, values)
            else:
                mask = read_mask(path)
                sizes[path] = mask.shape[:2]
                yield from (f"{path} {fault}" for fault in _faults_of(mask, tile, findings))
        except (InputError, OSError, SyntaxError, ValueError):  # Pillow raises the last three
            yield f"{path} cannot be read"
    if len(set(sizes.values())) > 1:
        yield "sizes differ: " + ", ".join(f"{p} is {w} x {h}" for p, (h, w) in sizes.items())


def _faults_of(mask: np.ndarray, tile: Tile, findings: Findings) -> Iterator[str]:
    if mask.ndim != 2 or mask.dtype != np.uint8:
        yield "is not one 8-bit band of class numbers"
        return
    counts = np.bincount(mask.ravel(), minlength=IGNORE + 1)
    classes = len(findings.manifest.classes)
    findings.class_pixels[tile.split] += counts[:classes]
    if stray := (np.flatnonzero(counts[classes:IGNORE]) + classes).tolist():
        yield f"holds values beyond the {classes} classes: {', '.join(map(str, stray[:8]))}"
    newly_ignored = counts[IGNORE] - (mask.size - sum(tile.class_pixels))
    if any(tile.class_pixels[1:]) and not counts[1:classes].any() and newly_ignored > 0:
        yield "now has 255, which is ignored, where it had foreground"


class _Leaks:
    """Looks for the same pixels, or the same ground, in two splits."""

    def __init__(self) -> None:
        self._twins: dict[bytes, dict[str, Path]] = defaultdict(dict)
        self._placed: list[tuple[Path, str, Grid, shapely.Geometry]] = []

    def add(self, path: Path, split: str, image: np.ndarray, grid: Grid) -> None:
        has_data = ~np.isnan(image[0])
        if has_data.any() and np.ptp(image[0][has_data]):  # blank tiles are alike by chance
            self._twins[hashlib.sha256(image.tobytes()).digest()].setdefault(split, path)
        if grid.crs:
            parts = [
                shapely.geometry.shape(s) for s, _ in shapes(has_data.view(np.uint8), has_data)
            ]
            # Less a rim, so that neighbours that only touch do not count.
            self._placed.append((path, split, grid, shapely.union_all(parts).buffer(-0.6)))

    def found(self) -> list[str]:
        twins = [own.values() for own in self._twins.values() if len(own) > 1]
        leaks = [f"the same picture is in two splits: {' and '.join(map(str, t))}" for t in twins]
        if self._placed:
            paths, splits, grids, grounds = zip(*self._placed, strict=True)
            plane = Plane.of_grids(grids[:1])
            placed = [
                plane.from_pixels(np.array([x]), g)[0] for x, g in zip(grounds, grids, strict=True)
            ]
            leaks += [
                f"the same ground is in two splits: {paths[a]} and {paths[b]}"
                for a, b in shapely.STRtree(placed).query(placed, "intersects").T
                if a < b and splits[a] != splits[b]
            ]
        return leaks


def check_and_draw(root: Path, sheet: PathLike | None) -> Findings:
    """The work of `apis.check`."""
    if sheet and Path(sheet).exists():
        raise InputError(sheet, "exists.", "Give --sheet a new name.")
    findings = check_dataset(root)
    path = Path(sheet or findings.root / CONTACT_SHEET)
    try:
        draw_contact_sheet(findings.root, findings.manifest, path)
        findings.contact_sheet = path
    except (InputError, OSError) as error:  # as in a dataset that is read-only
        findings.cautions.append(f"no contact sheet; name a file with --sheet ({error})")
    return findings
