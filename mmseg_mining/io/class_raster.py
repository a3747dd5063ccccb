"""Reading any raster of classes, and writing this package's."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio.shutil
from rasterio.enums import ColorInterp
from rasterio.windows import Window

from mmseg_mining.errors import InputError
from mmseg_mining.files import require_space
from mmseg_mining.geo.classes import IGNORE, MapClass, default_palette, numbered_classes
from mmseg_mining.geo.grid import Grid
from mmseg_mining.io.legend import Legend, decide_legends, parse_value_map
from mmseg_mining.io.masks import Mask, MaskSurvey
from mmseg_mining.io.rasters import create_geotiff, open_raster, reading

NAMES_TAG = "CLASS_NAMES"
MOST_UNNAMED_CLASSES = 48


class ClassRaster:
    """An open class raster, in which 255 is unobserved. Use it in a `with` block.

    Attributes:
        classes: Named, if this package wrote the raster.
        meanings: The class of each value, if it did not.
        assumes_background: Whether 0 is declared nodata, but was taken for the background.
    """

    def __init__(self, path: Path, value_map: str | None = None) -> None:
        self.path = path
        with open_raster(path) as raster:
            names = None if value_map else raster.tags().get(NAMES_TAG)
            colours = (
                raster.colormap(1) if names and raster.colorinterp[0] == ColorInterp.palette else {}
            )
        self._mask = Mask(path)
        self.grid = self._mask.grid
        self.assumes_background = False
        self._legend = None
        self.meanings: dict[int, int] = {}
        if names:
            self.classes = numbered_classes(
                json.loads(names), [rgba[:3] for rgba in colours.values()]
            )
            return
        survey = self._mask.survey()
        self._legend = _legend_of(survey, value_map)
        self.assumes_background = (
            not value_map and survey.nodata == 0 and self._legend.classes.get(0) == 0
        )
        self.meanings = self._legend.classes
        ids = [0, *(sorted(set(self.meanings.values()) - {0, IGNORE}) or [1])]
        names = {0: "background", 1: "mining"} if ids == [0, 1] else {0: "background"}
        palette = default_palette(len(ids))
        self.classes = [
            MapClass(i, names.get(i, f"class_{i}"), colour)
            for i, colour in zip(ids, palette, strict=True)
        ]

    def __enter__(self) -> "ClassRaster":
        return self

    def __exit__(self, *exception: object) -> None:
        self._mask.__exit__()

    def read(self, window: Window, grid: Grid | None = None) -> np.ndarray:
        """Class ids for a window of the raster's own grid, or of another."""
        codes = self._mask.read(grid or self.grid, window)
        if self._legend:
            return self._legend.apply(codes)
        ids = np.where(codes < 0, IGNORE, codes)
        if (is_stray := (ids >= len(self.classes)) & (ids != IGNORE)).any():
            raise InputError(
                self.path,
                f"holds the value {ids[is_stray][0]}, but names only {len(self.classes)} classes.",
                "Say what each value means with --value-map.",
            )
        return ids.astype(np.uint8)

    def require_crs(self, purpose: str) -> None:
        if self.grid.crs is None:
            raise InputError(
                self.path,
                f"has no coordinate system, which {purpose} needs.",
                "Georeference the imagery in a GIS (warp it, if it has only control points).",
            )


def _legend_of(survey: MaskSurvey, value_map: str | None) -> Legend:
    """Values are their own ids, unless the raster looks more like a picture of a mask."""
    values = set(survey.counts) - {survey.nodata}
    if len(values) > MOST_UNNAMED_CLASSES and not (value_map or survey.is_lossy or 255 in values):
        raise InputError(
            survey.path,
            f"holds {len(values)} different values, and so looks like probabilities or imagery.",
            "Give a raster of classes, or say what each value means with --value-map.",
        )
    is_plain = not survey.is_lossy and all(0 <= value < IGNORE for value in values)
    if value_map or not is_plain or (survey.nodata == 0 and len(values) == 1):
        return decide_legends([survey], parse_value_map(value_map) if value_map else None)[0]
    return Legend({value: value if value in values else IGNORE for value in survey.counts})


@contextmanager
def creating_cog(path: Path, grid: Grid, count: int, resampling: str) -> Iterator[Any]:
    """Yield an 8-bit raster to fill in any order, and then save it as a Cloud-Optimised GeoTIFF.

    `path` belongs in a scratch folder: a failure leaves a draft beside it.
    """
    draft = path.with_name(f"draft-{path.name}")
    layout = {"tiled": True, "interleave": "band", "zlevel": 1, "bigtiff": "if_safer"}
    with create_geotiff(draft, grid, count, "uint8", nodata=IGNORE, **layout) as raster:
        yield raster
    options = {"compress": "deflate", "level": 3, "bigtiff": "if_safer", "num_threads": "all_cpus"}
    with reading(draft):
        rasterio.shutil.copy(draft, path, driver="COG", resampling=resampling, **options)
    require_space(path.parent)  # before the draft makes room, and hides that either was cut short
    draft.unlink()


@contextmanager
def creating_class_raster(path: Path, grid: Grid, classes: Sequence[MapClass]) -> Iterator[Any]:
    with creating_cog(path, grid, 1, "nearest") as raster:
        raster.write_colormap(1, {entry.id: (*entry.colour, 255) for entry in classes})
        raster.update_tags(**{NAMES_TAG: json.dumps([entry.name for entry in classes])})
        yield raster
