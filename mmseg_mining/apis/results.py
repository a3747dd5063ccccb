"""The step that `measure`, `change` and `predict` all end with: figures, tables and the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmseg_mining.analysis.canvas import Canvas
from mmseg_mining.analysis.maps import Map
from mmseg_mining.analysis.options import MeasureOptions
from mmseg_mining.analysis.roads import RoadOptions, extract_roads
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.io.class_raster import ClassRaster
from mmseg_mining.io.rasters import find_rasters
from mmseg_mining.io.result_folder import PERMITS, POLYGONS, REPORT, ROADS, summary_beside
from mmseg_mining.io.vectors import Layer
from mmseg_mining.report.map_view import MapView
from mmseg_mining.report.pages import write_page
from mmseg_mining.report.tables import write_permits


def add_figures(
    summary: dict[str, Any],
    the_map: Map,
    options: MeasureOptions,
    folder: Path,
) -> Canvas:
    """Measure a map into `summary` and the folder's GeoPackage, and return its picture."""
    if not the_map.extent.area:
        raise InputError(options.aoi, "does not overlap the map.", "Check its place and its CRS.")
    result = options.survey(the_map, folder / POLYGONS, options.counted(the_map.classes))
    summary.update(result.figures, settings=options.settings, notes=_notes(the_map, result.figures))
    return result.canvas


def add_roads(
    summary: dict[str, Any],
    raster: ClassRaster,
    class_id: int,
    options: RoadOptions,
    folder: Path,
    canvas: Canvas,
    aoi: Layer | None = None,
) -> None:
    """Draw a raster's road network into `summary`, the folder's `roads.gpkg` and the picture."""
    figures, canvas.lines = extract_roads(
        raster, class_id, canvas.plane, options, folder / ROADS, aoi
    )
    summary.update(figures)
    summary["settings"].update(max_gap=options.max_gap, min_length=options.min_length)
    if options.dsm:
        summary["settings"]["heights"] = Path(options.dsm).name


def origin_of(path: Path, image: PathLike | None, bands: Sequence[int] | None) -> dict[str, Any]:
    """What a report says of a map's making: what the result beside it says, or else `image`."""
    earlier = summary_beside(path)
    origin = dict(earlier.get("origin", {}))
    if image:
        origin["scenes"] = [{"path": str(find_rasters(image)[0].resolve()), "bands": bands}]
    return {"subject": earlier.get("subject", path.name), "origin": origin}


def write_report(summary: Mapping[str, Any], canvas: Canvas, folder: Path) -> None:
    if "permits" in summary:
        write_permits(folder / PERMITS, summary)
    view = MapView.of(canvas, summary)
    write_page(folder / REPORT, "report.html", s=summary, view=view, subject=summary["subject"])


def _notes(the_map: Map, figures: Mapping[str, Any]) -> list[str]:
    shapeless = figures.get("permits_without_shape")
    notes = {
        f"{shapeless} permit(s) have no outline, so their land counts as outside.": shapeless,
        "The map has no coordinate system, so no hectares are given.": the_map.plane.crs is None,
        "No ground was observed.": the_map.observed is not None and the_map.observed.is_empty,
        "No permit overlaps this map, so all of its land is outside permits.": (
            figures.get("permits") == []
        ),
    }
    return [note for note, applies in notes.items() if applies]
