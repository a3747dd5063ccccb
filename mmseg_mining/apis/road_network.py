"""Centre lines for a road map that already exists."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmseg_mining.analysis.canvas import Canvas
from mmseg_mining.analysis.redrawing import draw_result
from mmseg_mining.analysis.roads import RoadOptions
from mmseg_mining.analysis.survey import Survey
from mmseg_mining.apis.results import (
    describe_source,
    earlier_of_same_map,
    open_backdrop,
    trace_roads,
    write_report,
)
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.geo.classes import find_class, road_class
from mmseg_mining.geo.plane import Plane
from mmseg_mining.io.class_raster import ClassMap
from mmseg_mining.io.rasters import bounded_cache
from mmseg_mining.io.result import Result, open_class_map, source_files
from mmseg_mining.io.result_folder import PERMITS, REPORT, ROADS, new_result


def roads(
    source: PathLike,
    out: PathLike,
    *,
    road: str | int | None = None,
    image: PathLike | None = None,
    bands: Sequence[int] | None = None,
    value_map: str | None = None,
    nodata: float | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Result:
    """Draw a road network into `roads.gpkg`.

    Args:
        source: A class raster, or a result folder.
        out: The folder for the results. If it has the hectares of this map, they stay.
        road: The name or number of the roads' class. By default 'road', or the only class.
        image: The scene to show in the report. By default the one that `predict` mapped.
        bands: The bands of `image` to show, red first.
        value_map: The class of each raster value, as in '0=0,255=1'.
        nodata: The raster's value for unobserved ground, if it does not declare it.
        overwrite: Replace files in `out` even if they were edited.
        **options: The fields of `RoadOptions`.
    """
    settings, out, result = RoadOptions(**options), Path(out), Result.behind(source)
    earlier = earlier_of_same_map(source, result, out)
    measured = earlier if earlier and "classes" in earlier else None
    if measured and any(part.is_edited for part in measured.parts):
        raise InputError(
            out, "was corrected since its hectares were measured.", "Give another --out."
        )
    names = [ROADS, REPORT, *([PERMITS] if measured and "permits" in measured else [])]
    inputs, keep = (
        [*source_files(source), image, settings.dsm],
        measured["files"] if measured else (),
    )
    with (
        bounded_cache(),
        new_result(out, names, overwrite, inputs, keep=keep) as (stage, summary),
        open_class_map(source, value_map, nodata) as raster,
    ):
        if len(raster.grids) > 1:
            raise InputError(source, "has scenes far apart.", "Give each scene's own folder.")
        plane = Plane.of_grids(raster.grids)
        backdrop = open_backdrop(image, bands, raster.extent(plane), plane)
        if measured:
            figures = {k: x for k, x in measured.items() if k not in ("format_version", "files")}
            survey = Survey(figures, draw_result(measured))
            if backdrop:
                figures["origin"] = describe_source(source, measured, backdrop)["origin"]
        else:
            notes = {
                "This map was corrected by hand.": result and result.is_corrected,
                "The map has no coordinate system, so no metres are given.": plane.crs is None,
            }
            figures = {"kind": "roads", **describe_source(source, result, backdrop), "settings": {}}
            figures["notes"] = [note for note, applies in notes.items() if applies]
            survey = Survey(figures, Canvas(plane, raster.extent(plane)))
        survey = trace_roads(raster, _road_id(raster, road), settings, stage, survey)
        summary.update(survey.figures)
        write_report(summary, survey.canvas, stage, backdrop)
    return Result(out, summary)


def _road_id(raster: ClassMap, road: str | int | None) -> int:
    names = [entry.name for entry in raster.classes]
    index = road_class(names) if road is None else find_class(raster.classes, road)
    if road is None and index is None and len(names) <= 2:
        index = raster.classes[-1].id or 1
    if index is None:
        raise InputError(
            raster.path,
            "does not say which class is the roads.",
            f"Give --road one of: {', '.join(names)}.",
        )
    return index
