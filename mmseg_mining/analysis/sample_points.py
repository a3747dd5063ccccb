"""A sample's file of points: writing it, and correcting a map's hectares once it is checked."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import pandas as pd
import pyogrio
import shapely
from rasterio.windows import Window

from mmseg_mining.analysis.sampling import allocate, draw, estimate_areas, stratum_areas
from mmseg_mining.classes import IGNORE, find_class
from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.files import PathLike, check_output_file, claim, scratch_folder
from mmseg_mining.geo.plane import SQUARE_METRES_PER_HECTARE
from mmseg_mining.geo.projection import LON_LAT, metres_per_unit
from mmseg_mining.io.class_raster import ClassMap, RasterValues
from mmseg_mining.io.geopackage import copy_other_layers
from mmseg_mining.io.rasters import bounded_cache
from mmseg_mining.io.result import Result, open_class_map, source_files
from mmseg_mining.io.result_folder import new_result, replace_file
from mmseg_mining.io.vectors import Layer, file_of, layers_in
from mmseg_mining.report.pages import write_csv, write_page

POINT_FORMATS = {
    ".gpkg": {"VERSION": "1.2"},
    ".geojson": {},
    ".shp": {},
}


def draw_sample(
    source: PathLike,
    out: Path,
    aoi: PathLike | None,
    values: RasterValues,
    points: int,
    min_per_class: int,
    seed: int,
    overwrite: bool,
) -> gpd.GeoDataFrame:
    """The work of `apis.sample`."""
    if out.suffix.lower() not in POINT_FORMATS:
        raise InputError(out, "has no known format.", f"End it in {', '.join(POINT_FORMATS)}.")
    check_output_file(out, overwrite, [*source_files(source), aoi and file_of(aoi)])
    if out.suffix.lower() == ".gpkg" and out.exists() and out.stem in layers_in(out):
        columns = pyogrio.read_info(out, layer=out.stem)["fields"]
        if "map_class" not in columns:
            raise InputError(
                out, f"has a layer '{out.stem}' that is no sample.", "Write elsewhere."
            )
    with bounded_cache(), open_class_map(source, values) as raster:
        strata = _strata(raster.clip(_aoi_of(aoi)))
        counts = allocate(strata, points, min_per_class)
        grids, cols, rows, ids = draw(raster, counts, seed).T
    names = {entry.id: entry.name for entry in raster.classes}
    fields = {
        "point": np.arange(1, len(ids) + 1),
        "reference": "",
        "map_class": [*map(names.get, ids)],
        "stratum_ha": [round(strata[index] / SQUARE_METRES_PER_HECTARE, 4) for index in ids],
    }
    crs = raster.grids[0].crs
    if out.suffix.lower() == ".geojson" or any(grid.crs != crs for grid in raster.grids):
        crs = LON_LAT
    centres = shapely.points(cols + 0.5, rows + 0.5)
    for index, grid in enumerate(raster.grids):
        centres[grids == index] = grid.to_map(centres[grids == index], crs)
    layer = gpd.GeoDataFrame(fields, geometry=centres, crs=crs)
    with claim(out), scratch_folder(out) as stage:
        copy_other_layers(out, stage / out.name, [out.stem])
        layer.to_file(stage / out.name, dataset_options=POINT_FORMATS[out.suffix.lower()])
        for part in stage.iterdir():
            replace_file(part, out.with_name(part.name))
    return layer


def estimate_from_sample(
    source: PathLike,
    points: PathLike,
    out: Path,
    aoi: PathLike | None,
    values: RasterValues,
    field: str,
    skip_unchecked: bool,
    overwrite: bool,
) -> Result:
    """The work of `apis.estimate`."""
    layer = Layer.read(points, preferred=file_of(points).stem)
    layer.field(field, "--field")
    _check_points(layer)
    with bounded_cache(), open_class_map(source, values) as raster:
        strata = _strata(raster.clip(_aoi_of(aoi)))
        mapped_ids = _mapped_classes(layer, raster)
    now = np.array([strata.get(index, 0) for index in mapped_ids]) / SQUARE_METRES_PER_HECTARE
    if not np.allclose(pd.to_numeric(layer.features.get("stratum_ha", now)), now, 1e-4, 1e-3):
        raise InputError(
            points,
            "was sampled from another map or AOI, or the map has been corrected since.",
            "Give the same map and --aoi as to 'sample', or draw a new sample.",
        )
    counts = _error_matrix(layer, field, mapped_ids, raster, skip_unchecked)
    mapped = np.array([strata.get(c.id, 0) for c in raster.classes]) / SQUARE_METRES_PER_HECTARE
    if thin := [
        c.name for c, a, n in zip(raster.classes, mapped, counts.sum(1), strict=True) if a and n < 2
    ]:
        raise InputError(
            points,
            f"has fewer than two checked points in: {', '.join(thin)}.",
            "Check more points: each class on the map needs two for an interval, and 50 are usual.",
        )

    result = asdict(estimate_areas(mapped, counts))
    overall = {key: result.pop(key) for key in ("overall_accuracy", "overall_margin")}
    columns = {
        "mapped_hectares": mapped,
        "hectares": result.pop("area"),
        "hectares_margin": result.pop("area_margin"),
        **result,
    }
    rows = [
        {"id": entry.id, "name": entry.name}
        | {key: None if np.isnan(x[i]) else round(float(x[i]), 6) for key, x in columns.items()}
        for i, entry in enumerate(raster.classes)
    ]
    figures: dict[str, Any] = {
        "subject": Path(source).name,
        "classes": rows,
        **overall,
        "counts": counts.tolist(),
        "points": int(counts.sum()),
        "points_file": Path(points).name,
        "notes": _notes(rows, counts, len(layer.features)),
    }
    files = ["estimate.csv", "estimate.html"]
    if (sampled := Result.behind(source)) and sampled.is_corrected:
        figures["notes"].insert(0, "This map was corrected by hand.")
    inputs = [*source_files(source), file_of(points), aoi and file_of(aoi)]
    with new_result(out, files, overwrite, inputs, "estimate.json") as (stage, summary):
        summary.update(figures)
        write_csv(stage / files[0], list(rows[0]), rows)
        write_page(stage / files[1], "estimate.html", s=summary, subject=summary["subject"])
    return Result(out, summary)


def _aoi_of(aoi: PathLike | None) -> Layer | None:
    return Layer.read(aoi).check_polygons() if aoi else None


def _strata(raster: ClassMap) -> dict[int, float]:
    raster.check_has_crs("sampling by area")
    if not (areas := stratum_areas(raster)):
        raise InputError(
            raster.path, "has no observed ground to sample.", "Check its nodata, and --aoi."
        )
    return areas


def _numbers(layer: Layer) -> list[str]:
    return list(layer.texts("point") if "point" in layer.features else map(str, layer.rows))


def _check_points(layer: Layer) -> None:
    numbers, features = pd.Series(_numbers(layer)), layer.features
    # Formats round differently, so a copy may lie a hair from its original.
    places = pd.DataFrame(shapely.get_coordinates(shapely.centroid(features.geometry.to_numpy())))
    is_twice = (places * metres_per_unit(features.crs)).round(2).duplicated()
    is_twice |= numbers.duplicated() & (numbers != "")
    problems = [f"point {number} is there twice" for number in numbers[is_twice]]
    if "stratum_ha" in features:
        texts = layer.texts("stratum_ha")
        is_text = pd.to_numeric(texts, errors="coerce").isna()
        problems += [
            f"point {number} has {text!r} under 'stratum_ha'"
            for number, text in zip(numbers[is_text], texts[is_text], strict=True)
        ]
    if problems:
        raise InputError(
            layer.source,
            f"is not the sample as it was drawn:{bullet_list(problems, 5)}",
            "Keep one row for each point, and change only the field of the true class.",
        )


def _mapped_classes(layer: Layer, raster: ClassMap) -> np.ndarray:
    features = layer.features
    points, ids = shapely.centroid(features.geometry.to_numpy()), np.full(len(features), IGNORE)
    for grid in raster.grids:
        places = shapely.get_coordinates(grid.to_pixels(points, features.crs))
        for index, (col, row) in enumerate(places):
            if 0 <= col < grid.width and 0 <= row < grid.height:
                ids[index] = raster.read(Window(int(col), int(row), 1, 1), grid)[0, 0]
    is_stray = ids == IGNORE
    if "map_class" in features:
        is_stray |= ids != [find_class(raster.classes, text) for text in layer.texts("map_class")]
    if is_stray.any():
        raise InputError(
            layer.source,
            f"has {is_stray.sum()} point(s) off {raster.path}, or on another class than they were "
            f"drawn for: {', '.join(np.array(_numbers(layer))[is_stray][:5])}.",
            "Give the map that was sampled, and leave the points and their 'map_class' as drawn.",
        )
    return ids


def _error_matrix(
    layer: Layer, field: str, mapped_ids: np.ndarray, raster: ClassMap, skip_unchecked: bool
) -> np.ndarray:
    """Points by mapped class (rows) and true class, in the order of the raster's classes."""
    texts, order = layer.texts(field), [entry.id for entry in raster.classes]
    counts, problems = np.zeros((len(order), len(order)), int), []
    for number, text, mapped in zip(_numbers(layer), texts, mapped_ids, strict=True):
        if (true := find_class(raster.classes, text)) is not None:
            counts[order.index(mapped), order.index(true)] += 1
        elif text or not skip_unchecked:
            problems.append(f"point {number}: {repr(text) if text else 'not checked'}")
    if problems:
        raise InputError(
            layer.source,
            f"has {len(problems)} point(s) with no known '{field}':{bullet_list(problems, 5)}",
            f"Fill in one of {', '.join(f'{c.name} ({c.id})' for c in raster.classes)}. "
            "If you checked in order and stopped early, add --skip-unchecked.",
        )
    return counts


def _notes(rows: list[dict[str, Any]], counts: np.ndarray, drawn: int) -> list[str]:
    notes = []
    if skipped := drawn - counts.sum():
        notes.append(f"{skipped} unchecked point(s) were left out.")
    largest = int(np.argmax([row["mapped_hectares"] for row in rows]))
    if len(rows) > 1 and counts[largest, largest] == counts[largest].sum():
        # The "rule of three": no event in n trials bounds its rate by 3 / n, at 95 %.
        unseen = rows[largest]["mapped_hectares"] * min(3 / counts[largest].sum(), 1)
        notes.append(
            f"No point in '{rows[largest]['name']}' was wrong, so the intervals allow nothing for "
            f"land missed there. Up to {unseen:,.1f} ha could still be; more points narrow that."
        )
    return notes
