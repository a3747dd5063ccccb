"""Cloud and shadow masks, and any other ground that the user outlines as hidden."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

import numpy as np
import shapely
from rasterio.windows import Window

from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.files import PathLike
from mmseg_mining.geo.grid import Grid
from mmseg_mining.geo.plane import Plane
from mmseg_mining.geo.shapes import burn, repaired
from mmseg_mining.io.dates import date_in
from mmseg_mining.io.masks import NOT_A_NUMBER, Mask, code_name
from mmseg_mining.io.products.contents import BandFile, CloudFile, stack_as_vrt
from mmseg_mining.io.products.listing import Listing
from mmseg_mining.io.products.sentinel2 import cloud_outlines
from mmseg_mining.io.rasters import is_raster, open_raster, read_grid
from mmseg_mining.io.vectors import Layer

HiddenPixels = Callable[[Window], np.ndarray]
Hides = Callable[[np.ndarray], np.ndarray]

# Sentinel-2's scene classes: dark ground, vegetation, bare ground, water and unclassified. The
# others are no data, defective, cloud shadow, two of cloud, cirrus and snow.
SCL_CLEAR = (2, 4, 5, 6, 7)
SCL_CLASSES = range(12)
# The bits of Landsat's QA_PIXEL: fill, dilated cloud, cirrus, cloud, shadow, snow.
QA_PIXEL_HIDDEN = 0b111111
MASK_WORDS = re.compile(r"(cloud|mask|cloudmask|fmask|udm2|scl|qa|pixel|clip|\d+m)s?")
VECTOR_SUFFIXES = (".gpkg", ".geojson", ".kml")


def scl_hides(values: np.ndarray) -> np.ndarray:
    return np.isin(values, SCL_CLEAR, invert=True, kind="sort")  # for so few, quicker than a table


def any_bit(values: np.ndarray, bits: int) -> np.ndarray:
    return values & bits != 0


# For each kind of mask, its bands and what hides the ground in any of them.
KINDS: dict[str, tuple[Sequence[int], Hides]] = {
    "scl": ([1], scl_hides),
    "qa_pixel": ([1], partial(any_bit, bits=QA_PIXEL_HIDDEN)),
    "classi": ([1, 2, 3], partial(np.equal, 1)),  # level 1C's opaque cloud, cirrus and snow
    "udm2": ([1], partial(np.equal, 0)),  # Planet's first band is 1 where it is clear
}


@dataclass(frozen=True)
class CloudMask:
    """Polygons, or some bands of a raster on any grid. Ground beyond its edge is not hidden."""

    label: str
    layer: Layer | None = None
    addresses: Sequence[str] = ()
    hides: Hides = scl_hides

    @classmethod
    def of_product(cls, file: CloudFile, label: str) -> "CloudMask":
        if file.kind == "gml":
            outlines = cloud_outlines(file.address)
            outlines.geometry = repaired(outlines.geometry.to_numpy())
            return cls(label, Layer(label, outlines))
        bands, hides = KINDS[file.kind]
        return cls(label, None, [_band_of(label, file.address, band) for band in bands], hides)

    def check_overlap(self, ground: shapely.Geometry, plane: Plane) -> None:
        if self.layer:
            cover = plane.cover_of(self.layer.features).convex_hull
        else:
            cover = plane.outline(self._grid) if self._grid.crs else ground
        if not (cover.is_empty or cover.intersects(ground)):
            raise InputError(
                self.label,
                "does not overlap the imagery.",
                "Open both in a GIS, and check that it is the right mask and has the right CRS.",
            )

    def check_fits(self, scene: object, grid: Grid) -> None:
        is_placed = grid.crs and (self.layer or self._grid.crs)
        if not is_placed and (self.layer or self._grid.shape != grid.shape):
            raise InputError(
                scene,
                f"cannot be laid over {self.label}: one of them has no coordinate system.",
                "Georeference both, or give a mask raster of the scene's size.",
            )

    def on_grid(self, grid: Grid) -> HiddenPixels:
        """A function that says which pixels of a window of `grid` are hidden."""
        if self.layer:
            shapes = self.layer.on_grid(grid)
            return lambda window: burn(shapes, window) > 0
        masks = [Mask(Path(self.label), x) for x in self.addresses]  # they close with the function

        def hidden(window: Window) -> np.ndarray:
            codes = np.array([mask.read(grid, window) for mask in masks])
            return np.logical_or.reduce(self.hides(codes) & (codes > NOT_A_NUMBER))

        return hidden

    @cached_property
    def _grid(self) -> Grid:
        return read_grid(self.addresses[0])


@dataclass(frozen=True)
class MaskOptions:
    """The options of `apis.predict` that hide ground."""

    mask: PathLike | None = None
    mask_values: Sequence[int] | None = None
    mask_band: int | None = None
    mask_bits: Sequence[int] | None = None

    @cached_property
    def members(self) -> list[Path]:
        """The masks in a folder that has one for each scene. A Shapefile's is a single layer."""
        if not (self.mask and Path(self.mask).is_dir()):
            return []
        paths = Listing(Path(self.mask)).paths
        shapefiles = [x for x in paths if x.suffix.lower() == ".shp"]
        others = [x for x in paths if is_raster(x) or x.suffix.lower() in VECTOR_SUFFIXES]
        return others + shapefiles if others or len(shapefiles) > 1 else []

    @cached_property
    def for_all(self) -> CloudMask | None:
        return self._open(self.mask) if self.mask and not self.members else None

    def of_scene(self, path: Path, date: str | None) -> list[CloudMask]:
        """In a folder, the mask with most of the scene's name, or else all those of its date."""
        if not self.members:
            return [self.for_all] if self.for_all else []
        words = _words(path.stem) | _words(path.absolute().parent.name)
        fitting = {x: own for x in self.members if (own := _words(x.stem)) and own <= words}
        most = max(map(len, fitting.values()), default=0)
        chosen = [x for x, own in fitting.items() if len(own) == most]
        if len(chosen) > 1:  # such as SCL.tif in a folder for each date
            chosen = [x for x in chosen if _words(x.parent.name) <= words] or chosen
        chosen = chosen or [x for x in self.members if date and _date_of(x) == date]
        if not chosen or len({_date_of(x) for x in chosen}) > 1:
            raise InputError(
                path,
                f"has no single mask of its name or date in {self.mask}.{bullet_list(chosen)}",
                "Name each mask after its scene. A clear scene needs one of zeros.",
            )
        return list(map(self._open, chosen))

    def _open(self, source: PathLike) -> CloudMask:
        path = Path(source)
        if not is_raster(path):
            return CloudMask(str(path), Layer.read(source).check_polygons())
        is_udm2 = "udm2" in path.stem.casefold()
        band = self.mask_band or (1 if is_udm2 else None)
        address = _band_of(path, str(path), band) if band else str(path)
        hides: Hides
        if self.mask_bits:
            hides = partial(any_bit, bits=sum({1 << bit for bit in self.mask_bits}))
        elif self.mask_values:
            hides = partial(np.isin, test_elements=self.mask_values)
        elif is_udm2 and band == 1:
            hides = KINDS["udm2"][1]
        else:
            hides = _by_contents(path, address)
        return CloudMask(str(path), None, [address], hides)


def _band_of(label: object, address: str, band: int) -> str:
    with open_raster(address, label) as raster:
        if band > raster.count:
            cause = f"has {raster.count} band(s), so band {band} cannot be read."
            raise InputError(label, cause, "Check --mask-band.")
        if raster.count == 1:
            return address
    return stack_as_vrt(label, [BandFile(address, "mask", index=band)])


def _by_contents(path: Path, address: str) -> Hides:
    with Mask(path, address) as mask:
        values, name = set(mask.contents().counts) - {NOT_A_NUMBER}, path.stem.casefold()
    if values <= {0, 1, 255}:
        return partial(np.isin, test_elements=(1, 255))
    if "qa_pixel" in name:
        return KINDS["qa_pixel"][1]
    # Fmask's classes end at 4, which is cloud there and vegetation here; 5 is SCL's bare soil.
    if re.search(r"(?<![a-z])scl(?![a-z])", name) or {4, 5} <= values <= set(SCL_CLASSES):
        return scl_hides
    shown = ", ".join(map(code_name, sorted(values)[:12]))
    raise InputError(
        path,
        f"is neither a mask of 0 and 1, nor SCL or QA_PIXEL by name: it holds {shown}.",
        "List the values that hide the ground with --mask-values, or its bits with --mask-bits. "
        f"For SCL the values are {','.join(str(x) for x in SCL_CLASSES if x not in SCL_CLEAR)}.",
    )


def _words(name: str) -> set[str]:
    return {x for x in re.findall(r"[^\W_]+", name.casefold()) if not MASK_WORDS.fullmatch(x)}


def _date_of(path: Path) -> str | None:
    return date_in(path.stem) or date_in(path.parent.name)
