"""The description of imagery that a dataset folder hands on to its model files."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from mmseg_mining.geo.grid import PIXEL_SIZE_TOLERANCE
from mmseg_mining.io.scene import plain_band_name

# Bright pixels this many times brighter or darker than in training are in other units. Cloud
# over forest stays within it. Between 8-bit and anything else, the benefit of the doubt is less.
RANGE_TOLERANCE = 6
DEPTH_CHANGE_TOLERANCE = 2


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
    """

    bands: list[int]
    band_names: list[str | None]
    source_band_count: int
    dtype: str
    value_range: list[list[float]]
    mean: list[float]
    std: list[float]
    pixel_size: float | None

    @classmethod
    def from_dict(cls, content: Mapping[str, Any]) -> "Imagery":
        return cls(**{field.name: content[field.name] for field in fields(cls)})

    @property
    def deviation(self) -> float:
        """One standard deviation for all bands: the unit in which offsets are stated."""
        return float(np.mean(self.std))

    def scale_of(self, value_range: ArrayLike) -> float:
        """How many times larger than in training the values in some (bands, 2) range are."""
        theirs, ours = (np.abs(ends).max(1).mean() for ends in (value_range, self.value_range))
        return float(theirs / ours) if ours else 1.0

    def fits_range(self, value_range: ArrayLike, dtype: str | None) -> bool:
        """Whether values could be in this imagery's units. Rescaled ones have no `dtype`."""
        changes_depth = dtype is not None and (dtype == "uint8") != (self.dtype == "uint8")
        tolerance = DEPTH_CHANGE_TOLERANCE if changes_depth else RANGE_TOLERANCE
        return 1 / tolerance < self.scale_of(value_range) < tolerance

    def difference_from(self, other: "Imagery") -> str | None:
        """Why a model of this imagery cannot read the other, if it cannot."""
        if len(self.bands) != len(other.bands):
            return f"{len(self.bands)} band(s) against {len(other.bands)}"
        ours, theirs = ([plain_band_name(n or "") for n in x.band_names] for x in (self, other))
        if ours != theirs and sorted(ours) == sorted(theirs):
            return f"bands {self.band_names} against {other.band_names}"
        sizes = sorted(size for size in (self.pixel_size, other.pixel_size) if size)
        if len(sizes) == 2 and sizes[1] > PIXEL_SIZE_TOLERANCE * sizes[0]:
            return f"pixels of {self.pixel_size:.3g} m against {other.pixel_size:.3g} m"
        if not self.fits_range(other.value_range, other.dtype):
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

    @classmethod
    def from_dict(cls, content: Mapping[str, Any] | None) -> "SecondModality | None":
        if content is None:
            return None
        return cls(Imagery.from_dict(content["imagery"]), content["in_image"], content["as_relief"])


def describe_range(value_range: ArrayLike) -> str:
    return f"from {np.min(value_range):.4g} to {np.max(value_range):.4g}"
