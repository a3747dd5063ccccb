"""The commands that make and check dataset folders."""

import sys
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from mmseg_mining.cli.arguments import (
    Commands,
    add_command,
    add_value_options,
    integers,
    names,
    positive_integer,
    positive_number,
    whole_number,
)
from mmseg_mining.errors import bullet_list

if TYPE_CHECKING:
    from mmseg_mining.io.dataset_folder import Manifest
    from mmseg_mining.preparation.checking import Findings


def add_prepare(commands: Commands) -> None:
    add = add_command(
        commands, "prepare", "Cut imagery and labels into a dataset, split by site.", print_dataset
    )
    commands.choices["prepare"].set_defaults(labels=None)
    add("images", nargs="+", metavar="IMAGES", help="raster files, or folders of them")
    add(
        "--labels",
        nargs="+",
        metavar="VECTOR|MASKS",
        help="polygons, lines, masks or a result; none for a --target",
    )
    add("--out", required=True, metavar="DATASET", help="the folder to make")
    add("--aoi", metavar="VECTOR", help="the fully labelled ground; the rest is ignored")
    add("--bands", type=integers, metavar="3,2,1", help="bands to use, red first (default: all)")
    add("--aux", nargs="+", metavar="RASTERS", help="a second modality, such as a DSM")
    add("--aux-bands", type=integers, metavar="7,9", help="its bands; alone, of the images")
    add("--aux-as-is", action="store_true", help="do not turn a one-band --aux into relief")
    add_value_options(add)
    add("--pixel-size", type=positive_number, metavar="M", help="resample (default: the median)")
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
    add = add_command(commands, "convert", "Turn a public benchmark into a dataset.", print_dataset)
    add(
        "name",
        choices=["fjmine", "tvrsi", "vaihingen", "potsdam", "deepglobe"],
        help="the benchmark",
    )
    add("source", metavar="SOURCE", help="the download: a folder or a zip file")
    add("--out", required=True, metavar="DATASET", help="the folder to make")
    add("--overwrite", action="store_true", help="replace the dataset in --out")


def add_check(commands: Commands) -> None:
    add = add_command(commands, "check", "List all that is wrong with a dataset.", print_findings)
    add("dataset", metavar="DATASET", help="a dataset folder")
    add("--sheet", metavar="FILE", help="for the contact sheet (default: in the dataset)")


def print_findings(findings: "Findings") -> None:
    print_dataset(findings.manifest, {k: own.tolist() for k, own in findings.class_pixels.items()})
    for caution in findings.cautions:
        print(f"warning: {caution}")
    if findings.contact_sheet:
        print(f"Contact sheet: {findings.contact_sheet}", flush=True)
    if problems := findings.problems:
        listed = bullet_list(problems, len(problems))
        sys.exit(f"error: {len(problems)} problem(s):{listed}\nMend them, or prepare it again.")
    print("No problems found.")


def print_dataset(manifest: "Manifest", counted: Mapping[str, Sequence[int]] | None = None) -> None:
    imagery = manifest.imagery
    bands = [name or str(n) for n, name in zip(imagery.bands, imagery.band_names, strict=True)]
    size = f"{imagery.pixel_size:.3g} m pixels" if imagery.pixel_size else "pixel size unknown"
    print(f"Bands {', '.join(bands)}; {imagery.dtype}; {size}")
    if aux := manifest.aux:
        print(f"Second modality: {len(aux.imagery.bands)} band(s){', as relief' * aux.as_relief}")
    for split in ("train", "val", "test"):
        if tiles := manifest.tiles_of(split):
            pixels = counted[split] if counted else manifest.class_pixels(split)
            shares = ", ".join(
                f"{name} {100 * count / sum(pixels):.1f} %" if count else f"no {name}"
                for name, count in zip(manifest.classes, pixels, strict=True)
            )
            sites = len({tile.site for tile in tiles})
            print(
                f"{split:<5} {len(tiles):>6} tile(s) from {sites} site(s): {shares or 'unlabelled'}"
            )
