"""Land inside each permit, and outside them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from mmseg_mining.analysis.maps import HAIRLINE, Map, solid_parts
from mmseg_mining.classes import IGNORE
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.geo.plane import Plane, local_planes
from mmseg_mining.geo.projection import WGS84, reproject
from mmseg_mining.geo.shapes import polygon_parts, repaired, small_pieces
from mmseg_mining.io.vectors import Layer

NAME_FIELDS = ("permit", "permit_id", "permit_no", "licence", "license", "name", "id")
# A scene may hold no permit, but a layer this many metres away is the wrong one or has a false CRS.
FARTHEST = 100_000


@dataclass(frozen=True)
class Permits:
    """Named permits.

    Attributes:
        layer: One feature a permit, with its `name`.
        buffer: Land within this many metres of a permit counts as inside it.
    """

    layer: Layer
    buffer: float

    @classmethod
    def read(
        cls, source: PathLike, field: str | None, where: str | None, buffer: float
    ) -> "Permits":
        """Rows that share a name are one permit. A row with none goes by its place in the file."""
        layer = Layer.read(source, where).check_polygons()
        if layer.features.empty:
            raise InputError(
                source,
                f"has no permits{f' where {where}' if where else ''}.",
                "Check the layer, and --permit-where if you gave it.",
            )
        columns = {column.casefold(): column for column in layer.features}
        chosen = field or next((columns[name] for name in NAME_FIELDS if name in columns), None)
        if field:
            layer.field(field, "--permit-field")
        texts = layer.texts(chosen) if chosen else [""] * len(layer.features)
        names = [text or f"row {row}" for row, text in zip(layer.rows, texts, strict=True)]
        features = gpd.GeoDataFrame({"name": names}, geometry=layer.features.geometry)
        if features["name"].duplicated().any():
            features = features.dissolve("name", as_index=False, sort=False)
        return cls(Layer(layer.source, features, layer.shapeless), buffer)

    def roughly_on(self, plane: Plane) -> np.ndarray:
        """Vertices only, which is quick enough for a whole country's permits."""
        features = self.layer.features
        return repaired(reproject(features.geometry.to_numpy(), features.crs, plane.crs))

    def check_near(self, ground: shapely.Geometry, plane: Plane) -> None:
        distance = np.nanmin(shapely.distance(self.roughly_on(plane), ground.convex_hull))
        if distance > FARTHEST:
            raise InputError(
                self.layer.source,
                f"does not overlap the map: its nearest permit is {distance / 1000:,.0f} km away.",
                "Open both in a GIS, and check that it is the right layer, in the right CRS.",
            )


class PermitTally:
    """Adds up a map's patches by permit.

    Attributes:
        outside: The area of each class id that lies in no permit.
    """

    def __init__(self, permits: Permits, the_map: Map) -> None:
        self._map, features = the_map, permits.layer.features
        self._features = features
        self._names = features["name"].to_numpy()
        self._shapes = permits.roughly_on(the_map.plane)
        hull = the_map.extent.convex_hull
        reach = hull.buffer(the_map.plane.stretch(hull) * permits.buffer + 1000)
        near = np.flatnonzero(shapely.intersects(reach, self._shapes))
        self._shapes[near] = the_map.plane.from_crs(
            features.geometry.to_numpy()[near], features.crs
        )
        self._all = shapely.STRtree(self._shapes)

        grown = self._shapes[near]
        if permits.buffer and near.size:
            buffered = Layer(permits.layer.source, features.iloc[near]).buffered(permits.buffer)
            grown = the_map.plane.from_crs(buffered.features.geometry.to_numpy(), features.crs)
        overlap = shapely.intersection(grown, the_map.extent)
        on_map = 2 * shapely.area(overlap) > HAIRLINE * shapely.length(overlap)
        self._listed, self._grown = near[on_map], shapely.STRtree(grown[on_map])
        self._inside = np.zeros((len(self._listed), IGNORE))
        self.outside = np.zeros(IGNORE)

    @property
    def outlines(self) -> list[tuple[str, shapely.Geometry]]:
        return [(self._names[index], self._shapes[index]) for index in self._listed]

    def add(self, patches: pd.DataFrame) -> pd.DataFrame:
        """Count some patches, and return the parts of them that lie outside every permit."""
        polygons, ids = patches.polygon.to_numpy(), patches.class_id.to_numpy(int)
        patch, permit = self._grown.query(polygons, "intersects")
        covers, remains = self._grown.geometries, polygons.copy()
        for index, pairs in pd.Series(patch).groupby(patch).indices.items():
            own = permit[pairs]
            cover = shapely.union_all(covers[own])
            remains[index], inside = (
                polygons[index].difference(cover),
                polygons[index].intersection(cover),
            )
            if len(own) == 1:
                self._inside[own[0], ids[index]] += inside.area
                continue
            # What lies inside falls apart by permit, so no permit has to meet all of a large patch.
            pieces = small_pieces(polygon_parts(inside))[0]
            piece, holder = self._grown.query(pieces, "intersects")
            areas = shapely.area(shapely.intersection(pieces[piece], covers[holder]))
            np.add.at(self._inside[:, ids[index]], holder, areas)
        parts, origin = solid_parts(remains)
        np.add.at(self.outside, ids[origin], shapely.area(parts))
        return patches.iloc[origin].assign(polygon=parts)

    def nearest(self, polygons: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest permit's name, and the ground metres to its own, unbuffered, edge."""
        plane, features = self._map.plane, self._features
        names, metres = np.empty(len(polygons), object), np.empty(len(polygons))
        # Far from its centre the map's plane stretches lengths, so it only gives the candidates.
        lines = shapely.shortest_line(polygons, self._shapes[self._all.nearest(polygons)])
        for here, local in local_planes(shapely.point_on_surface(polygons), plane.crs):
            reach = plane.stretch(lines[here]) * shapely.length(lines[here]) + 100
            near = np.unique(self._all.query(polygons[here], "dwithin", reach)[1])
            permits = local.from_crs(features.geometry.to_numpy()[near], features.crs)
            sites = reproject(polygons[here], plane.crs, local.crs)
            nearest = shapely.STRtree(permits).nearest(sites)
            ends = local.lon_lat(shapely.shortest_line(sites, permits[nearest]))
            names[here] = self._names[near[nearest]]
            metres[here] = WGS84.inv(*ends[::2].T, *ends[1::2].T)[2]
        return names, metres

    def table(self, counted: Sequence[int]) -> list[dict[str, Any]]:
        """A row for each permit on the map. Land in two permits is in both rows."""
        hectares, observed, rows = self._map.plane.hectares, self._map.observed, []
        seen = shapely.STRtree(small_pieces(np.array([observed]))[0])
        for index, inside in zip(self._listed, self._inside, strict=True):
            shape = self._shapes[index]
            parts = shapely.intersection(seen.geometries[seen.query(shape)], shape)
            share = None if observed is None else float(shapely.area(parts).sum()) / shape.area
            rows.append(
                {
                    "permit": self._names[index],
                    "permit_hectares": hectares(shape.area),
                    "observed_share": None if share is None else round(share, 4),
                    "disturbed_hectares": hectares(inside[list(counted)].sum()),
                    "classes": {
                        entry.name: hectares(inside[entry.id])
                        for entry in self._map.classes
                        if entry.id or entry.id in counted
                    },
                }
            )
        return sorted(rows, key=lambda row: -row["disturbed_hectares"])
