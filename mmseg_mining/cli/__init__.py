"""The `mmseg-mining` command: arguments and printing only.

Each command calls the function of its name in `apis`, with the options that the user gave. Options
left out take that function's defaults.
"""

import argparse
import gc
import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from mmseg_mining import __version__, apis
from mmseg_mining.cli.commands import COMMANDS
from mmseg_mining.errors import InputError
from mmseg_mining.installation import repair_for
from mmseg_mining.quiet import ADVISERS
from mmseg_mining.runtime import process_rank


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="mmseg-mining", description="Map mines from satellite imagery."
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for add_command in COMMANDS:
        add_command(commands)
    return parser


def _restart_in_utf8() -> None:
    """GDAL takes names as UTF-8 whatever the locale, so Python must read them so too."""
    if sys.getfilesystemencoding() != "utf-8" and "utf8" not in sys._xoptions:
        with suppress(UnicodeError):  # what was typed in the locale's own encoding stays so
            arguments = [os.fsencode(argument) for argument in sys.orig_argv]
            b"".join(arguments).decode()
            os.execv(sys.executable, [arguments[0], b"-Xutf8", *arguments[1:]])


def _imported(command: str, for_good: bool) -> Callable[..., Any]:
    """Libraries stay to the end, so the collector need not search them, now or at the exit."""
    if not for_good:
        return getattr(apis, command)
    gc.disable()
    try:
        return getattr(apis, command)
    finally:
        gc.freeze()
        gc.enable()


def main(argv: Sequence[str] | None = None) -> None:
    if argv is None:
        _restart_in_utf8()
    options = vars(build_parser().parse_args(argv))
    command, report = options.pop("command"), options.pop("report")
    if "local_rank" in options:
        os.environ.setdefault("LOCAL_RANK", str(options.pop("local_rank")))
    warnings.filterwarnings("ignore", module=ADVISERS)
    warnings.filterwarnings("ignore", "Dataset has no geotransform")  # a result says so itself
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        result = _imported(command, for_good=argv is None)(**options)
    except InputError as error:
        sys.exit(f"error: {error}")
    except OSError as error:
        sys.exit(f"error: {error}\nCheck the path, its permissions and the free space on its disk.")
    except ImportError as error:
        sys.exit(f"error: {error}\nTry: {repair_for(str(error))}\n'mmseg-mining doctor' says more.")
    except KeyboardInterrupt:
        sys.exit(130)
    if process_rank() == 0:
        report(result)
