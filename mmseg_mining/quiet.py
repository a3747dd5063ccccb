"""Keeping out of sight what OpenMMLab's packages say to their own developers."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib import import_module
from types import ModuleType

# How to configure a loss or a head, what is deprecated, and which compiled operators are absent.
ADVISERS = r"mm(cv|seg|engine|pretrain)\."


@contextmanager
def without_advice() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=ADVISERS)
        yield


def import_quietly(module: str) -> ModuleType:
    """The default stack's datasets print a line for each optional package that they lack."""
    with redirect_stdout(io.StringIO()), without_advice():
        return import_module(module)
