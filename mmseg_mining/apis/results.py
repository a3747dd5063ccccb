"""What `predict`, `measure`, `change` and `roads` share: figures, tables and the report."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import shapely

from mmseg_mining.analysis.canvas import Canvas
from mmseg_mining.analysis.maps import Map
from mmseg_mining.analysis.options import MeasureOptions
from mmseg_mining.analysis.roads import RoadOptions, extract_roads
from mmseg_mining.analysis.scoring import ClassScheme
from mmseg_mining.analysis.survey import Survey
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike, fingerprint
from mmseg_mining.geo.plane import Plane
from mmseg_mining.io.class_raster import ClassMap
from mmseg_mining.io.polygon_map import polygons_digest
from mmseg_mining.io.result import Result, describe_grid, source_files
from mmseg_mining.io.result_folder import PERMITS, POLYGONS, REPORT, ROADS, read_summary
from mmseg_mining.io.scene import Scene
from mmseg_mining.io.scene_files import find_scenes
from mmseg_mining.io.vectors import Layer, file_of
from mmseg_mining.report.map_view import MapView
from mmseg_mining.report.pages import write_page
from mmseg_mining.report.tables import write_permits

ROAD_FIGURES = ("length_m", "roads")
ROAD_SETTINGS = ("max_gap", "min_length", "heights")


def measured_files(options: MeasureOptions) -> list[str]:
    return [POLYGONS, REPORT, PERMITS] if options.permits else [POLYGONS, REPORT]


def measure_map(
    the_map: Map,
    options: MeasureOptions,
    folder: Path,
    corrected: bool = False,
    labelled_as: ClassScheme | None = None,
) -> Survey:
    """Write a map's GeoPackage into a folder, and return its figures and its picture."""
    if not the_map.extent.area:
        raise InputError(options.aoi, "does not overlap the map.", "Check its place and its CRS.")
    survey = options.survey(the_map, folder / POLYGONS, labelled_as)
    figures = {
        **survey.figures,
        "corrected": corrected,
        "settings": options.settings,
        "notes": _notes(the_map, survey.figures, corrected),
        "grids": [describe_grid(grid) for grid in the_map.grids],
        "polygons_digest": polygons_digest(folder / POLYGONS),
    }
    return Survey(figures, survey.canvas)


def trace_roads(
    raster: ClassMap,
    class_id: int,
    options: RoadOptions,
    folder: Path,
    survey: Survey,
    aoi: Layer | None = None,
) -> Survey:
    """Write a map's `roads.gpkg` into a folder, and add the network to its figures and picture."""
    canvas = survey.canvas
    figures, canvas.lines = extract_roads(
        raster, class_id, canvas.plane, options, folder / ROADS, aoi
    )
    settings = {k: x for k, x in survey.figures["settings"].items() if k not in ROAD_SETTINGS}
    settings |= {"max_gap": options.max_gap, "min_length": options.min_length}
    if options.dsm:
        settings["heights"] = Path(options.dsm).name
    return Survey(survey.figures | figures | {"settings": settings}, canvas)


def describe_source(source: PathLike, result: Result | None, image: Scene | None) -> dict[str, Any]:
    """What a summary says of where its map came from."""
    origin = dict(result["origin"]) if result else {}
    if image:
        origin["scenes"] = [image.describe()]
    return {
        "subject": result["subject"] if result else file_of(source).name,
        "origin": origin,
        "source_fingerprint": _fingerprint_of(source),
    }


def earlier_of_same_map(source: PathLike, result: Result | None, out: Path) -> Result | None:
    """The result in `out`, if it is the source itself or another command made it from that."""
    if result and result.folder.resolve() == out.resolve():
        return result
    earlier = read_summary(out) if out.is_dir() else {}
    is_same = earlier.get("source_fingerprint") == _fingerprint_of(source)
    return Result(out, earlier) if is_same else None


def open_backdrop(
    image: PathLike | None, bands: Sequence[int] | None, ground: shapely.Geometry, plane: Plane
) -> Scene | None:
    """The scene that the user wants under the map."""
    if not image:
        return None
    scene = Scene.open(find_scenes(image)[0], bands, clouds=())
    if bool(scene.grid.crs) != bool(plane.crs) or not plane.outline(scene.grid).intersects(ground):
        raise InputError(
            scene,
            "cannot be laid under the map: it lies elsewhere, or only one has a CRS.",
            "Give --image the scene that the map was made from.",
        )
    return scene


def write_report(
    summary: Mapping[str, Any], canvas: Canvas, folder: Path, scene: Scene | None = None
) -> None:
    """`scene` is the summary's own, if that is open already."""
    if "permits" in summary:
        write_permits(folder / PERMITS, summary)
    view = MapView.of(canvas, summary, scene)
    write_page(folder / REPORT, "report.html", s=summary, view=view, subject=summary["subject"])


def _fingerprint_of(source: PathLike) -> str:
    files = source_files(source)
    return fingerprint(files, [str(files[0].resolve()), str(source).partition("::")[2]])


def _notes(the_map: Map, figures: Mapping[str, Any], corrected: bool) -> list[str]:
    shapeless = figures.get("permits_without_shape")
    notes = {
        "This map was corrected by hand.": corrected,
        f"{shapeless} permit(s) have no outline, so their land counts as outside.": shapeless,
        "The map has no coordinate system, so no hectares are given.": the_map.plane.crs is None,
        "No ground was observed.": the_map.observed is not None and the_map.observed.is_empty,
        "No permit overlaps this map, so all of its land is outside permits.": (
            figures.get("permits") == []
        ),
    }
    return [note for note, applies in notes.items() if applies]
