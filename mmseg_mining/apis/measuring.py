"""Hectares, polygons and a report for a map that already exists."""

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from mmseg_mining.analysis.opening import class_raster_in, open_raster_map, open_vector_map
from mmseg_mining.analysis.options import MeasureOptions
from mmseg_mining.apis.results import add_figures, origin_of, write_report
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.io.rasters import bounded_cache, is_raster
from mmseg_mining.io.result_folder import MEASURED_FILES, new_result
from mmseg_mining.io.vectors import file_of


def measure(
    source: PathLike,
    out: PathLike,
    *,
    image: PathLike | None = None,
    bands: Sequence[int] | None = None,
    class_field: str | None = None,
    value_map: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> dict[str, Any]:
    """Measure a map, and return what goes into its `summary.json`.

    Args:
        source: A class raster, a result folder, or a layer of polygons.
        out: The folder for the results.
        image: The scene to show in the report. By default the one that `predict` mapped.
        bands: The bands of `image` to show, red first.
        class_field: The field that holds each polygon's class. By default `class`, if it exists.
        value_map: The class of each raster value, as in '0=0,255=1'.
        overwrite: Replace files in `out` even if they were edited.
        **options: The fields of `MeasureOptions`.
    """
    settings, source = MeasureOptions(**options), class_raster_in(source)
    path = file_of(source)
    if not path.exists():
        raise InputError(path, "does not exist.", "Check the path.")

    with ExitStack() as stack:
        stack.enter_context(bounded_cache())
        inputs = [path, *settings.files]
        stage, summary = stack.enter_context(
            new_result(Path(out), MEASURED_FILES, overwrite, inputs)
        )
        if is_raster(path):
            the_map = stack.enter_context(open_raster_map(path, settings, value_map=value_map))
        else:
            the_map = open_vector_map(source, settings, class_field)
        settings.require_overlap(the_map.extent, the_map.plane)
        summary.update(kind="map", **origin_of(path, image, bands))
        canvas = add_figures(summary, the_map, settings, stage)
        summary["settings"] = {"measured_from": path.name, **summary["settings"]}
        write_report(summary, canvas, stage)
    return summary
