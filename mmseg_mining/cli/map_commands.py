"""The commands that make and measure maps."""

from collections.abc import Callable
from typing import Any

from mmseg_mining.cli import map_output
from mmseg_mining.cli.arguments import (
    Commands,
    add_command,
    add_scene_options,
    integers,
    names,
    non_negative_number,
    positive_integer,
    whole_number,
)

Add = Callable[..., Any]


def add_predict(commands: Commands) -> None:
    add = add_command(
        commands, "predict", "Map scenes, and measure the maps.", map_output.print_prediction
    )
    commands.choices["predict"].set_defaults(on_scene=map_output.print_scene)
    add("model", metavar="MODEL", help="a model.safetensors, or its ONNX export")
    add("scenes", nargs="+", metavar="SCENES", help="raster files, VRT mosaics, URLs or folders")
    add("--out", required=True, metavar="DIR", help="each scene gets a folder in here")
    add_scene_options(add)
    add("--aux", nargs="+", metavar="RASTERS", help="the second modality, for a teacher model")
    add("--mask", metavar="RASTER|VECTOR", help="clouds, or other ground that was not observed")
    add("--mask-values", type=integers, metavar="3,8,9", help="the values that hide the ground")
    add("--dsm", metavar="RASTER", help="heights, for the grades of a road model's lines")
    add("--tta", action="store_true", help="average over flips and turns (8 times the work)")
    add("--overlap", type=whole_number, metavar="PIXELS", help="default: a quarter of the window")
    add("--batch-size", type=positive_integer, metavar="N", help="windows at a time (default: 4)")
    add("--device", help="such as cpu or cuda:1 (default: a GPU if there is one)")
    add("--overwrite", action="store_true", help="redo finished scenes, and replace edited files")
    _add_measure_options(add)


def add_measure(commands: Commands) -> None:
    add = add_command(
        commands, "measure", "Polygons, hectares and a report for a map.", map_output.print_summary
    )
    add("source", metavar="CLASS_RASTER|VECTOR", help="a class raster, result folder or polygons")
    _add_result_options(add)
    _add_backdrop(add)
    add("--class-field", metavar="F", help="the field of each polygon's class (default: class)")
    _add_measure_options(add)


def add_change(commands: Commands) -> None:
    add = add_command(
        commands, "change", "Land gained and lost between two dates.", map_output.print_summary
    )
    add("before", metavar="BEFORE", help="the earlier result, batch or class raster")
    add("after", metavar="AFTER", help="the later one")
    _add_result_options(add)
    add(
        "--edge-tolerance",
        type=non_negative_number,
        metavar="M",
        help="change this narrow along an edge is misregistration (default: one pixel)",
    )
    _add_measure_options(add)


def add_roads(commands: Commands) -> None:
    add = add_command(commands, "roads", "Centre lines for a road map.", map_output.print_summary)
    add("source", metavar="CLASS_RASTER", help="a class raster or result folder")
    _add_result_options(add)
    _add_backdrop(add)
    add("--road", metavar="CLASS", help="the roads' class (default: 'road', or the only one)")
    add("--dsm", metavar="RASTER", help="heights in metres, for grades")
    add("--max-gap", type=non_negative_number, metavar="M", help="bridge gaps (default: 10)")
    add("--min-length", type=non_negative_number, metavar="M", help="drop stubs (default: 5)")


def add_sample(commands: Commands) -> None:
    add = add_command(
        commands, "sample", "Draw random points to check in a GIS.", map_output.print_sample
    )
    add("source", metavar="CLASS_RASTER", help="a result, a batch, or a class raster")
    add("--out", required=True, metavar="POINTS", help="a .gpkg, .geojson or .shp file")
    add("--aoi", metavar="VECTOR", help="sample only this ground")
    add("--points", type=positive_integer, metavar="N", help="in all (default: 500)")
    add("--min-per-class", type=positive_integer, metavar="N", help="default: 50")
    add("--seed", type=whole_number, metavar="N", help="draw another sample")
    add("--overwrite", action="store_true", help="replace the points, with any checks")
    _add_value_map(add)


def add_estimate(commands: Commands) -> None:
    add = add_command(
        commands,
        "estimate",
        "Error-adjusted hectares from checked points.",
        map_output.print_estimate,
    )
    add("source", metavar="CLASS_RASTER", help="the raster that was sampled")
    add("points", metavar="POINTS", help="the sample, with its true classes filled in")
    add("--out", required=True, metavar="DIR", help="for estimate.html, .csv and .json")
    add("--aoi", metavar="VECTOR", help="as it was given to sample")
    add("--overwrite", action="store_true", help="replace files that were edited")
    add("--field", metavar="F", help="the field of the true classes (default: reference)")
    add("--skip-unchecked", action="store_true", help="leave out the points with no class")
    _add_value_map(add)


def _add_backdrop(add: Add) -> None:
    add("--image", metavar="SCENE", help="the imagery to show in the report")
    add("--bands", type=integers, metavar="3,2,1", help="its bands, red first")


def _add_value_map(add: Add) -> None:
    add("--value-map", metavar="0=0,255=1", help="the class of each raster value")
    add("--nodata", type=float, metavar="V", help="its value for unobserved ground, if undeclared")


def _add_result_options(add: Add) -> None:
    add("--out", required=True, metavar="DIR", help="the folder for the results")
    add("--overwrite", action="store_true", help="replace its files even if they were edited")
    _add_value_map(add)


def _add_measure_options(add: Add) -> None:
    add("--aoi", metavar="VECTOR", help="measure only this ground")
    add("--min-area", type=non_negative_number, metavar="HA", help="drop smaller polygons")
    add(
        "--disturbed", type=names, metavar="A,B", help="the classes that count (default: all but 0)"
    )
    add("--permits", metavar="VECTOR", help="polygons of the permits")
    add("--permit-field", metavar="F", help="the field that names each permit")
    add("--permit-where", metavar="SQL", help="a filter, such as \"status = 'active'\"")
    add("--permit-buffer", type=non_negative_number, metavar="M", help="count this near as inside")
    add("--labels", metavar="VECTOR|RASTER", help="a reference to score the map against")
    add("--label-where", metavar="SQL", help="a filter for the reference polygons")
    add("--label-value-map", metavar="10=1,*=0", help="the class of each reference value")
    add("--label-field", metavar="F", help="the field of each reference polygon's class")
