"""From a function's arguments to the option objects that the work takes."""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any, TypeVar

import geopandas as gpd

from mmseg_mining.io.vectors import InMemoryLayer

Options = TypeVar("Options")


def as_source(argument: Any) -> Any:
    """A GeoDataFrame as something that reads like a file. Anything else stays as it is."""
    is_frame = isinstance(argument, gpd.GeoDataFrame | gpd.GeoSeries)
    return InMemoryLayer(argument) if is_frame else argument


def pick(kind: type[Options], arguments: Mapping[str, Any]) -> Options:
    """The dataclass `kind`, from the arguments that have the names of its fields."""
    names = [field.name for field in fields(kind)]  # type: ignore[arg-type]
    return kind(**{name: as_source(arguments[name]) for name in names})
