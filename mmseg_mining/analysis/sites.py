"""The sites outside permits: their rank, their identifiers, and what an inspector needs of each."""

from collections.abc import Iterator, Sequence
from itertools import count, product

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely

from mmseg_mining.analysis.maps import HAIRLINE
from mmseg_mining.analysis.permits import PermitTally
from mmseg_mining.analysis.views import Views
from mmseg_mining.geo.plane import Plane
from mmseg_mining.geo.shapes import shared_areas
from mmseg_mining.io.verdicts import REJECTED, Verdicts

SITE_COLUMNS = {
    "rank": "int64",
    "site": "object",
    "class": "object",
    "hectares": "float64",
    "confidence": "float64",
    "longitude": "float64",
    "latitude": "float64",
    "nearest_permit": "object",
    "nearest_holder": "object",
    "distance_m": "float64",
    "scene": "object",
    "date": "object",
    "verdict": "object",
    "comment": "object",
}
GEOHASH = "0123456789BCDEFGHJKMNPQRSTUVWXYZ"
CELL = 6  # characters of a geohash, for 1.2 by 0.6 km at the equator


def describe_sites(
    parts: pd.DataFrame,
    plane: Plane,
    permits: PermitTally,
    views: Views,
    known: Sequence[gpd.GeoDataFrame],
    verdicts: Verdicts | None,
) -> pd.DataFrame:
    """Largest first, with `SITE_COLUMNS`, their `polygon`, and the `views` that saw each.

    Args:
        parts: With `polygon`, `class`, `hectares`, `confidence`, and whether each `counts`.
            Those that do not come last.
        plane: That of the polygons.
        permits: For the nearest permit.
        views: For the scene and the date.
        known: The sites of other results, whose identifiers carry over. The first has most say.
        verdicts: Likewise, and before them.
    """
    if parts.empty:
        return pd.DataFrame(columns=[*SITE_COLUMNS, "polygon", "views"]).astype(SITE_COLUMNS)
    sites = parts.sort_values(["counts", "hectares"], ascending=False, ignore_index=True)
    polygons = sites.polygon.to_numpy()
    # A point on the site itself: the centroid of a ring or a crescent is not.
    longitude, latitude = plane.lon_lat(shapely.point_on_surface(polygons)).round(6).T
    seen = views.seeing(polygons)
    sites = sites.join(permits.nearest(polygons)).assign(
        rank=np.arange(1, len(sites) + 1),
        longitude=longitude,
        latitude=latitude,
        scene=[own[0].name if own else "" for own in seen],
        date=[own[0].date or "" if own else "" for own in seen],
        views=pd.Series(seen, dtype=object),
    )
    judged = verdicts.table[verdicts.table.site != ""] if verdicts else None
    retired = set() if judged is None else set(judged.site[judged.verdict == REJECTED])
    earlier = [*([] if judged is None else [judged]), *known]
    sites["site"] = identifiers(polygons, plane, earlier, retired)
    for field in ("verdict", "comment"):
        by_site = {} if judged is None else dict(zip(judged.site, judged[field], strict=True))
        sites[field] = [by_site.get(site, "") for site in sites.site]
    return sites


def identifiers(
    polygons: np.ndarray, plane: Plane, known: Sequence[gpd.GeoDataFrame], retired: set[str]
) -> list[str]:
    """That of the known site which each overlaps most, or else the geohash of its centre.

    The geohash is coarse, so that a site mostly keeps it as it grows, even where no earlier result
    is known. Further sites in one cell get more characters. No known identifier goes to other
    ground, and a retired one to none.
    """
    names, used = np.full(len(polygons), "", object), set(retired)
    # The two sides of a seam between scenes share an edge and no ground. They come last.
    for (margin, least), table in product([(0, 1), (HAIRLINE, HAIRLINE)], known):
        unnamed, free = np.flatnonzero(names == ""), table[~table.site.isin(used)]
        if not (len(unnamed) and len(free)):
            continue
        shapes = plane.from_crs(free.geometry.to_numpy(), free.crs)
        shared = shared_areas(polygons[unnamed], shapes, margin)
        sites = free.site.tolist()
        for new, old in shared[shared > least].sort_values(ascending=False, kind="stable").index:
            if not names[unnamed[new]] and sites[old] not in used:
                names[unnamed[new]] = sites[old]
                used.add(sites[old])
    used.update(site for table in known for site in table.site)
    for index, code in enumerate(geohashes(plane.lon_lat(shapely.centroid(polygons)))):
        if not names[index]:
            names[index] = next(name for name in _spellings(code) if name not in used)
            used.add(names[index])
    return names.tolist()


def _spellings(code: str) -> Iterator[str]:
    cell = f"S-{code[:CELL]}"  # a letter first, so that no spreadsheet takes it for a number
    yield from (cell, f"{cell}-{code[CELL:8]}", f"{cell}-{code[CELL:]}")
    yield from (f"{cell}-{code[CELL:]}-{number}" for number in count(2))


def geohashes(lon_lat: np.ndarray) -> list[str]:
    """Of ten characters: five bits each, taken in turn from the longitude and the latitude."""
    cells = (np.add(lon_lat, [180, 90]) / [360, 180] % 1 * 2**25).astype(np.int64)
    bits = (cells[:, None, :] >> np.arange(24, -1, -1)[:, None]) & 1
    digits = bits.reshape(-1, 10, 5) @ (1 << np.arange(4, -1, -1))
    return ["".join(GEOHASH[digit] for digit in own) for own in digits.tolist()]
