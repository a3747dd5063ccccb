"""The commands that look into models."""

from pathlib import Path
from typing import TYPE_CHECKING

from mmseg_mining.cli.arguments import (
    Commands,
    ConfigOptions,
    add_command,
    add_scene_options,
    integers,
    positive_integer,
    whole_number,
)

if TYPE_CHECKING:
    from mmseg_mining.apis.comparing import Comparison


def add_compare(commands: Commands) -> None:
    add = add_command(
        commands, "compare", "Train several configs alike, and tabulate them.", _print_comparison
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


def _print_comparison(comparison: "Comparison") -> None:
    print(f"\n{comparison.markdown}\n{Path(comparison.out, 'comparison.md')}")
