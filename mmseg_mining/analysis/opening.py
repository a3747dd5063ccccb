"""Opening a class raster or a layer of polygons as a map."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import shapely
from rasterio.windows import Window

from mmseg_mining.analysis.maps import Map, ReadConfidence, raster_map
from mmseg_mining.analysis.options import MeasureOptions
from mmseg_mining.analysis.vector_map import class_ids, vector_map
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.geo.classes import IGNORE, MapClass, numbered_classes
from mmseg_mining.geo.plane import Plane
from mmseg_mining.geo.projection import LON_LAT, reproject
from mmseg_mining.io.class_raster import ClassRaster
from mmseg_mining.io.rasters import grid_of, open_raster, reading
from mmseg_mining.io.result_folder import (
    CLASSES,
    POLYGONS,
    PROBABILITY,
    read_summary,
    summary_beside,
)
from mmseg_mining.io.vectors import LAYER_SEPARATOR, Layer, file_of, layers_in


def class_raster_in(source: PathLike) -> Path:
    """A result folder stands for its class raster."""
    path = Path(source)
    if path.is_dir() and not (path / CLASSES).is_file() and read_summary(path):
        raise InputError(
            path,
            f"is a result with no {CLASSES} of its own.",
            f"Give one scene's folder, or a VRT mosaic of the scenes' {CLASSES} files. "
            f"'measure' also takes its {POLYGONS}.",
        )
    return path / CLASSES if (path / CLASSES).is_file() else path


@contextmanager
def open_raster_map(
    path: Path, options: MeasureOptions, plane: Plane | None = None, value_map: str | None = None
) -> Iterator[Map]:
    with ExitStack() as stack:
        raster = stack.enter_context(ClassRaster(path, value_map))
        options.require_applicable(path, raster.grid)
        yield raster_map(
            raster.read,
            raster.grid,
            raster.classes,
            plane or Plane.of_grids([raster.grid]),
            options.aoi_layer,
            _confidence_beside(raster, stack),
            trace_background=0 in options.counted(raster.classes),
        )


def open_vector_map(source: PathLike, options: MeasureOptions, class_field: str | None) -> Map:
    """Any polygons. A result's own `polygons.gpkg` also says what was observed."""
    path = file_of(source)
    layer = Layer.read(source, preferred="polygons").require_polygons()
    has_observed = "observed" in layers_in(path)
    observed = Layer.read(f"{path}{LAYER_SEPARATOR}observed") if has_observed else None
    placed = next((x for x in (observed, layer, options.aoi_layer) if x and len(x.features)), None)
    if placed is None:
        raise InputError(source, "holds no polygons.", "Check the layer in a GIS.")
    points = shapely.point_on_surface(placed.features.geometry.to_numpy())
    centres = shapely.get_coordinates(reproject(points, placed.features.crs, LON_LAT))

    if class_field:
        layer.field(class_field, "--class-field")
    elif "class" in layer.features:
        class_field = "class"
    known = summary_beside(path).get("classes", [{"name": "background"}])
    names = [entry["name"] for entry in known]
    if class_field:
        spelt = {name.casefold() for name in names} | {str(n) for n in range(len(names))} | {""}
        added = {text.casefold(): text for text in sorted(layer.texts(class_field), reverse=True)}
        new = sorted(text for key, text in added.items() if key not in spelt)
        if len(names) + len(new) > IGNORE or (new and len(names) > 1 and not options.disturbed):
            raise InputError(
                source,
                f"has {len(new)} value(s) in '{class_field}' that are new, such as '{new[0]}'.",
                f"Use {', '.join(names)}; or check --class-field, and name the classes "
                "that count with --disturbed.",
            )
        names += new
    classes = numbered_classes(names if len(names) > 1 else [*names, "mining"])
    for index, entry in enumerate(known):
        classes[index] = MapClass(index, entry["name"], entry.get("colour", classes[index].colour))
    ids = class_ids(layer, class_field, classes)
    return vector_map(
        layer, ids, classes, Plane.around(centres.tolist()), options.aoi_layer, observed
    )


def _confidence_beside(classes: ClassRaster, stack: ExitStack) -> ReadConfidence | None:
    path = classes.path.with_name(PROBABILITY)
    if classes.path.name != CLASSES or not path.is_file():
        return None
    raster = stack.enter_context(open_raster(path))
    if grid_of(raster) != classes.grid or raster.count != len(classes.classes):
        return None

    def read(window: Window, ids: np.ndarray) -> np.ndarray:
        with reading(path):
            percent = raster.read(window=window)
        return np.take_along_axis(percent, np.minimum(ids, raster.count - 1)[None], 0)[0] / 100

    return read
