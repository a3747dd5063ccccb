"""Each command's arguments."""

import argparse
from collections.abc import Callable
from typing import Any

from mmseg_mining.cli import output
from mmseg_mining.cli.arguments import (
    Commands,
    ConfigOptions,
    add_command,
    add_scene_options,
    add_value_options,
    bands,
    integers,
    names,
    non_negative_number,
    positive_integer,
    positive_number,
    whole_number,
)

Add = Callable[..., Any]


def add_demo(commands: Commands) -> None:
    add = add_command(
        commands,
        "demo",
        "Run everything on a synthetic mine scene, with no download.",
        output.print_report,
    )
    add("--out", metavar="DIR", help="where to work (default: demo)")
    _add_device(add)


def add_train(commands: Commands) -> None:
    add = add_command(commands, "train", "Train a model.", output.print_model_file)
    _add_run_options(add)
    add("--teacher", metavar="MODEL", help="the teacher's model file, for a student config")
    add("--target", metavar="DATASET", help="the imagery to adapt to, for a config that adapts")
    add("--unlabelled", metavar="DATASET", help="more ground for a student's teacher to label")
    add("--resume", action="store_true", help="carry on from the work folder's newest checkpoint")
    add("--overwrite", action="store_true", help="replace the run in the work folder")
    add("--amp", action="store_true", help="mixed precision")
    add("--seed", type=whole_number, metavar="N", help="in place of the config's")


def add_test(commands: Commands) -> None:
    add = add_command(commands, "test", "Score a model on a dataset.", output.print_scores)
    _add_run_options(add)
    add("checkpoint", metavar="CHECKPOINT", help="a model file or a checkpoint")
    add("--split", choices=["train", "val", "test"], help="the split to score (default: test)")
    add("--tta", action="store_true", help="average over flips")
    add("--out", metavar="DIR", help="save the predicted masks")
    add("--show-dir", metavar="DIR", help="save pictures of the predictions")
    add("--show", action="store_true", help="open the pictures in a window")
    add("--wait-time", type=float, metavar="S", help="for so long each (default: 2)")


def add_pack(commands: Commands) -> None:
    add = add_command(
        commands, "pack", "Make a model file of a config and a checkpoint.", output.print_model_file
    )
    add("config", metavar="CONFIG", help="the config that it was trained with, ours or mmseg's")
    add("checkpoint", metavar="CHECKPOINT", help="a .pth file")
    add("--out", required=True, metavar="MODEL", help="a name that ends in .safetensors")
    add("--data", metavar="DATASET", help="the training data, if not where the config says")
    add("--cfg-options", nargs="+", action=ConfigOptions, metavar="KEY=VALUE", help="overrides")
    add("--overwrite", action="store_true", help="replace the file")


def add_export(commands: Commands) -> None:
    add = add_command(
        commands, "export", "Write a model as ONNX, and check it.", output.print_export
    )
    add("model", metavar="MODEL", help="a model.safetensors")
    add("--out", metavar="FILE.onnx", help="default: beside the model")
    add("--window", type=positive_integer, metavar="PIXELS", help="default: the model's")
    add("--overwrite", action="store_true", help="replace the file")


def _add_device(add: Add) -> None:
    add("--device", metavar="D", help="such as cpu or cuda:1 (default: a CUDA GPU, if any)")


def _add_run_options(add: Callable[..., Any]) -> None:
    add("config", metavar="CONFIG", help="a file, or a shipped config's name such as swdf_quick")
    add("--data", metavar="DATASET", help="a dataset folder, in place of the config's data")
    add("--work-dir", metavar="DIR", help="for logs and weights (default: work_dirs/CONFIG)")
    add("--cfg-options", nargs="+", action=ConfigOptions, metavar="KEY=VALUE", help="overrides")
    _add_device(add)
    add("--launcher", choices=["none", "pytorch", "slurm", "mpi"], help="the job launcher")
    add("--local_rank", "--local-rank", type=int, help=argparse.SUPPRESS)


def add_fetch(commands: Commands) -> None:
    add = add_command(
        commands, "fetch", "Make cloud-free composites of an area.", output.print_composites
    )
    commands.choices["fetch"].set_defaults(on_plan=output.print_plan)
    add("--aoi", required=True, metavar="VECTOR", help="the area, or scattered outlines")
    add("--dates", required=True, metavar="START/END", help="days, months or years, both included")
    add("--out", required=True, metavar="DIR", help="for the images")
    add("--every", choices=["year", "quarter", "month"], help="default: one for all the dates")
    add("--months", metavar="6-9", help="only these of each year, such as the dry season")
    add("--catalog", metavar="NAME|URL|FILE", help="earth-search (default) or planetary-computer")
    add("--collection", metavar="ID", help="default: sentinel-2-l2a")
    add("--bands", type=names, metavar="red,green,blue,nir", help="default: red,green,blue")
    add("--buffer", type=non_negative_number, metavar="M", help="ground to add around the area")
    add("--max-cloud", type=non_negative_number, metavar="PERCENT", help="leave out cloudier items")
    add("--skip", nargs="+", metavar="ID", help="items to leave out")
    add("--scheduler", metavar="ADDRESS", help="of your own Dask cluster")
    add("--dry-run", action="store_true", help="only say how much would be downloaded")
    add("--overwrite", action="store_true", help="replace images that other items or options made")


def add_prepare(commands: Commands) -> None:
    add = add_command(
        commands,
        "prepare",
        "Cut imagery and labels into a dataset, split by site.",
        output.print_dataset,
    )
    commands.choices["prepare"].set_defaults(labels=None)
    add("images", nargs="+", metavar="IMAGES", help="rasters, products, STAC items or folders")
    add(
        "--labels",
        nargs="+",
        metavar="VECTOR|MASKS",
        help="polygons, lines, masks or a result; none for a --target",
    )
    add("--out", required=True, metavar="DATASET", help="the folder to make")
    add("--aoi", metavar="VECTOR", help="the fully labelled ground; the rest is ignored")
    add("--bands", type=bands, metavar="3,2,1", help="numbers or names, red first (default: all)")
    add("--aux", nargs="+", metavar="RASTERS", help="a second modality, such as a DSM")
    add("--aux-bands", type=integers, metavar="7,9", help="its bands; alone, of the images")
    add("--aux-as-is", action="store_true", help="do not turn a one-band --aux into relief")
    add_value_options(add)
    add("--pixel-size", type=positive_number, metavar="M", help="resample (default: the median)")
    add("--label-where", metavar="SQL", help="a filter for the labelled features")
    add("--verdicts", metavar="FILE", help="saved from a report, as further labels")
    add("--class-field", metavar="F", help="the field that holds each feature's class")
    add("--line-width", type=positive_number, metavar="M", help="ground width of line labels")
    add("--value-map", metavar="0=0,255=1", help="the class of each mask value or #RRGGBB colour")
    add("--classes", type=names, metavar="A,B", help="names for the classes, in order")
    add("--tile", type=positive_integer, metavar="PIXELS", help="tile size (default: 256)")
    add("--drop-empty", action="store_true", help="keep only the tiles with foreground")
    add("--split", metavar="7:2:1", help="shares of train, val and test (default: 7:2:1)")
    add("--seed", type=whole_number, metavar="N", help="draw another split")
    add("--val", nargs="+", metavar="GLOB", help="validate on the sites of these files")
    add("--test", nargs="+", metavar="GLOB", help="test on the sites of these files")
    add("--site-pattern", metavar="REGEX", help="paths with the same match are one site")
    add("--gap", type=whole_number, metavar="PIXELS", help="between splits' blocks (default: 16)")
    add("--cut-objects", action="store_true", help="let blocks cut through labelled objects")
    add("--overwrite", action="store_true", help="replace the dataset in --out")


def add_convert(commands: Commands) -> None:
    add = add_command(
        commands,
        "convert",
        "Turn a public benchmark, or a dataset in mmseg's layout, into a dataset.",
        output.print_dataset,
    )
    add(
        "name",
        choices=["mmseg", "fjmine", "tvrsi", "vaihingen", "potsdam", "deepglobe"],
        help="the layout or the benchmark",
    )
    add("source", metavar="SOURCE", help="a folder or a zip file; for mmseg, also a config")
    add("--out", required=True, metavar="DATASET", help="the folder to make")
    add("--bands", type=integers, metavar="3,2,1", help="for mmseg: bands to use, red first")
    add("--value-map", metavar="0=ignore,1=0", help="for mmseg: the class of each mask value")
    add("--classes", type=names, metavar="A,B", help="for mmseg: names for the classes, in order")
    add("--overwrite", action="store_true", help="replace the dataset in --out")


def add_check(commands: Commands) -> None:
    add = add_command(
        commands, "check", "List all that is wrong with a dataset.", output.print_findings
    )
    add("dataset", metavar="DATASET", help="a dataset folder")
    add("--sheet", metavar="FILE", help="for the contact sheet (default: in the dataset)")


def add_predict(commands: Commands) -> None:
    add = add_command(
        commands, "predict", "Map scenes, and measure the maps.", output.print_prediction
    )
    commands.choices["predict"].set_defaults(on_scene=output.print_scene)
    add("model", metavar="MODEL", help="a model.safetensors, or its ONNX export")
    add(
        "scenes", nargs="+", metavar="SCENES", help="rasters, products, STAC items, URLs or folders"
    )
    add("--out", required=True, metavar="DIR", help="each scene gets a folder in here")
    add_scene_options(add)
    add("--aux", nargs="+", metavar="RASTERS", help="the second modality, for a teacher model")
    add("--mask", metavar="RASTER|VECTOR|DIR", help="clouds, or other ground that was not observed")
    add("--mask-values", type=integers, metavar="3,8,9", help="the values that hide the ground")
    add("--mask-band", type=positive_integer, metavar="N", help="the mask's band, of several")
    add("--mask-bits", type=integers, metavar="1,3,4", help="or the bits that hide it, from 0")
    add("--match-histograms", action="store_true", help="to the training imagery's, against haze")
    add("--dsm", metavar="RASTER", help="heights, for the grades of a road model's lines")
    add("--tta", action="store_true", help="average over flips and turns (8 times the work)")
    add("--overlap", type=whole_number, metavar="PIXELS", help="that neighbouring windows share")
    add(
        "--batch-size", type=positive_integer, metavar="N", help="windows at a time, in each thread"
    )
    add("--precision", choices=["auto", "float32", "half"], help="default: half where it is faster")
    _add_device(add)
    add("--overwrite", action="store_true", help="redo finished scenes, and replace edited files")
    _add_measure_options(add)


def add_measure(commands: Commands) -> None:
    add = add_command(
        commands, "measure", "Polygons, hectares and a report for a map.", output.print_result
    )
    add("source", metavar="CLASS_RASTER|VECTOR", help="a class raster, result folder or polygons")
    _add_result_options(add)
    _add_backdrop(add)
    add("--class-field", metavar="F", help="the field of each polygon's class (default: class)")
    add("--date", metavar="YYYY-MM-DD", help="of the imagery, if the map does not tell")
    _add_measure_options(add)


def add_change(commands: Commands) -> None:
    add = add_command(
        commands, "change", "Land gained and lost between two dates.", output.print_result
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


def add_series(commands: Commands) -> None:
    add = add_command(
        commands, "series", "Follow disturbed land through many dates.", output.print_result
    )
    add("sources", nargs="+", metavar="RESULT", help="results, batches or class rasters")
    _add_result_options(add)
    add("--dates", nargs="+", metavar="DATE", help="one for each, in place of their own")
    add("--persist", type=positive_integer, metavar="N", help="looks that a change must last (2)")
    _add_measure_options(add)


def add_roads(commands: Commands) -> None:
    add = add_command(commands, "roads", "Centre lines for a road map.", output.print_result)
    add("source", metavar="CLASS_RASTER", help="a class raster or result folder")
    _add_result_options(add)
    _add_backdrop(add)
    add("--road", metavar="CLASS", help="the roads' class (default: 'road', or the only one)")
    add("--dsm", metavar="RASTER", help="heights in metres, for grades")
    add("--max-gap", type=non_negative_number, metavar="M", help="bridge gaps (default: 10)")
    add("--min-length", type=non_negative_number, metavar="M", help="drop stubs (default: 5)")


def add_sample(commands: Commands) -> None:
    add = add_command(commands, "sample", "Draw random points to check.", output.print_sample)
    add("source", metavar="CLASS_RASTER", help="a result, a batch, or a class raster")
    add("--out", required=True, metavar="POINTS", help="a .gpkg, .geojson, .shp or .csv file")
    add("--aoi", metavar="VECTOR", help="sample only this ground")
    add("--points", type=positive_integer, metavar="N", help="in all (default: 500)")
    add("--margin", metavar="HA|N%", help="or as many as should give an interval of +/- this")
    add("--permits", metavar="VECTOR", help="to sample inside and outside (default: a result's)")
    add("--min-per-class", type=positive_integer, metavar="N", help="default: 50")
    add("--seed", type=whole_number, metavar="N", help="draw another sample")
    add("--overwrite", action="store_true", help="replace the points, with any checks")
    _add_value_map(add)


def add_estimate(commands: Commands) -> None:
    add = add_command(
        commands,
        "estimate",
        "Error-adjusted hectares from checked points.",
        output.print_estimate,
    )
    add("source", metavar="CLASS_RASTER", help="the raster that was sampled")
    add("points", metavar="POINTS", help="the sample, with its true classes filled in")
    add("--out", required=True, metavar="DIR", help="for estimate.html, .csv and .json")
    add("--aoi", metavar="VECTOR", help="as it was given to sample")
    add("--permits", metavar="VECTOR", help="likewise")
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
    add("--holder-field", metavar="F", help="the field that names each permit's holder")
    add("--valid-from", metavar="F|none", help="the field of each permit's first day")
    add("--valid-until", metavar="F|none", help="and of its last")
    add("--date-format", metavar="FORM", help="of those fields, such as %%d/%%m/%%Y")
    add("--verdicts", metavar="FILE", help="saved from a report; rejected ground is taken out")
    add("--earlier", metavar="RESULT", help="whose sites keep their identifiers")
    add("--labels", metavar="VECTOR|RASTER", help="a reference to score the map against")
    add("--label-where", metavar="SQL", help="a filter for the reference polygons")
    add("--label-value-map", metavar="10=1,*=0", help="the class of each reference value")
    add("--label-field", metavar="F", help="the field of each reference polygon's class")


def add_compare(commands: Commands) -> None:
    add = add_command(
        commands,
        "compare",
        "Train several configs alike, and tabulate them.",
        output.print_comparison,
    )
    commands.choices["compare"].set_defaults(on_run=lambda folder: print(folder, flush=True))
    add("configs", nargs="+", metavar="CONFIG", help="gains are over the first")
    add("--data", required=True, metavar="DATASET", help="the dataset folder")
    add("--out", required=True, metavar="DIR", help="for the runs, the tables and the plot")
    add("--seeds", nargs="+", type=whole_number, metavar="N", help="default: 0 1 2")
    add("--folds", type=positive_integer, metavar="K", help="cross-validate by site")
    add("--target", metavar="DATASET", help="to test on, and to adapt to")
    add("--split", choices=["val", "test"], help="the split to score (default: test)")
    add("--amp", action="store_true", help="mixed precision")
    _add_device(add)
    add("--cfg-options", nargs="+", action=ConfigOptions, metavar="KEY=VALUE", help="for all")
    add("--overwrite", action="store_true", help="replace tables that were edited")


def add_explain(commands: Commands) -> None:
    add = add_command(commands, "explain", "Draw how a model reads a window of a scene.", print)
    add("model", metavar="MODEL", help="a model.safetensors")
    add("scene", metavar="SCENE", help="a raster, or a dataset's tile")
    add("--out", required=True, metavar="FIGURE", help="a .png, .jpg, .pdf or .svg file")
    add("--at", type=integers, metavar="COLUMN,ROW", help="its centre (default: the scene's)")
    add("--class", dest="class_name", metavar="NAME", help="the class to explain (default: 1)")
    add("--labels", metavar="VECTOR|RASTER", help="a reference, for the error map")
    add("--label-field", metavar="F", help="the field of each reference polygon's class")
    add("--label-value-map", metavar="10=1,*=0", help="the class of each reference value")
    add_scene_options(add)
    add("--overwrite", action="store_true", help="replace the figure")


def add_doctor(commands: Commands) -> None:
    add_command(
        commands,
        "doctor",
        "Check the installation, and say how to repair it.",
        output.print_diagnosis,
    )


COMMANDS = (
    add_demo,
    add_fetch,
    add_prepare,
    add_convert,
    add_check,
    add_train,
    add_test,
    add_pack,
    add_predict,
    add_measure,
    add_change,
    add_series,
    add_roads,
    add_sample,
    add_estimate,
    add_export,
    add_explain,
    add_compare,
    add_doctor,
)
