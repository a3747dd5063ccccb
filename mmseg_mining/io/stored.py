"""What the stored formats share: their version check, and the description of imagery."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
from numpy.typing import ArrayLike
from pydantic import TypeAdapter, ValidationError

from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.geo.grid import PIXEL_SIZE_TOLERANCE
from mmseg_mining.io.bands import match_bands

# Bright ground this many times brighter or darker is in other units. Cloud over forest is not.
UNITS_APART = 6
Stored = TypeVar("Stored")


def check_version(path: Path, found: object, newest: int, kind: str) -> None:
    if not isinstance(found, int):
        raise InputError(
            path, f"is not {kind} of mmseg_mining: it has no format_version.", "Check the path."
        )
    if found > newest:
        raise InputError(
            path,
            f"is {kind} of format version {found}; this release reads up to version {newest}.",
            "Upgrade mmseg_mining.",
        )


@dataclass(frozen=True)
class Imagery:
    """What a model's input looks like. Statistics are of the training split alone.

    Attributes:
        bands: Numbers, from 1, of the bands that were taken from the source scenes, in order.
        band_names: Their descriptions, where they had any.
        source_band_count: How many bands the source scenes had, alpha aside.
        dtype: The type that the values were stored in.
        value_range: Each band's 1st and 99th percentile.
        mean: Each band's mean.
        std: Each band's standard deviation.
        pixel_size: In ground metres, if known.
        as_stored: Whether the scenes were read as format version 1 read them: without their
            declared scales, offsets and colours, and with pixels that kept their shape.
    """

    bands: list[int]
    band_names: list[str | None]
    source_band_count: int
    dtype: str
    value_range: list[list[float]]
    mean: list[float]
    std: list[float]
    pixel_size: float | None
    as_stored: bool = False

    @property
    def deviation(self) -> float:
        """One standard deviation for all bands: the unit in which offsets are stated."""
        return float(np.mean(self.std))

    def of_bands(self, indices: list[int]) -> "Imagery":
        """The description of some of its bands, counted from 0."""
        lists = ("bands", "band_names", "value_range", "mean", "std")
        return replace(self, **{key: [getattr(self, key)[i] for i in indices] for key in lists})  # type: ignore[arg-type]

    def difference_from(self, other: "Imagery") -> str | None:
        """Why a model of this imagery cannot read the other, if it cannot."""
        if len(self.bands) != len(other.bands):
            return f"{len(self.bands)} band(s) against {len(other.bands)}"
        order = match_bands(self.band_names, other.band_names)
        if order and order != sorted(order):
            return f"bands {self.band_names} against {other.band_names}"
        sizes = sorted(size for size in (self.pixel_size, other.pixel_size) if size)
        if len(sizes) == 2 and sizes[1] > PIXEL_SIZE_TOLERANCE * sizes[0]:
            return f"pixels of {self.pixel_size:.3g} m against {other.pixel_size:.3g} m"
        ours, theirs = (np.abs(x.value_range).max(1).mean() for x in (self, other))
        # An 8-bit picture is stretched, and so has no units in common with anything else.
        tolerance = 2 if (self.dtype == "uint8") != (other.dtype == "uint8") else UNITS_APART
        if ours and not 1 / tolerance < theirs / ours < tolerance:
            ranges = (describe_range(imagery.value_range) for imagery in (self, other))
            return "values {} against {}".format(*ranges)
        return None


@dataclass(frozen=True)
class SecondModality:
    """What a teacher sees beside the image.

    Attributes:
        in_image: Whether its bands are further bands of the scene, and not another raster's.
        as_relief: Whether it is a height, from which the local mean was taken.
    """

    imagery: Imagery
    in_image: bool
    as_relief: bool


def parse_stored(path: Path, content: dict[str, Any], kind: type[Stored], remedy: str) -> Stored:
    """A dataset's or a model's description, of any version, with the imagery's keys at the top."""
    if content["format_version"] == 1:
        for imagery in (content, (content.get("aux") or {}).get("imagery", {})):
            imagery["as_stored"] = True
    try:
        return TypeAdapter(kind).validate_python({**content, "imagery": content})
    except ValidationError as error:
        problems = [f"{'.'.join(map(str, x['loc']))}: {x['msg']}" for x in error.errors()]
        cause = f"has missing or invalid entries:{bullet_list(problems, 5)}"
        raise InputError(path, cause, remedy) from error


def describe_range(value_range: ArrayLike) -> str:
    return f"from {np.min(value_range):.4g} to {np.max(value_range):.4g}"
