"""Polygons as a map: a result's own, an analyst's corrections, or anyone's outlines."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import geopandas as gpd
import numpy as np
import shapely
from affine import Affine
from rasterio.crs import CRS
from rasterio.windows import Window

from mmseg_mining.classes import IGNORE, MapClass, default_palette, find_class
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.geo.grid import Grid
from mmseg_mining.geo.plane import Plane, merge_grids
from mmseg_mining.geo.projection import LON_LAT, metres_per_unit, reproject
from mmseg_mining.geo.shapes import burn, small_pieces
from mmseg_mining.io.class_raster import ClassMap
from mmseg_mining.io.vectors import LAYER_SEPARATOR, Layer, file_of, layers_in

BACKGROUND = MapClass(0, "background", [0, 0, 0])


@dataclass(frozen=True)
class PolygonMap:
    """Polygons in classes.

    Attributes:
        ids: Each polygon's class.
        observed: The ground that was seen, if the file says, as a result's does.
        extent: Likewise, the ground that the map set out to cover.
    """

    layer: Layer
    ids: np.ndarray
    classes: list[MapClass]
    observed: Layer | None = None
    extent: Layer | None = None

    @classmethod
    def read(
        cls,
        source: PathLike,
        field: str | None = None,
        known: Sequence[MapClass] = (BACKGROUND,),
        allow_new: bool = False,
    ) -> "PolygonMap":
        """Read `FILE` or `FILE::LAYER`.

        Args:
            source: The layer.
            field: The field of each polygon's class. By default `class`, if there is one.
            known: The classes of the result that the file is part of.
            allow_new: Whether classes may be added to those.
        """
        layer, path = Layer.read(source, preferred="polygons").check_polygons(), file_of(source)
        if field:
            layer.field(field, "--class-field")
        field = field or ("class" if "class" in layer.features else None)
        spellings = (
            {x.casefold(): x for x in sorted(layer.texts(field), reverse=True)} if field else {}
        )
        new = sorted(x for x in spellings.values() if x and find_class(known, x) is None)
        first = max(entry.id for entry in known) + 1
        if first + len(new) > IGNORE or (new and len(known) > 1 and not allow_new):
            raise InputError(
                source,
                f"has {len(new)} value(s) in '{field}' that are new, such as '{new[0]}'.",
                f"Use {', '.join(entry.name for entry in known)}; or give 'measure' the right "
                "--class-field, and name the classes that count with --disturbed.",
            )
        names = new or ([] if len(known) > 1 else ["mining"])
        colours = default_palette(len(known) + len(names))[len(known) :]
        added = map(MapClass, range(first, IGNORE), names, colours)
        classes, present = [*known, *added], layers_in(source)
        observed, extent = (
            Layer.read(f"{path}{LAYER_SEPARATOR}{name}") if name in present else None
            for name in ("observed", "map_extent")
        )
        return cls(layer, class_ids(layer, field, classes), classes, observed, extent)

    def plane(self, otherwise: Layer | None = None) -> Plane:
        """One around the map or, if that is empty, around the other layer."""
        layers = (self.extent, self.observed, self.layer, otherwise)
        placed = next((x.features for x in layers if x and len(x.features)), None)
        if placed is None:
            raise InputError(self.layer.source, "holds no polygons.", "Check the layer in a GIS.")
        points = shapely.point_on_surface(placed.geometry.to_numpy())
        return Plane.around(
            shapely.get_coordinates(reproject(points, placed.crs, LON_LAT)).tolist()
        )

    def extent_on(self, plane: Plane) -> shapely.Geometry:
        """As stored or, failing that, each stretch of observed ground with its gaps closed."""
        if self.extent:
            return plane.cover_of(self.extent.features)
        if self.observed is None:
            return plane.cover_of(self.layer.features).convex_hull
        parts = shapely.get_parts(plane.cover_of(self.observed.features))
        return shapely.union_all(shapely.convex_hull(parts))

    def grids(self, pixel_size: float) -> list[Grid]:
        """Grids over the observed ground, for a map that does not record its own."""
        if self.observed is None or self.observed.features.empty:
            raise InputError(
                self.layer.source,
                "shows no observed ground, which must be told from the ground that was not seen.",
                "Run 'measure' on the polygons with --aoi, and give its result folder.",
            )
        features = self.observed.features
        side, (left, *_, top) = pixel_size / metres_per_unit(features.crs), features.total_bounds
        corner = Grid(1, 1, Affine(side, 0, left, 0, -side, top), CRS.from_user_input(features.crs))
        return merge_grids([corner.around(np.array([x]), None) for x in features.geometry])


class BurntMap(ClassMap):
    """Polygon maps read as a raster. Where several observed the ground, the first decides.

    Args:
        path: What messages call it.
        parts: The maps, all of one set of classes.
        within: The map whose extent bounds them all.
        grids: As for `ClassMap`, as are `disturbed` and `dates`.
    """

    def __init__(
        self,
        path: Path,
        parts: Sequence[PolygonMap],
        within: PolygonMap,
        grids: list[Grid],
        disturbed: list[int],
        dates: list[str],
    ) -> None:
        self.path, self.classes, self.grids = path, within.classes, grids
        self.disturbed, self.dates = disturbed, dates
        self._parts, self._within = parts, within
        self._placed: dict[Grid, tuple[gpd.GeoSeries, np.ndarray]] = {}
        if parts[0] is not within:
            self.clip(within.extent)

    def _extent(self, plane: Plane) -> shapely.Geometry:
        return self._within.extent_on(plane)

    def _read(self, window: Window, grid: Grid) -> np.ndarray:
        if grid not in self._placed:
            self._placed = {grid: self._place(grid)}
        shapes, ids = self._placed[grid]
        # One more than the ids, so that the ground under no shape wraps round to 255.
        return burn(shapes, window, ids + 1) - np.uint8(1)

    def _place(self, grid: Grid) -> tuple[gpd.GeoSeries, np.ndarray]:
        if grid.crs is None:
            raise InputError(self.path, "cannot be laid over a raster with no CRS.", "Use a mask.")
        shapes, ids = [], []
        for part in reversed(self._parts):
            seen = part.observed.on_grid(grid) if part.observed else []
            drawn = part.layer.small_on_top(part.layer.on_grid(grid))
            shapes += [*seen, *drawn]
            ids += [*[0] * len(seen), *part.ids[drawn.index]]
        pieces, origin = small_pieces(np.array(shapes, object))
        order = np.argsort(origin, kind="stable")
        return gpd.GeoSeries(pieces[order]), np.array(ids, np.uint8)[origin[order]]


def class_ids(layer: Layer, field: str | None, classes: Sequence[MapClass]) -> np.ndarray:
    """Each feature's class, by its field. Where there is one class to choose, a blank means it."""
    foreground = [entry.id for entry in classes if entry.id]
    if field is None:
        return np.full(len(layer.features), foreground[0] if foreground else 1, np.uint8)
    texts = layer.texts(field)
    ids = {text: find_class(classes, text) for text in set(texts)}
    if len(foreground) == 1:
        ids[""] = foreground[0]
    if unknown := sorted(text or "(blank)" for text, found in ids.items() if found is None):
        raise InputError(
            layer.source,
            f"has values in '{field}' that are not classes of the map: {', '.join(unknown)}.",
            f"Use these, or their numbers: {', '.join(entry.name for entry in classes)}.",
        )
    return texts.map(ids).to_numpy(np.uint8)


def polygons_digest(geopackage: Path) -> str:
    """Of the polygons and their classes. The file's own hash changes when a GIS saves a style."""
    features = gpd.read_file(geopackage, layer="polygons", columns=["class"])
    names = features.get("class", [None] * len(features))
    weights = np.array([zlib.crc32(str(name).encode()) | 1 for name in names], np.uint64)
    points, owner = shapely.get_coordinates(features.geometry.to_numpy(), return_index=True)
    # The sums wrap round, and do not depend on the order of the rows.
    return (points.view(np.uint64) * weights[owner, None]).sum(0).tobytes().hex()
