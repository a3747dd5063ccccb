"""The scenes that go into one dataset, checked to be of one kind."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median_low

import numpy as np

from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.geo.grid import Grid
from mmseg_mining.io.scene import Scene
from mmseg_mining.io.second_modality import AuxSource, find_aux
from mmseg_mining.limits import require_raster_size


@dataclass(frozen=True)
class Source:
    """A scene and how to read it. It keeps no file open, since there may be thousands."""

    path: Path
    bands: tuple[int, ...]
    nodata: float | None
    pixel_size: float | None
    find_collar: bool
    grid: Grid
    native_grid: Grid
    aux: AuxSource | None = None
    use_alpha: bool = True

    @property
    def is_placed(self) -> bool:
        return not self.native_grid.transform.is_identity

    def open(self) -> Scene:
        return Scene(
            self.path, self.bands, self.nodata, self.pixel_size, self.find_collar, self.use_alpha
        )


def survey_sources(
    paths: Sequence[Path],
    bands: Sequence[int] | None = None,
    nodata: float | None = None,
    pixel_size: float | None = None,
    find_collar: bool = True,
) -> list[Source]:
    """Bring all scenes to the first one's bands, and to one pixel size: by default the median."""
    with Scene(paths[0], bands, find_collar=False) as first:
        pass
    sources, problems = [], []
    for path in paths:
        try:
            with Scene(path, find_collar=False) as scene:
                own_bands = tuple(_matching_bands(scene, first))
        except InputError as error:
            problems.append(str(error).splitlines()[0])
            continue
        sources.append(Source(path, own_bands, nodata, None, find_collar, scene.grid, scene.grid))
    if problems:
        raise InputError(
            f"{len(problems)} of {len(paths)} images",
            f"cannot go into one dataset with {first.path}:{bullet_list(problems)}",
            "Leave them out, or export them with the same bands and value type.",
        )

    sizes = [size for source in sources if (size := source.grid.pixel_size())]
    pixel_size = pixel_size or (median_low(sizes) if sizes else None)
    for source in sources:
        shape = source.grid.at_pixel_size(pixel_size).shape
        require_raster_size(f"{source.path}, once resampled", *shape)
    return [
        replace(source, pixel_size=pixel_size, grid=source.grid.at_pixel_size(pixel_size))
        for source in sources
    ]


def with_second_modality(
    sources: Sequence[Source], rasters: Sequence[Path], bands: Sequence[int] | None, as_is: bool
) -> list[Source]:
    """Give each source one of the rasters or, if there are none, further bands of itself."""
    images = [source.path for source in sources]
    paths = list(find_aux(images, rasters).values()) if rasters else images
    surveyed = {aux.path: aux for aux in survey_sources(list(dict.fromkeys(paths)), bands)}
    is_height = bool(rasters) and len(surveyed[paths[0]].bands) == 1 and not as_is
    return [
        replace(source, aux=AuxSource(path, surveyed[path].bands, as_relief=is_height))
        for source, path in zip(sources, paths, strict=True)
    ]


def _matching_bands(scene: Scene, first: Scene) -> list[int]:
    if _value_type(scene.dtype) != _value_type(first.dtype):
        raise InputError(scene.path, f"holds {scene.dtype} values, not {first.dtype}")
    if named := scene.bands_named(first.band_names):
        return named
    if len(scene.data_bands) != len(first.data_bands):
        raise InputError(
            scene.path, f"has {len(scene.data_bands)} band(s), not {len(first.data_bands)}"
        )
    return first.bands


def _value_type(dtype: str) -> str:
    return "float32" if np.issubdtype(dtype, np.floating) else dtype
