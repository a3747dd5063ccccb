"""The `mmseg-mining` command: arguments and printing only.

Each command calls the function of its name in `apis`, with the options that the user gave. Options
left out take that function's defaults.
"""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence

from mmseg_mining import __version__, apis
from mmseg_mining.cli import data_commands, map_commands, model_commands
from mmseg_mining.errors import InputError

NO_LIBGL = """OpenCV needs a graphics library that this machine lacks. Use its headless build:
    pip uninstall -y opencv-python opencv-python-headless
    pip install --no-deps opencv-python-headless"""


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mmseg-mining", description="Map mines from satellite imagery."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for add_command in (
        model_commands.add_demo,
        data_commands.add_prepare,
        data_commands.add_convert,
        model_commands.add_train,
        model_commands.add_test,
        map_commands.add_predict,
        map_commands.add_measure,
        map_commands.add_change,
        map_commands.add_roads,
        map_commands.add_sample,
        map_commands.add_estimate,
        model_commands.add_export,
    ):
        add_command(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> None:
    options = vars(build_parser().parse_args(argv))
    command, report = options.pop("command"), options.pop("report")
    if "local_rank" in options:
        os.environ.setdefault("LOCAL_RANK", str(options.pop("local_rank")))
    # Advice to mmseg's developers, such as that compiled operators are absent.
    warnings.filterwarnings("ignore", module=r"mm(cv|seg|engine|pretrain)\.")
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        result = getattr(apis, command)(**options)
    except InputError as error:
        # A loader process sends its traceback along, before the message.
        sys.exit(f"error: {str(error).rpartition('InputError: ')[2].strip()}")
    except OSError as error:
        sys.exit(f"error: {error}\nCheck the path, its permissions and the free space on its disk.")
    except ImportError as error:
        if not any(name in str(error) for name in ("libGL", "libxcb", "libglib", "libgthread")):
            raise
        sys.exit(f"error: {error}\n{NO_LIBGL}")
    except KeyboardInterrupt:
        sys.exit(130)
    if os.environ.get("RANK", "0") == "0":
        report(result)
