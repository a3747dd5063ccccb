"""The one way in for vector layers, and their way onto a raster's grid."""

import io
import os
import warnings
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike, digest_of
from mmseg_mining.geo.grid import Grid
from mmseg_mining.geo.plane import local_planes
from mmseg_mining.geo.projection import reproject
from mmseg_mining.geo.shapes import repaired
from mmseg_mining.io.geopackage import has_unsaved_edits, journal_of
from mmseg_mining.limits import ArchiveBudget

LAYER_SEPARATOR = "::"
# A file, `FILE::LAYER`, or the features themselves.
Features = PathLike | gpd.GeoDataFrame | gpd.GeoSeries
HARMLESS_WARNINGS = "Measured .M. geometry|Non closed ring|.* open option|File /vsimem/.* extension"


class InMemoryLayer:
    """A GeoDataFrame that goes wherever a layer's file does. Its name tells its content apart."""

    def __init__(self, features: gpd.GeoDataFrame | gpd.GeoSeries) -> None:
        table = (
            features if isinstance(features, gpd.GeoDataFrame) else features.to_frame("geometry")
        )
        text = table.to_wkb(hex=True).to_csv(index=False)
        self._name = f"GeoDataFrame {digest_of([text, table.crs])[:12]}"
        # As a GeoPackage, so that filters and identifiers mean what they do in a file.
        buffer = io.BytesIO()
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "'crs' was not provided")
            pyogrio.write_dataframe(table, buffer, "features", "GPKG", FID="feature_number")
        self.content = buffer.getvalue()

    def __fspath__(self) -> str:
        return self._name

    __str__ = __fspath__


@dataclass(frozen=True)
class Layer:
    """Features with valid, flat, non-empty geometry in a known CRS."""

    source: str
    features: gpd.GeoDataFrame
    shapeless: int = 0  # how many were left out
    rows: Sequence[int] = ()  # each feature's place in the unfiltered file, from 1

    @classmethod
    def read(cls, source: PathLike, where: str | None = None, preferred: str = "") -> "Layer":
        """Read `FILE` or `FILE::LAYER`.

        Args:
            source: The file, and the layer if it has several.
            where: An SQL condition on the fields.
            preferred: The layer to take, if the file has it and none is named.
        """
        features = _read_features(source, preferred, where)
        if features.crs is None or not (features.crs.is_geographic or features.crs.is_projected):
            raise InputError(
                source,
                "has no coordinate system, so it cannot be placed on the imagery.",
                "Assign its CRS in a GIS; a Shapefile needs its .prj file beside it.",
            )
        features.geometry = repaired(shapely.force_2d(features.geometry.to_numpy()))
        # GDAL reads damaged coordinates as no shape, so these must not vanish unseen.
        is_shapeless = shapely.is_missing(features.geometry) | features.is_empty
        if shapeless := int(is_shapeless.sum()):
            warnings.warn(f"{source}: {shapeless} feature(s) have no shape.", stacklevel=2)
        features = features[~is_shapeless]
        if features.crs.is_geographic and (np.abs(features.total_bounds[1::2]) > 90).any():
            raise InputError(
                source,
                "is marked as longitude and latitude, but has latitudes beyond 90 degrees.",
                "Assign its true CRS in a GIS, or swap its axes. GeoJSON is lon/lat by default.",
            )
        return cls(str(source), features.reset_index(drop=True), shapeless, features.index.tolist())

    def field(self, name: str, option: str) -> gpd.pd.Series:
        """A column, by the name that the user gave with `option`."""
        names = [column for column in self.features if column != self.features.geometry.name]
        if name not in names:
            raise InputError(
                self.source, f"has no field '{name}'.", f"Give {option} one of: {', '.join(names)}."
            )
        return self.features[name]

    def texts(self, field: str) -> gpd.pd.Series:
        """A column as trimmed text, with blanks empty and whole numbers without '.0'."""
        return self.features[field].convert_dtypes().astype("string").str.strip().fillna("")

    def small_on_top(self, placed: gpd.GeoSeries) -> gpd.GeoSeries:
        """Order the result of `on_grid` so that a pond shows inside a pit, in any order of rows."""
        areas = shapely.area(self.features.geometry.to_numpy()[placed.index.to_numpy(int)])
        return placed.iloc[np.argsort(-areas, kind="stable")]

    def check_polygons(self) -> "Layer":
        others = self.features.geom_type[shapely.area(self.features.geometry.to_numpy()) == 0]
        if len(others):
            raise InputError(
                self.source,
                f"holds {len(others)} feature(s) with no area ({', '.join(others.unique())}).",
                "Give a layer of polygons.",
            )
        return self

    def on_grid(self, grid: Grid, margin: float = 0) -> gpd.GeoSeries:
        """What lies on a grid or within `margin` pixels of it, cut off there, in pixel coordinates.

        The index is that of `features`.
        """
        crs = self.features.crs
        reach = grid.outline.buffer(margin + 2, join_style="mitre").segmentize(max(grid.shape) / 32)
        reach = reproject(grid.to_map(np.array([reach]), None), grid.crs, crs, grid.centre()[0])[0]
        if not np.isfinite(reach.bounds).all():
            return gpd.GeoSeries([], index=np.empty(0, int))
        longest_edge = reach.length / 256
        if crs.is_geographic:
            turns = [shapely.affinity.translate(reach, 360 * turn) for turn in (-1, 0, 1)]
            reach = shapely.union_all(turns)
        # Cutting comes first: far-off vertices may have no place in the grid's projection.
        near = self.features.geometry.iloc[np.sort(self.features.sindex.query(reach, "intersects"))]
        cut = near.to_numpy().copy()
        shapely.prepare(reach)
        is_across = ~shapely.contains_properly(reach, cut)
        cut[is_across] = shapely.intersection(cut[is_across], reach)
        cut = shapely.segmentize(cut, longest_edge)
        return gpd.GeoSeries(repaired(grid.to_pixels(cut, crs)), index=near.index)

    def buffered(self, metres: np.ndarray | float) -> "Layer":
        """Grow each feature by true ground metres."""
        crs, geometry = self.features.crs, self.features.geometry.to_numpy().copy()
        metres = np.broadcast_to(metres, len(geometry))
        for near, plane in local_planes(shapely.point_on_surface(geometry), crs):
            chosen = near & (metres != 0)
            grown = shapely.buffer(plane.from_crs(geometry[chosen], crs), metres[chosen])
            geometry[chosen] = plane.to_crs(grown, crs)
        return Layer(self.source, self.features.set_geometry(repaired(geometry), crs=crs))


def file_of(source: PathLike) -> Path:
    """The file in `FILE::LAYER`."""
    return Path(os.fspath(source).partition(LAYER_SEPARATOR)[0])


def parts_of(path: Path) -> list[Path]:
    """All the files that a layer is read from."""
    if path.is_dir():
        return sorted(path.iterdir())
    # A Shapefile keeps its fields, CRS and encoding beside it, and a GeoPackage its fresh edits.
    companions = [path.with_suffix(suffix) for suffix in (".dbf", ".prj", ".cpg")]
    return [path, *companions, *([journal_of(path)] if has_unsaved_edits(path) else [])]


def layer_of(source: PathLike) -> str:
    """The layer in `FILE::LAYER`, if one is named."""
    return os.fspath(source).partition(LAYER_SEPARATOR)[2]


def layers_in(source: PathLike) -> Mapping[str, str | bytes]:
    """The name of each layer of features in a source's file, and what GDAL must open to read it."""
    if isinstance(source, InMemoryLayer):
        return {"features": source.content}
    if not (path := file_of(source)).exists():
        raise InputError(path, "does not exist.", "Check the path.")
    sources = [str(path)]
    if path.suffix.lower() == ".zip":
        # GDAL looks only at the top of an archive, and people zip whole folders.
        with zipfile.ZipFile(path) as archive:
            ArchiveBudget().spend(path, archive)
            members = [
                name for name in archive.namelist() if Path(name).match("[!.]*.[sS][hH][pP]")
            ]
        sources = [f"/vsizip/{path}/{name}" for name in members if "/" in name] or sources
    # Tables without geometry, such as the styles that QGIS saves, are no candidates.
    return {name: own for own in sources for name, kind in pyogrio.list_layers(own) if kind}


def _read_features(source: PathLike, preferred: str, where: str | None) -> gpd.GeoDataFrame:
    path, layer = file_of(source), layer_of(source)
    try:
        layers = layers_in(source)
        layer = layer or (preferred if preferred in layers else "")
        if layer not in layers and (layer or len(layers) != 1):
            raise InputError(
                path,
                f"has {len(layers)} layer(s) of features: {', '.join(layers) or 'none'}.",
                f"Name the one to use, as '{path}{LAYER_SEPARATOR}LAYER'.",
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", HARMLESS_WARNINGS)
            layer = layer or next(iter(layers))
            return _read_as_written(layers[layer], layer, where)
    except (DataSourceError, DataLayerError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(
            path,
            f"cannot be read as a vector layer ({error}).",
            "Check the filter, if any, and that the file opens in a GIS.",
        ) from error


def _read_as_written(source: str | bytes, layer: str, where: str | None) -> gpd.GeoDataFrame:
    """Indexed by row number. Names that look like dates, and long numbers, keep their text."""
    read = partial(
        pyogrio.read_dataframe,
        source,
        layer=layer,
        fid_as_index=True,
        datetime_as_string=True,
        DATE_AS_STRING="YES",
    )
    features = read(where=where, on_invalid="fix")
    for name, values in features.select_dtypes("float").items():
        # A null turns whole numbers into floats, which hold only 15 digits.
        if values.isna().any() and values.abs().max() >= 2**53:
            exact = read(columns=[name], read_geometry=False, where=f'"{name}" IS NOT NULL')
            features[name] = exact[name].convert_dtypes().reindex(features.index)
    if not where:
        return features.set_axis(range(1, len(features) + 1))
    every = read(columns=[], read_geometry=False).index
    return features.set_axis(every.get_indexer(features.index) + 1).sort_index()
