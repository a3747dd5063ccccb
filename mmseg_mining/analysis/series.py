"""Maps of many dates, from their files to one history."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import shapely
from rasterio.windows import Window

from mmseg_mining.analysis.change import (
    as_date,
    check_meanings,
    map_of_rasters,
    smallest_patch,
    with_model_note,
)
from mmseg_mining.analysis.dating import DatedMap, dated_maps
from mmseg_mining.analysis.history import BLOCK, History, Observation
from mmseg_mining.analysis.maps import Map, inside_aoi, raster_map
from mmseg_mining.analysis.options import MeasureOptions
from mmseg_mining.analysis.permits import PermitTally
from mmseg_mining.analysis.publishing import known_sites, measure_map, measured_files
from mmseg_mining.analysis.rejections import rejected_ground
from mmseg_mining.analysis.tally import ClassTally, Provenance, permit_figures
from mmseg_mining.analysis.views import View, Views
from mmseg_mining.classes import DISTURBED, FORMER, PROVISIONAL, SERIES_CLASSES
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.geo.grid import Grid, blocks
from mmseg_mining.geo.plane import Plane, merge_grids
from mmseg_mining.geo.shapes import burn
from mmseg_mining.io.class_raster import RasterValues
from mmseg_mining.io.dates import span_of
from mmseg_mining.io.rasters import bounded_cache, open_raster
from mmseg_mining.io.result import Result, source_files
from mmseg_mining.io.result_folder import FIRST_DISTURBED, SCENES, SERIES, new_result
from mmseg_mining.report.pages import write_report
from mmseg_mining.report.tables import write_series
from mmseg_mining.runtime import track

PERSIST = 2


@dataclass(frozen=True)
class SeriesOptions:
    """The options of `apis.series` that are not about measuring."""

    dates: Sequence[str] | None = None
    persist: int = PERSIST

    def __post_init__(self) -> None:
        if self.persist < 1:
            raise InputError("--persist", f"is {self.persist}.", "Give 1 or more.")


def map_series(
    sources: Sequence[PathLike],
    out: Path,
    options: SeriesOptions,
    measuring: MeasureOptions,
    values: RasterValues,
    overwrite: bool,
    batch: Mapping[str, Any] | None = None,
) -> Result:
    """The work of `apis.series`. `batch` is what `predict` adds to the summary."""
    with ExitStack() as stack:
        stack.enter_context(bounded_cache())
        maps = dated_maps(sources, options.dates, values, stack)
        plane, grids, extent = _ground(maps, measuring)
        observations = _observations(maps, measuring, values)
        names = [f"first_disturbed_{n + 1}.tif" for n in range(len(grids))]
        names = names if len(grids) > 1 else [FIRST_DISTURBED]
        files = [*names, SERIES, *measured_files(measuring), *([SCENES] if batch else [])]
        inputs = [x for own in maps for x in source_files(own.result or own.classes.path)]
        known = known_sites([*(x.result for x in maps), Result.at(out)], measuring)
        stage, summary = stack.enter_context(
            new_result(out, files, overwrite, [*inputs, *measuring.files])
        )
        scratch = Path(stack.enter_context(TemporaryDirectory(dir=stage.parent, prefix=stage.name)))

        verdicts = measuring.verdict_table
        rejected = rejected_ground(verdicts, plane) if verdicts else np.empty(0, object)
        history = History(observations, options.persist, plane, rejected)
        states, latest = (
            [scratch / f"{name}_{n}.tif" for n in range(len(grids))]
            for name in ("states", "latest")
        )
        for paths in zip(grids, states, latest, (stage / name for name in names), strict=True):
            history.write(*paths)
        dates, by_permit = _figures_by_date(history, grids, states, extent, measuring)

        measuring = replace(measuring, disturbed=None)
        the_map = map_of_rasters(latest, measuring, plane, stack)
        newest = observations[-1].maps[0]
        provenance = Provenance(
            _views(maps, plane) if measuring.permits else Views(),
            known,
            smallest_site=smallest_patch(grids) if measuring.min_area is None else 0,
            corrected=any(x.result.is_corrected for x in maps if x.result),
            labelled_as=(newest.raster.classes, newest.counted),
            judged_on=dates[-1]["date"],
        )
        the_map = replace(the_map, extent=extent, watched=[PROVISIONAL])
        measurement = measure_map(the_map, measuring, stage, provenance)
        summary.update(measurement.figures, **_totals(measurement.figures, history, dates))
        summary.update(_origin(maps), settings=summary["settings"] | {"persist": options.persist})
        earlier = (
            x.result.get("rejected_hectares") for x in maps if x.result and x.date == maps[-1].date
        )
        if removed := sum(filter(None, earlier)):
            summary["rejected_hectares"] = summary.get("rejected_hectares", 0) + removed
        summary["notes"] = with_model_note(summary["notes"], [x.result for x in maps])
        summary.update(batch or {}, notes=[*summary["notes"], *(batch or {}).get("notes", [])])
        if (sites := measurement.drawing.sites) is not None:
            sites["first_disturbed"] = _first_dates(sites, history, grids, stage, names)
            sites["confidence"] = _confidences(sites, maps, plane)
        write_series(stage / SERIES, dates, by_permit)
        write_report(summary, measurement.drawing, stage, by_permit=by_permit)
    return Result(out, summary)


def _ground(
    maps: Sequence[DatedMap], measuring: MeasureOptions
) -> tuple[Plane, list[Grid], shapely.Geometry]:
    """The plane, grids in the finest map's pixels, and the ground that any date covers."""
    own = list(dict.fromkeys(grid for x in reversed(maps) for grid in x.classes.grids))
    plane = Plane.of_grids(own)
    extents = np.array([x.classes.extent(plane) for x in maps])
    pairs = shapely.STRtree(extents).query(extents, "intersects").T
    if not any(maps[first].date != maps[second].date for first, second in pairs):
        raise InputError("The maps", "show no ground on two dates.", "Give maps of one place.")
    extent = shapely.union_all(extents)
    measuring.check_overlap(extent, plane)
    extent = inside_aoi(extent, measuring.aoi_layer, plane)
    grids = merge_grids(sorted(own, key=lambda grid: float(f"{grid.pixel_size():.2g}")))
    return plane, [grid for grid in grids if plane.outline(grid).intersects(extent)], extent


def _observations(
    maps: Sequence[DatedMap], measuring: MeasureOptions, values: RasterValues
) -> list[Observation]:
    rasters = [x.classes for x in maps]
    check_meanings(rasters)
    return [
        Observation(
            date,
            [as_date(x.classes.clip(measuring.aoi_layer), rasters, measuring, values) for x in own],
        )
        for date, own in groupby(maps, lambda x: x.date)
    ]


def _figures_by_date(
    history: History,
    grids: Sequence[Grid],
    states: Sequence[Path],
    extent: shapely.Geometry,
    measuring: MeasureOptions,
) -> tuple[list[dict[str, Any]], list[list[dict[str, Any]]]]:
    """Each date's totals, and its row for each permit."""
    dates, by_permit, hectares = [], [], history.plane.hectares
    for index, observation in enumerate(track(history.observations, "Measuring the dates")):
        with ExitStack() as stack:
            the_map = _map_of_date(index, grids, states, history.plane, extent, stack)
            classes = ClassTally(the_map, measuring.min_area or 0, measuring.verdict_table)
            views = Views([View("", observation.date)])
            permits = measuring.register and PermitTally(measuring.register, the_map, views)
            for patches in map(classes.add, the_map.patches):
                if permits:
                    permits.add(patches)
        figures = classes.figures()
        row = {"date": observation.date}
        row |= {key: figures[key] for key in ("disturbed_hectares", "observed_hectares")}
        row["observed_share"] = round(figures["observed_hectares"] / hectares(extent.area), 4)
        if permits:
            row |= permit_figures(permits, the_map, figures["disturbed_hectares"])
            by_permit.append(permits.table())
        dates.append(row | {f"{k}_hectares": hectares(x[index]) for k, x in history.areas.items()})
    return dates, by_permit


def _map_of_date(
    index: int,
    grids: Sequence[Grid],
    states: Sequence[Path],
    plane: Plane,
    extent: shapely.Geometry,
    stack: ExitStack,
) -> Map:
    """The land that was disturbed by then, and the ground that the date itself observed."""

    def read(raster: Any, band: int, window: Window) -> np.ndarray:
        return raster.read(2 * index + band, window=window)

    classes, known, seen = SERIES_CLASSES[: DISTURBED + 1], [], []
    for grid, path in zip(grids, states, strict=True):
        raster = stack.enter_context(open_raster(path))
        known.append(raster_map(partial(read, raster, 1), grid, classes, plane).patches)
        seen.append(raster_map(partial(read, raster, 2), grid, classes, plane).observed)
    patches = (table for own in known for table in own)
    observed = shapely.union_all(seen)
    return Map(classes, plane, grids[0].crs, extent, observed, patches, None, grids, [DISTURBED])


def _totals(
    figures: Mapping[str, Any], history: History, dates: list[dict[str, Any]]
) -> dict[str, Any]:
    classes, hectares = figures["classes"], history.plane.hectares
    provisional = {
        "provisional_hectares": classes[PROVISIONAL]["hectares"],
        "provisional_lost_hectares": hectares(history.ending),
    }
    for row in dates:
        row |= provisional if row is dates[-1] else dict.fromkeys(provisional, 0)
    return {
        "kind": "series",
        "dates": dates,
        **provisional,
        "no_longer_disturbed_hectares": classes[FORMER]["hectares"],
        "flipped_back_hectares": hectares(history.flipped),
    }


def _origin(maps: Sequence[DatedMap]) -> dict[str, Any]:
    """The scenes go newest first, and so lie in that order on the report's map."""
    origins = [x.result["origin"] for x in reversed(maps) if x.result]
    scenes = [scene for origin in origins for scene in origin.get("scenes", [])]
    dates = list(dict.fromkeys(x.date for x in maps))
    earliest = [x.result["origin"] for x in maps if x.result and x.date == dates[0]]
    origin = {"scenes": scenes, "dates": dates}
    origin["earlier_scenes"] = [scene for own in earliest for scene in own.get("scenes", [])]
    origin |= (
        {key: x for key, x in origins[0].items() if key in ("model", "settings")} if origins else {}
    )
    return {"subject": f"{len(dates)} dates, {dates[0]} to {dates[-1]}", "origin": origin}


def _views(maps: Sequence[DatedMap], plane: Plane) -> Views:
    """Newest first."""
    views = Views()
    for own in reversed(maps):
        if own.result:
            views += Views.of_results([own.result], plane, own.date, is_one_of_several=True)
        else:
            views += Views([View(own.classes.path.name, own.date, None, own.classes.extent(plane))])
    return views


def _first_dates(
    sites: pd.DataFrame, history: History, grids: Sequence[Grid], folder: Path, names: Sequence[str]
) -> list[str]:
    """The earliest on which any of each site was disturbed. A provisional one has none yet."""
    dates = {int(f"{span_of(x.date)[0]:%Y%m%d}"): x.date for x in history.observations}
    first = np.full(len(sites) + 1, max(dates) + 1)
    numbers = np.arange(1, len(first))
    for grid, name in zip(grids, names, strict=True):
        shapes = gpd.GeoSeries(grid.to_pixels(sites.polygon.to_numpy(), history.plane.crs))
        with open_raster(folder / name) as raster:
            for block in blocks(grid.whole, BLOCK):
                if (site := burn(shapes, block, numbers, np.int32)).any():
                    days = raster.read(1, window=block)
                    np.minimum.at(first, site[days > 0], days[days > 0])
    return [dates.get(day, "") for day in first[1:].tolist()]


def _confidences(sites: pd.DataFrame, maps: Sequence[DatedMap], plane: Plane) -> np.ndarray:
    """That of the latest polygon that a model mapped on each."""
    found = np.full(len(sites), np.nan)
    tree = shapely.STRtree(shapely.point_on_surface(sites.polygon.to_numpy()))
    for result in (x.result for x in reversed(maps) if x.result):
        if np.isnan(found).any() and (polygons := result.layer("polygons")) is not None:
            shapes = plane.from_crs(polygons.geometry.to_numpy(), polygons.crs)
            polygon, site = tree.query(shapes, "intersects")
            given = polygons.confidence.to_numpy(float)[polygon]
            found[site] = np.where(np.isnan(found[site]), given, found[site])
    return found
