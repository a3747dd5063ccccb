"""What changed between two dates."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmseg_mining.analysis.change import GAINED, LOST, STABLE, Comparison, Date
from mmseg_mining.analysis.maps import inside_aoi
from mmseg_mining.analysis.opening import class_raster_in, open_raster_map
from mmseg_mining.analysis.options import MeasureOptions
from mmseg_mining.apis.results import add_figures, write_report
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.geo.plane import SQUARE_METRES_PER_HECTARE, Plane
from mmseg_mining.io.class_raster import ClassRaster
from mmseg_mining.io.rasters import bounded_cache
from mmseg_mining.io.result_folder import ALL_FILES, CLASSES, new_result, summary_beside

# The default minimum area, in pixels of the coarser map. A patch of 3 x 3 just stays.
SMALLEST_PATCH = 8.5


def change(
    before: PathLike,
    after: PathLike,
    out: PathLike,
    *,
    edge_tolerance: float | None = None,
    value_map: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Map gained, lost and stable land, and return what goes into `summary.json`.

    Args:
        before: The earlier class raster, or its result folder.
        after: The later one, on any grid. The result is on the finer of the two.
        out: The folder for the results.
        edge_tolerance: Change no wider than this many metres, along the other date's edge, is
            taken for misregistration. By default one pixel of the coarser map.
        value_map: The class of each raster value, as in '0=0,255=1'.
        overwrite: Replace files in `out` even if they were edited.
        **options: The fields of `MeasureOptions`. `min_area` applies to patches of change, and
            is by default just under nine pixels of the coarser map. `labels` are the later date's.
    """
    settings, paths = MeasureOptions(**options), [class_raster_in(x) for x in (before, after)]
    with ExitStack() as stack:
        stack.enter_context(bounded_cache())
        dates = [_open_date(path, value_map, settings, stack) for path in paths]
        legends = [date.raster.meanings for date in dates]
        if clash := [
            value for value, index in legends[0].items() if legends[1].get(value, index) != index
        ]:
            raise InputError(
                f"{before} and {after}",
                f"seem to mean different things by the value {clash[0]}.",
                "Say what each value means with --value-map, such as 0=0,1=1,255=ignore.",
            )
        grids = [date.raster.grid for date in dates]
        plane = Plane.of_grids(grids)
        first, second = map(plane.outline, grids)
        if not first.intersection(second).area:
            raise InputError(after, f"does not overlap {before}.", "Give two maps of one place.")
        extent = inside_aoi(first.union(second), settings.aoi_layer, plane)
        settings.require_overlap(extent, plane)

        sizes = [grid.pixel_size() or 0 for grid in grids]
        finer = 0 if sizes[0] < 0.99 * sizes[1] else 1
        tolerance = round((max(sizes) if edge_tolerance is None else edge_tolerance) / sizes[finer])
        min_area = settings.min_area
        if min_area is None:
            min_area = float(f"{SMALLEST_PATCH * max(sizes) ** 2 / SQUARE_METRES_PER_HECTARE:.2g}")
        comparison = Comparison(
            dates[0], dates[1], grids[finer], plane, tolerance, min_area, settings.aoi_layer
        )
        inputs = [*paths, *settings.files]
        stage, summary = stack.enter_context(new_result(Path(out), ALL_FILES, overwrite, inputs))
        removed = comparison.write(stage / CLASSES)

        unfiltered = replace(settings, min_area=None, disturbed=None)
        with open_raster_map(stage / CLASSES, unfiltered, plane) as the_map:
            canvas = add_figures(summary, replace(the_map, extent=extent), unfiltered, stage)
        summary.update(_change_figures(summary["classes"], removed), **_origin(paths))
        summary["settings"] = settings.settings | {
            "min_area": min_area,
            "edge_tolerance": round(tolerance * sizes[finer], 1),
        }
        write_report(summary, canvas, stage)
    return summary


def _open_date(
    path: Path, value_map: str | None, options: MeasureOptions, stack: ExitStack
) -> Date:
    raster = stack.enter_context(ClassRaster(path, value_map))
    raster.require_crs("comparing two dates")
    if raster.assumes_background:
        raise InputError(
            path,
            "declares 0 as nodata, and has no other background: 0 may be either.",
            "If 0 is observed ground with no mine, add --value-map 0=0,1=1 (or 0=0,255=1).",
        )
    return Date(raster, options.counted(raster.classes))


def _change_figures(classes: list[dict[str, Any]], removed: dict[str, Any]) -> dict[str, Any]:
    stable, gained, lost = (classes[index]["hectares"] for index in (STABLE, GAINED, LOST))
    # Filtered change took the later date's state, so the earlier total needs it back.
    correction = sum(kinds["lost"] - kinds["gained"] for kinds in removed.values())
    figures = {
        "kind": "change",
        "gained_hectares": gained,
        "lost_hectares": lost,
        "stable_hectares": stable,
        "before_hectares": round(max(stable + lost + correction, 0), 6),
        "after_hectares": round(stable + gained, 6),
        "removed_hectares": removed,
    }
    if "outside_permits_hectares" in classes[GAINED]:
        figures["gained_outside_permits_hectares"] = classes[GAINED]["outside_permits_hectares"]
    return figures


def _origin(paths: list[Path]) -> dict[str, Any]:
    summaries = [summary_beside(path) for path in paths]
    earlier, later = (summary.get("origin", {}) for summary in summaries)
    names = [s.get("subject", path.name) for s, path in zip(summaries, paths, strict=True)]
    return {
        "subject": " to ".join(names),
        "origin": {
            **{key: later[key] for key in ("scenes", "model") if key in later},
            **{f"earlier_{key}": earlier[key] for key in ("scenes", "model") if key in earlier},
        },
    }
