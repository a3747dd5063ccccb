"""Centre lines for a road map that already exists."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmseg_mining.analysis.canvas import Canvas
from mmseg_mining.analysis.opening import class_raster_in
from mmseg_mining.analysis.roads import RoadOptions
from mmseg_mining.apis.results import add_roads, origin_of, write_report
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.geo.classes import find_class, road_class
from mmseg_mining.geo.plane import Plane
from mmseg_mining.io.class_raster import ClassRaster
from mmseg_mining.io.rasters import bounded_cache
from mmseg_mining.io.result_folder import REPORT, ROADS, new_result


def roads(
    source: PathLike,
    out: PathLike,
    *,
    road: str | int | None = None,
    image: PathLike | None = None,
    bands: Sequence[int] | None = None,
    value_map: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Draw a road network into `roads.gpkg`, and return what goes into `summary.json`.

    Args:
        source: A class raster, or a result folder.
        out: The folder for the results.
        road: The name or number of the roads' class. By default 'road', or the only class.
        image: The scene to show in the report. By default the one that `predict` mapped.
        bands: The bands of `image` to show, red first.
        value_map: The class of each raster value, as in '0=0,255=1'.
        overwrite: Replace files in `out` even if they were edited.
        **options: The fields of `RoadOptions`.
    """
    path = class_raster_in(source)
    with (
        bounded_cache(),
        ClassRaster(path, value_map) as raster,
        new_result(Path(out), [ROADS, REPORT], overwrite, [path]) as (stage, summary),
    ):
        classes = raster.classes
        index = (
            road_class([entry.name for entry in classes])
            if road is None
            else find_class(classes, road)
        )
        if road is None and index is None and len(classes) <= 2:
            index = classes[-1].id or 1
        if index is None:
            raise InputError(
                path,
                "does not say which class is the roads.",
                f"Give --road one of: {', '.join(entry.name for entry in classes)}.",
            )
        plane = Plane.of_grids([raster.grid])
        canvas = Canvas(plane, plane.outline(raster.grid))
        summary.update(kind="roads", **origin_of(path, image, bands), settings={}, notes=[])
        if plane.crs is None:
            summary["notes"].append("The map has no coordinate system, so no metres are given.")
        add_roads(summary, raster, index, RoadOptions(**options), stage, canvas)
        write_report(summary, canvas, stage)
    return summary
