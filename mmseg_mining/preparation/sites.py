"""Grouping scenes into sites: those that overlap, touch or share a mine."""

from collections import defaultdict
from collections.abc import Container, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pyproj
import shapely
from scipy.cluster.hierarchy import DisjointSet

from mmseg_mining.geo.projection import equal_area_crs
from mmseg_mining.geo.shapes import polygon_parts, touching_groups
from mmseg_mining.io.scene import Scene
from mmseg_mining.io.vectors import Layer
from mmseg_mining.preparation.labels import Labels, place


@dataclass(frozen=True)
class Site:
    """Scenes that cannot be separated as wholes.

    Attributes:
        grounds: The usable ground of each source, in that source's pixel coordinates.
        objects: Likewise its foreground, and the number of the mine that each polygon is part of.
        crs: A CRS that suits all the sources, if they have any.
    """

    name: str
    sources: list[Scene]
    grounds: list[shapely.Geometry]
    objects: list[tuple[np.ndarray, np.ndarray]]
    crs: pyproj.CRS | None

    @property
    def pixels(self) -> float:
        return float(shapely.area(self.grounds).sum())

    @property
    def foreground(self) -> float:
        return float(sum(shapely.area(polygons).sum() for polygons, _ in self.objects))

    @property
    def is_laid_out(self) -> bool:
        """Whether it is known how the sources lie to each other."""
        return len(self.sources) == 1 or all(source.is_placed for source in self.sources)

    def carry(self, geometry: np.ndarray, origin: Scene, destination: Scene) -> np.ndarray:
        """Move geometry from one source's pixel coordinates to another's."""
        if origin.grid == destination.grid:
            return geometry
        on_map = origin.grid.to_map(shapely.segmentize(geometry, 256), self.crs)
        return shapely.make_valid(destination.grid.to_pixels(on_map, self.crs))


def find_sites(
    sources: Sequence[Scene], labels: Labels, aoi: Layer | None, names: Sequence[str | None]
) -> list[Site]:
    """Group the sources. Those with the same entry in `names` are one site as well."""
    grounds = [_ground(source, aoi) for source in sources]
    objects = []
    for source, ground in zip(sources, grounds, strict=True):
        found = labels.objects(source)
        inside = shapely.intersection(found.to_numpy(), ground)
        kept = shapely.area(inside) > 0
        objects.append((inside[kept], found.index.to_numpy()[kept]))

    placed = [source.grid.centre() for source in sources if source.grid.crs]
    crs = equal_area_crs(placed) if placed else None
    used = [index for index, ground in enumerate(grounds) if ground.area > 0]
    linked = DisjointSet(used)
    for first, second in _neighbours(sources, used, crs):
        linked.merge(first, second)
    sharers = defaultdict(list)
    for index in used:
        for key in {*objects[index][1].tolist(), names[index]} - {-1, None}:
            sharers[key].append(index)
            linked.merge(index, sharers[key][0])

    sites: dict[str, Site] = {}
    for members in sorted(map(sorted, linked.subsets())):
        first_source = sources[members[0]]
        name = unique_name(names[members[0]] or first_source.path.stem, sites)
        sites[name] = Site(
            name,
            [sources[index] for index in members],
            [grounds[index] for index in members],
            [objects[index] for index in members],
            crs if first_source.grid.crs else None,
        )
    return list(sites.values())


def unique_name(name: str, taken: Container[str]) -> str:
    candidate, number = name, 1
    while candidate in taken:
        number += 1
        candidate = f"{name}-{number}"
    return candidate


def _ground(source: Scene, aoi: Layer | None) -> shapely.Geometry:
    if aoi is None:
        return source.grid.outline
    inside = shapely.union_all(place(aoi, source).to_numpy()).intersection(source.grid.outline)
    return shapely.MultiPolygon(list(polygon_parts(inside)))


def _neighbours(
    sources: Sequence[Scene], used: Sequence[int], crs: pyproj.CRS | None
) -> Iterable[tuple[int, int]]:
    """Pairs of sources that come within a pixel of each other."""
    on_earth = [index for index in used if sources[index].grid.crs]
    # A world file without a CRS still says how such scenes lie to each other.
    on_a_plan = [i for i in used if sources[i].is_placed and not sources[i].grid.crs]
    for members, plane in ((on_earth, crs), (on_a_plan, None)):
        outlines = np.array(
            [sources[i].grid.to_map(sources[i].grid.outline.buffer(0.5), plane) for i in members],
            object,
        )
        for index, group in enumerate(touching_groups(outlines)):
            yield members[index], members[group]
