"""Hectares, polygons and a report for a map that already exists."""

from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmseg_mining.analysis.change import change_figures, total_removed
from mmseg_mining.analysis.maps import Map
from mmseg_mining.analysis.opening import open_raster_map, open_result_map, open_vector_map
from mmseg_mining.analysis.options import MeasureOptions
from mmseg_mining.analysis.redrawing import road_lines
from mmseg_mining.apis.results import (
    ROAD_FIGURES,
    ROAD_SETTINGS,
    describe_source,
    earlier_of_same_map,
    measure_map,
    measured_files,
    open_backdrop,
    write_report,
)
from mmseg_mining.files import PathLike
from mmseg_mining.geo.classes import is_change
from mmseg_mining.io.class_raster import ClassRaster
from mmseg_mining.io.rasters import bounded_cache, is_raster
from mmseg_mining.io.result import Result, find_result, map_in, source_files
from mmseg_mining.io.result_folder import PERMITS, new_result


def measure(
    source: PathLike,
    out: PathLike,
    *,
    image: PathLike | None = None,
    bands: Sequence[int] | None = None,
    class_field: str | None = None,
    value_map: str | None = None,
    nodata: float | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Result:
    """Measure a map.

    Args:
        source: A class raster, a result folder, or a layer of polygons.
        out: The folder for the results.
        image: The scene to show in the report. By default the one that `predict` mapped.
        bands: The bands of `image` to show, red first.
        class_field: The field that holds each polygon's class. By default `class`, if it exists.
        value_map: The class of each raster value, as in '0=0,255=1'.
        nodata: The raster's value for unobserved ground, if it does not declare it.
        overwrite: Replace files in `out` even if they were edited.
        **options: The fields of `MeasureOptions`.
    """
    settings, out, result = MeasureOptions(**options), Path(out), find_result(source, value_map)
    if result and settings.min_area is None and not result.is_edited:
        settings = replace(settings, min_area=result.min_area or None)
    earlier = earlier_of_same_map(source, result or Result.behind(source), out)
    keep = set(earlier["files"]) - {PERMITS} if earlier else set()
    inputs = [*(result.inputs if result else source_files(map_in(source))), *settings.files, image]
    with (
        bounded_cache(),
        new_result(out, measured_files(settings), overwrite, inputs, keep=keep) as (stage, summary),
        _open(source, result, settings, class_field, value_map, nodata) as the_map,
    ):
        settings.require_overlap(the_map.extent, the_map.plane)
        backdrop = open_backdrop(image, bands, the_map.extent, the_map.plane)
        survey = measure_map(the_map, settings, stage, bool(result and result.is_corrected))
        summary.update(kind="map", **describe_source(source, result, backdrop), **survey.figures)
        carried = _carried_settings(result, earlier)
        summary["settings"] = {"measured_from": Path(source).name, **carried, **settings.settings}
        if is_change(the_map.classes) and the_map.plane.crs:
            is_whole = (
                result and "removed_hectares" in result and not (settings.aoi or result.is_edited)
            )
            removed = [result["removed_hectares"]] if result and is_whole else []
            summary.update(change_figures(summary["classes"], total_removed(removed)))
        if earlier:
            summary.update(
                {key: earlier[key] for key in (*ROAD_FIGURES, "scenes") if key in earlier}
            )
            summary["kind"] = "batch" if "scenes" in earlier else summary["kind"]
            survey.canvas.lines = road_lines(earlier, the_map.plane)
        write_report(summary, survey.canvas, stage, backdrop)
    return Result(out, summary)


def _open(
    source: PathLike,
    result: Result | None,
    options: MeasureOptions,
    class_field: str | None,
    value_map: str | None,
    nodata: float | None,
) -> AbstractContextManager[Map]:
    if result:
        return open_result_map(result, options, class_field)
    if is_raster(path := Path(map_in(source))):
        return open_raster_map(ClassRaster(path, value_map, nodata), options)
    return nullcontext(open_vector_map(source, options, class_field))


def _carried_settings(source: Result | None, earlier: Result | None) -> dict[str, Any]:
    """Those that shaped the source's map, and those of the roads that stay in the folder."""
    shaping = ("aoi", "min_area", "disturbed", "edge_tolerance")
    return {
        key: result["settings"][key]
        for result, keys in ((source, shaping), (earlier, ROAD_SETTINGS))
        for key in keys
        if result and key in result["settings"]
    }
