"""Pieces that the commands' parsers share."""

import argparse
import math
from collections.abc import Callable
from typing import Any

Commands = argparse._SubParsersAction


def add_command(
    commands: Commands, name: str, summary: str, report: Callable[[Any], None]
) -> Callable[..., Any]:
    """Add a command whose result `report` prints, and return its `add_argument`."""
    parser = commands.add_parser(
        name, help=summary, description=summary, argument_default=argparse.SUPPRESS
    )
    parser.set_defaults(report=report)
    return parser.add_argument


def add_scene_options(add: Callable[..., Any]) -> None:
    """How a scene is brought to what a model takes."""
    add("--bands", type=integers, metavar="3,2,1", help="band numbers, in the model's order")
    add("--scale", type=positive_number, metavar="S", help="multiply the values by this")
    add("--offset", type=float, metavar="O", help="then add this")
    add("--nodata", type=float, metavar="V", help="the fill value, if the files do not declare it")
    add("--skip-range-check", action="store_true", help="accept values unlike the training data's")
    add("--window", type=positive_integer, metavar="PIXELS", help="default: the model's")


def integers(text: str) -> list[int]:
    return [int(number) for number in text.split(",")]


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def positive_integer(text: str) -> int:
    if int(text) <= 0:
        raise ValueError(text)
    return int(text)


def whole_number(text: str) -> int:
    if int(text) < 0:
        raise ValueError(text)
    return int(text)


def positive_number(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def non_negative_number(text: str) -> float:
    return positive_number(text) if float(text) else 0.0


class ConfigOptions(argparse.Action):
    """mmengine's `DictAction`, imported only when used, because mmengine imports torch."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        from mmengine.config import DictAction

        if unpaired := [value for value in values if "=" not in value]:
            parser.error(f"{option_string} takes KEY=VALUE pairs, not '{unpaired[0]}'")
        DictAction(self.option_strings, self.dest)(parser, namespace, values)
