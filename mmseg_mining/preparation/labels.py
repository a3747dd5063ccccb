"""Labels, from a vector layer or from masks, as class indices on a scene's grid."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Protocol

import geopandas as gpd
import numpy as np
import shapely
from affine import Affine
from rasterio.features import shapes
from rasterio.windows import Window
from scipy.cluster.hierarchy import DisjointSet

from mmseg_mining.classes import IGNORE, default_class_names
from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.geo.grid import Grid, blocks
from mmseg_mining.geo.projection import metres_per_unit
from mmseg_mining.geo.shapes import burn, touching_groups
from mmseg_mining.io.class_raster import ClassMap
from mmseg_mining.io.legend import ValueMap, decide_legends
from mmseg_mining.io.masks import Mask
from mmseg_mining.io.scene import Scene
from mmseg_mining.io.vectors import Layer
from mmseg_mining.limits import check_class_count

ReadLabels = Callable[[Window], np.ndarray]
# Objects in masks are traced on cells of this many pixels a side, which keeps them small.
TRACE_CELL = 4
PLACED_SCENES = 32
PITS_APART = 2000  # metres


class LabelReader(Protocol):
    def open(self, source: Scene) -> AbstractContextManager[ReadLabels]:
        """A function from a window of the source's grid to class indices, with 255 ignored."""


class Labels(LabelReader, Protocol):
    classes: list[str]

    def objects(self, source: Scene) -> gpd.GeoSeries:
        """The foreground on a source, as polygons in its pixel coordinates.

        The index numbers the mines, alike on every source, or is -1 where that is unknown.
        """


class VectorLabels:
    """Polygons, and lines of a given ground width. Everything else is background.

    Args:
        layer: The features.
        class_field: The field that names each feature's class. Without it there is one class.
        line_width: In metres.
    """

    def __init__(self, layer: Layer, class_field: str | None, line_width: float | None) -> None:
        if class_field:
            layer.field(class_field, "--class-field")
        parts = layer.features.explode().explode()
        rows, parts = parts.index.to_numpy(), parts.reset_index(drop=True)
        layer = Layer(layer.source, parts)
        dimensions = shapely.get_dimensions(parts.geometry.to_numpy())
        if parts.empty or (dimensions == 0).any():
            raise InputError(
                layer.source,
                "holds no features." if parts.empty else "holds points, which cover no ground.",
                "Give a layer of polygons or lines.",
            )
        is_line = dimensions == 1
        if is_line.any():
            layer = layer.buffered(is_line * self._line_width(layer, line_width) / 2)
        self.layer = layer
        self.classes = ["background", "road" if is_line.all() else "mining"]
        self._indices = np.ones(len(parts), np.uint8)
        if class_field:
            self.classes, self._indices = _classes_in_field(layer, class_field)
        self._mines = _number_mines(layer.features.geometry.where(self._indices > 0), rows)
        # A scene that is split by blocks is opened again for each of them.
        self._placed = lru_cache(PLACED_SCENES)(lambda x: layer.small_on_top(place(layer, x)))

    @contextmanager
    def open(self, source: Scene) -> Iterator[ReadLabels]:
        placed = self._placed(source)
        values = self._indices[placed.index]
        yield lambda window: burn(placed, window, values)

    def objects(self, source: Scene) -> gpd.GeoSeries:
        placed = self._placed(source).sort_index()
        placed = placed[self._indices[placed.index] > 0]
        return placed.set_axis(self._mines[placed.index])

    def lies_on(self, source: Scene) -> bool:
        return not self._placed(source).empty

    def surrounds(self, source: Scene) -> bool:
        """Ground between the labelled mines is labelled too, as having none."""
        features = self.layer.features
        hull = gpd.GeoDataFrame(
            geometry=[shapely.GeometryCollection(list(features.geometry)).convex_hull],
            crs=features.crs,
        )
        return not place(Layer(self.layer.source, hull), source).empty

    @staticmethod
    def _line_width(layer: Layer, line_width: float | None) -> float:
        if line_width is None:
            raise InputError(
                layer.source,
                "holds lines, which have no width of their own.",
                "Give their ground width with --line-width METRES. "
                "If they outline mines, convert them to polygons in a GIS.",
            )
        return line_width


class MaskLabels:
    """A mask for each scene.

    Args:
        sources: The scenes.
        masks: The mask file of each scene's file.
        value_map: The class of each mask value, where it cannot be told from the masks.
    """

    def __init__(
        self, sources: Sequence[Scene], masks: Mapping[Path, Path], value_map: ValueMap | None
    ) -> None:
        self._masks = masks
        all_contents, grids, problems = [], {}, []
        for path in dict.fromkeys(masks.values()):
            try:
                with Mask(path) as mask:
                    all_contents.append(mask.contents())
                    grids[path] = mask.grid
            except InputError as error:
                problems.append(f"{error.file}: {error.cause} {error.remedy}")
        for source in sources:
            path = masks[source.path]
            if path in grids and not _can_align(grids[path], source.native_grid):
                sizes = (f"{g.width} x {g.height}" for g in (grids[path], source.native_grid))
                problems.append("{}: is {} pixels, but its image is {}".format(path, *sizes))
        if problems:
            raise InputError(
                f"{len(problems)} mask(s)",
                f"cannot be used:{bullet_list(problems)}",
                "Export each mask again, at its image's size or with a CRS.",
            )
        legends = decide_legends(all_contents, value_map)
        self._legends = {s.path: legend for s, legend in zip(all_contents, legends, strict=True)}
        used = {index for legend in legends for index in legend.classes.values()}
        if not value_map and 0 not in used and len(used - {IGNORE}) > 1:
            raise InputError(
                all_contents[0].path.parent,
                f"the masks hold {sorted(used - {IGNORE})}, and no 0 to be the undisturbed ground.",
                "Say what each value means with --value-map, such as 1=0,2=1 or '60=1,*=0'.",
            )
        count = max({1, *used, *(value_map or {}).values()} - {IGNORE}) + 1
        self.classes = default_class_names(count)

    @contextmanager
    def open(self, source: Scene) -> Iterator[ReadLabels]:
        with Mask(self._masks[source.path]) as mask:
            yield lambda window: self._legends[mask.path].apply(mask.read(source.grid, window))

    def objects(self, source: Scene) -> gpd.GeoSeries:
        return _traced_objects(self, source)


class MapLabels:
    """A result's map, corrections and all. The ground that it did not observe is ignored."""

    def __init__(self, the_map: ClassMap) -> None:
        # A model counts all but its first class as disturbed, so the map's others join that.
        kept = [x for x in the_map.classes if x.id and x.id in (the_map.disturbed or ())]
        self._map, self.classes = the_map, [x.name for x in (the_map.classes[0], *kept)]
        self._indices = np.zeros(IGNORE + 1, np.uint8)
        self._indices[[IGNORE, *(x.id for x in kept)]] = IGNORE, *range(1, len(self.classes))

    @contextmanager
    def open(self, source: Scene) -> Iterator[ReadLabels]:
        if not _can_align(self._map.grids[0], source.native_grid):
            raise InputError(
                source,
                f"cannot be aligned with {self._map.path}.",
                "Give the scene that was mapped.",
            )
        yield lambda window: self._indices[self._map.read(window, source.grid)]

    def objects(self, source: Scene) -> gpd.GeoSeries:
        return _traced_objects(self, source)


class RegionLabels:
    """Each scene's own labels. Classes of the same name are one class."""

    def __init__(self, labels: Mapping[Scene, Labels]) -> None:
        self._labels, self._regions = labels, list(dict.fromkeys(labels.values()))
        self.classes = list(dict.fromkeys(name for own in self._regions for name in own.classes))
        if any("class_0" in own.classes and own.classes != self.classes for own in self._regions):
            raise InputError(
                "--labels",
                "has masks of several classes, which name none, beside a layer that names its own.",
                "Bring the masks to two classes with --value-map, or rasterise the layer.",
            )

    @contextmanager
    def open(self, source: Scene) -> Iterator[ReadLabels]:
        own, indices = self._labels[source], np.full(IGNORE + 1, IGNORE, np.uint8)
        indices[: len(own.classes)] = [self.classes.index(name) for name in own.classes]
        with own.open(source) as read:
            yield lambda window: indices[read(window)]

    def objects(self, source: Scene) -> gpd.GeoSeries:
        own = self._labels[source]
        found = own.objects(source)
        numbers = found.index.to_numpy(int)
        apart = numbers * len(self._regions) + self._regions.index(own)
        return found.set_axis(np.where(numbers < 0, -1, apart))


class NoLabels:
    """For a dataset with no classes, whose masks are never written."""

    def __init__(self) -> None:
        self.classes: list[str] = []

    @contextmanager
    def open(self, source: Scene) -> Iterator[ReadLabels]:
        yield lambda window: np.zeros((window.height, window.width), np.uint8)

    def objects(self, source: Scene) -> gpd.GeoSeries:
        return gpd.GeoSeries([])


def place(layer: Layer, source: Scene) -> gpd.GeoSeries:
    """A layer's features in the pixel coordinates of a source."""
    if source.grid.crs is None:
        raise InputError(
            source,
            f"has no coordinate system, so {layer.source} cannot be placed on it.",
            "Georeference the image (warp it, if it has only control points), or use masks.",
        )
    return layer.on_grid(source.grid)


def _traced_objects(reader: LabelReader, source: Scene) -> gpd.GeoSeries:
    polygons = []
    with reader.open(source) as read:
        for block in blocks(source.grid.whole, 512 * TRACE_CELL):
            labels = read(block)
            cells = (labels != 0) & (labels != IGNORE)
            for axis in (0, 1):
                starts = np.arange(0, cells.shape[axis], TRACE_CELL)
                cells = np.logical_or.reduceat(cells, starts, axis)
            to_pixels = Affine(TRACE_CELL, 0, block.col_off, 0, TRACE_CELL, block.row_off)
            traced = shapes(cells.view(np.uint8), mask=cells, transform=to_pixels)
            polygons += [shapely.geometry.shape(outline) for outline, _ in traced]
    return gpd.GeoSeries(polygons, index=[-1] * len(polygons))


def _number_mines(parts: gpd.GeoSeries, rows: np.ndarray) -> np.ndarray:
    """Parts that touch are one mine, and so are one feature's parts that lie close together.

    Only those, because a dissolved layer has all its mines in one feature.
    """
    shapes, mines = parts.to_numpy(), DisjointSet(range(len(parts)))
    for index, group in enumerate(touching_groups(shapes)):
        mines.merge(index, group)
    reach = PITS_APART / metres_per_unit(parts.crs)
    for members in parts.groupby(rows).indices.values():
        for member, group in zip(members, touching_groups(shapes[members], reach), strict=True):
            mines.merge(member, members[group])
    return np.array([mines[index] for index in range(len(parts))])


def _can_align(mask: Grid, image: Grid) -> bool:
    return mask.shape == image.shape or bool(mask.crs and image.crs)


def _classes_in_field(layer: Layer, field: str) -> tuple[list[str], np.ndarray]:
    """Background, then the field's values in order. 0 and 'background' are the background."""
    names = layer.texts(field)
    if (names == "").any():
        raise InputError(
            layer.source,
            f"{(names == '').sum()} feature(s) have no value in '{field}'.",
            "Give each a class in a GIS, or delete them.",
        )
    names[names.str.casefold().isin(["0", "background"])] = "background"
    # Numbers sort as numbers, whether the field holds them as text or not.
    ordered = sorted(set(names), key=lambda name: name.zfill(20) if name.isdigit() else name)
    classes = list(dict.fromkeys(["background", *ordered]))
    check_class_count(f"{layer.source}, field '{field}'", len(classes))
    return classes, np.array([classes.index(name) for name in names], np.uint8)
