"""From scenes to maps, hectares and reports."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import shapely

import mmseg_mining.register  # noqa: F401
from mmseg_mining import __version__
from mmseg_mining.analysis.maps import inside_aoi
from mmseg_mining.analysis.mosaic import mosaic
from mmseg_mining.analysis.opening import open_raster_map
from mmseg_mining.analysis.options import MeasureOptions
from mmseg_mining.analysis.roads import RoadOptions
from mmseg_mining.apis.results import add_figures, add_roads, write_report
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike, digest_of
from mmseg_mining.geo.classes import numbered_classes, road_class
from mmseg_mining.geo.grid import Grid
from mmseg_mining.geo.plane import Plane
from mmseg_mining.inference.batch import (
    SceneResult,
    fingerprint,
    is_done,
    is_first_process,
    result_folders,
    share_out,
)
from mmseg_mining.inference.mapping import Mapper
from mmseg_mining.inference.network import Network
from mmseg_mining.io.class_raster import ClassRaster
from mmseg_mining.io.clouds import CloudMask
from mmseg_mining.io.rasters import bounded_cache, find_rasters, read_grid
from mmseg_mining.io.result_folder import (
    ALL_FILES,
    CLASSES,
    MEASURED_FILES,
    SCENES,
    file_hash,
    new_result,
    read_summary,
    summary_beside,
)
from mmseg_mining.io.vectors import file_of
from mmseg_mining.report.tables import write_csv

SCENE_FIGURES = ("observed_hectares", "disturbed_hectares", "outside_permits_hectares", "length_m")


@dataclass(frozen=True)
class Prediction:
    """The result of each scene and, for a batch, the `summary.json` of them all together."""

    out: Path
    scenes: list[SceneResult]
    combined: dict[str, Any] | None

    @property
    def failures(self) -> list[SceneResult]:
        return [result for result in self.scenes if result.status == "failed"]


def predict(
    model: PathLike,
    scenes: PathLike | Sequence[PathLike],
    out: PathLike,
    *,
    bands: Sequence[int] | None = None,
    aux: PathLike | Sequence[PathLike] | None = None,
    scale: float = 1,
    offset: float = 0,
    nodata: float | None = None,
    skip_range_check: bool = False,
    mask: PathLike | None = None,
    mask_values: Sequence[int] | None = None,
    dsm: PathLike | None = None,
    tta: bool = False,
    window: int | None = None,
    overlap: int | None = None,
    batch_size: int = 4,
    device: str | None = None,
    overwrite: bool = False,
    on_scene: Callable[[SceneResult], None] | None = None,
    **options: Any,
) -> Prediction:
    """Map and measure scenes. In a batch, a bad scene is listed in `failures`; alone, it raises.

    Args:
        model: A model file, or its ONNX export.
        scenes: Raster files, VRT mosaics, or folders of them.
        out: Each scene gets a folder in here. A batch's combined results go in here itself.
        bands: The scenes' band numbers, in the model's order. By default they are matched.
        aux: The second modality, if the model is an MPLNet teacher. A student needs none.
        scale: Values are multiplied by this, to bring them to the model's units.
        offset: And then this is added.
        nodata: The scenes' fill value, if their files do not declare it.
        skip_range_check: Map a scene even if its values look like other units.
        mask: Polygons, a cloud raster or Sentinel-2's SCL. The ground under it is unobserved.
        mask_values: The values of the mask raster that hide the ground.
        dsm: Heights for the grades of the centre lines, which a model with a road class gets.
        tta: Average over the eight flips and quarter turns.
        window: Side of the windows, in pixels. By default what the model was validated on.
        overlap: Pixels that neighbouring windows share. By default a quarter.
        batch_size: Windows at a time.
        device: Such as 'cpu' or 'cuda:1'. By default a GPU, if there is one.
        overwrite: Map scenes that are done again, and replace files even if they were edited.
        on_scene: Called with each scene's result, as soon as there is one.
        **options: The fields of `MeasureOptions`.
    """
    model, out, measuring = Path(model), Path(out), MeasureOptions(**options)
    layers = [*measuring.files, *(file_of(source) for source in (mask, dsm) if source)]
    aux_rasters = find_rasters(aux) if aux else []
    paths = _scenes_in(scenes, [*layers, *aux_rasters])
    network = Network(model, device, tta)
    measuring.counted(numbered_classes(network.card.classes))
    if dsm and not road_class(network.card.classes):
        raise InputError(model, "has no class named road, so --dsm has no use.", "Leave it out.")
    clouds = CloudMask(mask, mask_values) if mask else None
    mapper = Mapper(
        network,
        bands,
        aux_rasters,
        scale,
        offset,
        nodata,
        skip_range_check,
        clouds,
        window,
        overlap,
        batch_size,
    )
    paths = _overlapping(paths, measuring, clouds)

    settings = {
        "window": mapper.window_size,
        "overlap": mapper.window_size // 4 if overlap is None else overlap,
        **({"scale": scale, "offset": offset} if (scale, offset) != (1, 0) else {}),
        **({"mask": Path(mask).name} if mask else {}),
        **{
            k: v
            for k, v in {
                "mask_values": mask_values,
                "tta": tta,
                "skip_range_check": skip_range_check,
            }.items()
            if v
        },
    }
    described = {"file": model.name, "sha256": file_hash(model), **network.card.training}
    origin = {"model": described, "settings": settings}
    decisive = [__version__, described["sha256"], settings, bands, nodata, measuring.settings]
    job = _Job(
        mapper, measuring, RoadOptions(dsm), origin, fingerprint(layers, decisive), overwrite
    )
    folders = result_folders(paths, out)

    def work(index: int) -> SceneResult:
        scene, folder = paths[index], folders[index]
        try:
            result = job.run(scene, folder)
        except Exception as error:  # whatever is wrong with one scene, the others still run
            if len(paths) == 1:
                raise
            cause = f"{scene}: {type(error).__name__}: {error}"
            result = SceneResult(
                scene, folder, "failed", {}, str(error) if isinstance(error, InputError) else cause
            )
        if on_scene:
            on_scene(result)
        return result

    with bounded_cache():
        results = share_out(len(paths), work)
        is_combined = len(results) > 1 and is_first_process()
        return Prediction(out, results, job.combine(results, out) if is_combined else None)


@dataclass(frozen=True)
class _Job:
    """What all the scenes of one call have in common."""

    mapper: Mapper
    measuring: MeasureOptions
    roads: RoadOptions
    origin: dict[str, Any]
    digest: str
    overwrite: bool

    def run(self, scene: Path, folder: Path) -> SceneResult:
        digest = fingerprint([scene, self.mapper.aux_of(scene)], self.digest)
        if is_done(folder, digest) and not self.overwrite:
            return SceneResult(scene, folder, "skipped", read_summary(folder))
        self.measuring.require_applicable(scene, read_grid(scene))
        inputs = [scene, *self.measuring.files]
        with new_result(folder, ALL_FILES, self.overwrite, inputs) as (stage, summary):
            origin = {"scenes": [self.mapper.map_scene(scene, stage)], **self.origin}
            summary.update(kind="map", subject=scene.name, fingerprint=digest, origin=origin)
            with open_raster_map(stage / CLASSES, self.measuring) as the_map:
                canvas = add_figures(summary, the_map, self.measuring, stage)
            if road := road_class(self.mapper.network.card.classes):
                with ClassRaster(stage / CLASSES) as raster:
                    aoi = self.measuring.aoi_layer
                    add_roads(summary, raster, road, self.roads, stage, canvas, aoi)
            write_report(summary, canvas, stage)
        return SceneResult(scene, folder, "mapped", summary)

    def combine(self, results: Sequence[SceneResult], out: Path) -> dict[str, Any] | None:
        """One table and report for the batch, if any of its scenes has a place on the Earth."""
        placed = [
            result for result in results if result.summary.get("observed_hectares") is not None
        ]
        if not placed:
            return None
        digest = digest_of([(r.folder.name, r.summary.get("fingerprint")) for r in results])
        if is_done(out, digest) and not self.overwrite:
            return read_summary(out)
        rasters = [result.folder / CLASSES for result in placed]
        plane = Plane.of_grids([read_grid(path) for path in rasters])
        the_map = mosaic(
            [partial(open_raster_map, p, self.measuring, plane) for p in rasters], plane
        )
        rows = [
            {"scene": result.scene.name, "folder": result.folder.name}
            | {"status": "failed" if result.error else "done"}
            | {key: result.summary.get(key) for key in SCENE_FIGURES}
            for result in results
        ]
        with new_result(out, MEASURED_FILES, self.overwrite, self.measuring.files) as (
            stage,
            summary,
        ):
            scenes = [result.summary["origin"]["scenes"][0] for result in placed]
            summary.update(kind="batch", subject=f"{len(results)} scenes", fingerprint=digest)
            summary.update(origin={"scenes": scenes, **self.origin}, scenes=rows)
            canvas = add_figures(summary, the_map, self.measuring, stage)
            if left_out := len(results) - len(placed):
                summary["notes"].append(
                    f"{left_out} of {len(results)} scenes failed or have no coordinate system, "
                    "and are not in these totals."
                )
            write_csv(stage / SCENES, list(rows[0]), rows)
            write_report(summary, canvas, stage)
        return summary


def _scenes_in(scenes: PathLike | Sequence[PathLike], layers: Sequence[Path]) -> list[Path]:
    """A folder of scenes may also hold the mask, the labels, or the results of an earlier run."""
    others = {path.resolve() for path in layers}
    paths = [
        path
        for path in find_rasters(scenes)
        if path.resolve() not in others and not (path.name in ALL_FILES and summary_beside(path))
    ]
    if not paths:
        raise InputError(scenes, "holds only masks or earlier results.", "Give the imagery.")
    return paths


def _overlapping(
    paths: Sequence[Path], measuring: MeasureOptions, clouds: CloudMask | None
) -> list[Path]:
    """Check that the layers are about these scenes, and leave out those beyond the AOI."""
    grids: dict[Path, Grid] = {}
    for path in paths:
        with suppress(InputError):  # it is reported when its turn comes
            if (grid := read_grid(path)).crs:
                grids[path] = grid
    if not grids:
        return list(paths)
    plane = Plane.of_grids(list(grids.values()))
    outlines = np.array([plane.outline(grid) for grid in grids.values()])
    ground = shapely.union_all(outlines)
    measuring.require_overlap(ground, plane)
    if clouds:
        clouds.require_overlap(ground, plane)
    areas = dict(
        zip(grids, shapely.area(inside_aoi(outlines, measuring.aoi_layer, plane)), strict=True)
    )
    return [path for path in paths if areas.get(path) != 0]
