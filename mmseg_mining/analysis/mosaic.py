"""Several maps as one, with overlapping ground counted once."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import pandas as pd
import shapely

from mmseg_mining.analysis.maps import HAIRLINE, Map, dissolved, solid_parts
from mmseg_mining.geo.plane import Plane, merge_grids
from mmseg_mining.geo.projection import LON_LAT

OpenMap = Callable[[], AbstractContextManager[Map]]


def mosaic(openers: Sequence[OpenMap], plane: Plane) -> Map:
    """Where maps overlap, the first that observed the ground decides. One is open at a time."""
    maps = []
    for open_map in openers:
        with open_map() as one:
            maps.append(one)
    observed = np.array([one.observed for one in maps])
    crs = maps[0].crs if all(one.crs == maps[0].crs for one in maps) else LON_LAT
    extent = shapely.union_all([one.extent for one in maps])
    patches = _patches(openers, observed, plane, crs)
    grids = merge_grids([grid for one in maps for grid in one.grids])
    seen = shapely.union_all(observed)
    return Map(maps[0].classes, plane, crs, extent, seen, patches, None, grids, maps[0].counted)


def _patches(
    openers: Sequence[OpenMap], observed: np.ndarray, plane: Plane, crs: Any
) -> Iterator[pd.DataFrame]:
    tree, at_seams = shapely.STRtree(observed), []
    for index, open_map in enumerate(openers):
        neighbours = np.setdiff1d(tree.query(observed[index], "dwithin", HAIRLINE), [index])
        taken = shapely.union_all(observed[neighbours[neighbours < index]])
        shared = shapely.union_all(observed[neighbours])
        shapely.prepare(shared)
        with open_map() as one:
            for table in one.patches:
                is_shared = shapely.dwithin(shared, table.polygon.to_numpy(), HAIRLINE)
                alone, near = table[~is_shared], table[is_shared]
                if one.crs != crs:
                    alone = alone.assign(geometry=plane.to_crs(alone.polygon.to_numpy(), crs))
                yield alone
                parts, origin = solid_parts(shapely.difference(near.polygon.to_numpy(), taken))
                at_seams.append(near.iloc[origin].assign(polygon=parts))
    if at_seams:
        yield dissolved(pd.concat(at_seams), plane, crs)
