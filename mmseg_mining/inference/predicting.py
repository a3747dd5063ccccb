"""From scenes to maps, hectares and reports."""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeVar

import numpy as np
import shapely

from mmseg_mining import __version__
from mmseg_mining.analysis.maps import inside_aoi
from mmseg_mining.analysis.opening import batch_map, open_raster_map, open_result_map
from mmseg_mining.analysis.options import MeasureOptions
from mmseg_mining.analysis.publishing import measure_map, measured_files
from mmseg_mining.analysis.roads import RoadOptions, trace_roads
from mmseg_mining.classes import numbered_classes, road_class
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike, claim, digest_of, fingerprint
from mmseg_mining.geo.plane import Plane
from mmseg_mining.inference.batch import (
    SceneResult,
    is_done,
    result_folders,
    share_out,
)
from mmseg_mining.inference.mapping import Mapper
from mmseg_mining.inference.network import Network
from mmseg_mining.io.class_raster import ClassRaster
from mmseg_mining.io.clouds import CloudMask
from mmseg_mining.io.rasters import bounded_cache
from mmseg_mining.io.result import Result, source_files
from mmseg_mining.io.result_folder import (
    CLASSES,
    PROBABILITY,
    ROADS,
    SCENES,
    new_result,
    read_summary,
    remove_result,
)
from mmseg_mining.io.scene import Scene, SceneOptions
from mmseg_mining.io.scene_files import Places, SceneFiles, find_scenes
from mmseg_mining.report.pages import write_csv, write_report
from mmseg_mining.runtime import process_rank

Outcome = TypeVar("Outcome")
SCENE_FIGURES = ("observed_hectares", "disturbed_hectares", "outside_permits_hectares", "length_m")


@dataclass(frozen=True)
class PredictOptions:
    """The options of `apis.predict` that are about neither reading scenes nor measuring maps."""

    aux: Places | None
    mask: PathLike | None
    mask_values: Sequence[int] | None
    dsm: PathLike | None
    tta: bool
    window: int | None
    overlap: int | None
    batch_size: int


@dataclass(frozen=True)
class Prediction:
    """The result of each scene and, for a batch, that of them all together."""

    out: Path
    scenes: list[SceneResult]
    combined: Result | None

    def __repr__(self) -> str:
        counts = f"{len(self.scenes)} scene(s), {len(self.failures)} failed"
        return f"<Prediction of {counts}, in {self.out}>"

    def _repr_html_(self) -> str:
        return self.result._repr_html_()

    @property
    def result(self) -> Result:
        """The batch's result or, for a single scene, that scene's."""
        return self.combined or self.scenes[0].result

    @property
    def failures(self) -> list[SceneResult]:
        return [result for result in self.scenes if result.status == "failed"]


def predict_scenes(
    network: Network,
    scenes: Places,
    out: Path,
    reading: SceneOptions,
    options: PredictOptions,
    measuring: MeasureOptions,
    overwrite: bool,
    on_scene: Callable[[SceneResult], None] | None,
) -> Prediction:
    """The work of `apis.predict`."""
    mask, dsm, classes = options.mask, options.dsm, network.card.classes
    layers = [
        *measuring.files,
        *(x for source in (mask, dsm) if source for x in source_files(source)),
    ]
    aux = find_scenes(options.aux) if options.aux else []
    sources = reading.find(scenes, [*layers, *(raster.path for raster in aux)])
    measuring.counted(numbered_classes(classes), [], network)
    if dsm and not road_class(classes):
        raise InputError(network, "has no class named road, so --dsm has no use.", "Leave it out.")
    clouds = CloudMask(mask, options.mask_values) if mask else None
    mapper = Mapper(network, reading, aux, options.window, options.overlap, options.batch_size)

    def open_scene(source: SceneFiles) -> Scene:
        with reading.open(source) as scene:
            return replace(scene, clouds=[*scene.clouds, clouds]) if clouds else scene

    opened = {source: _attempt(source, open_scene, len(sources) > 1) for source in sources}
    sources = _overlapping(opened, measuring, clouds)
    given = {
        "mask": mask and Path(mask).name,
        "mask_values": options.mask_values,
        "tta": options.tta,
        "skip_range_check": reading.skip_range_check,
    }
    settings = {
        "window": mapper.window_size,
        "overlap": mapper.overlap_for(mapper.window_size),
        **{key: value for key, value in given.items() if value},
    }
    origin: dict[str, Any] = {"model": network.describe(), "settings": settings}
    decisive = [__version__, origin["model"]["sha256"], settings, reading.bands, reading.nodata]
    digest = fingerprint(layers, [*decisive, measuring.settings])
    inputs = [*layers, *filter(None, [network.path])]
    job = _Job(mapper, measuring, RoadOptions(dsm), origin, digest, inputs, overwrite)
    folders = result_folders(sources, out)

    def work(index: int) -> SceneResult:
        source, folder = sources[index], folders[index]
        outcome: Scene | SceneResult | str = opened[source]
        if isinstance(scene := outcome, Scene):
            outcome = _attempt(source, lambda _: job.run(scene, folder), len(sources) > 1)
        if not isinstance(outcome, SceneResult):
            outcome = SceneResult(source.path, folder, "failed", {}, str(outcome))
        if on_scene:
            on_scene(outcome)
        return outcome

    with bounded_cache(), claim(out) if process_rank() == 0 else nullcontext():
        results = share_out(len(sources), work)
        # A batch's figures must not outlive it, even if it has shrunk to one scene.
        is_batch = len(results) > 1 or read_summary(out).get("kind") == "batch"
        combined = job.combine(results, out) if is_batch and process_rank() == 0 else None
    return Prediction(out, results, combined)


@dataclass(frozen=True)
class _Job:
    """What all the scenes of one call have in common."""

    mapper: Mapper
    measuring: MeasureOptions
    roads: RoadOptions
    origin: dict[str, Any]
    digest: str
    inputs: Sequence[Path]
    overwrite: bool

    def run(self, scene: Scene, folder: Path) -> SceneResult:
        aux = self.mapper.aux_of(scene)
        digest = digest_of(
            [self.digest, scene.fingerprint, scene.conversion, aux and aux.fingerprint]
        )
        if is_done(folder, digest) and not self.overwrite:
            return SceneResult(scene.path, folder, "skipped", Result.open(folder))
        self.measuring.check_applicable(scene, scene.native_grid)
        road = road_class(self.mapper.network.card.classes)
        names = [CLASSES, PROBABILITY, *measured_files(self.measuring), *([ROADS] if road else [])]
        inputs = [*self.inputs, *scene.header.parts, *(aux.header.parts if aux else ())]
        with scene, new_result(folder, names, self.overwrite, inputs) as (stage, summary):
            fit = self.mapper.fit(scene)
            self.mapper.map_scene(fit.scene, aux, stage)
            with open_raster_map(ClassRaster(stage / CLASSES), self.measuring) as the_map:
                measurement = measure_map(the_map, self.measuring, stage)
            if road:
                with ClassRaster(stage / CLASSES).clip(self.measuring.aoi_layer) as raster:
                    measurement = trace_roads(raster, road, self.roads, stage, measurement)
            origin = {"scenes": [fit.scene.describe()], **self.origin}
            summary.update(kind="map", subject=scene.path.name, fingerprint=digest, origin=origin)
            summary.update(measurement.figures, notes=[*measurement.figures["notes"], *fit.notes])
            write_report(summary, measurement.canvas, stage, fit.scene)
        return SceneResult(scene.path, folder, "mapped", Result(folder, summary))

    def combine(self, outcomes: Sequence[SceneResult], out: Path) -> Result | None:
        """One table and report for the batch, if any of its scenes has a place on the Earth."""
        placed = {
            outcome.folder: outcome.result
            for outcome in outcomes
            if outcome.summary.get("observed_hectares") is not None
        }
        if not placed:
            if read_summary(out).get("kind") == "batch":
                remove_result(out, self.overwrite, self.inputs)
            return None
        scenes = list(placed.values())
        stamps = [(x.folder.name, x.summary.get("fingerprint")) for x in outcomes]
        digest = digest_of([stamps, [scene.digest for scene in scenes]])
        if is_done(out, digest) and not self.overwrite:
            return Result.open(out)
        plane = Plane.of_grids([grid for scene in scenes for grid in scene.grids])
        rows = [self._row(outcome, placed.get(outcome.folder)) for outcome in outcomes]
        names = [*measured_files(self.measuring), SCENES]
        with new_result(out, names, self.overwrite, self.inputs) as (stage, summary):
            corrected = any(scene.is_corrected for scene in scenes)
            # The minimum area applies across the scenes' seams, but not to what an analyst drew.
            options = replace(self.measuring, min_area=None) if corrected else self.measuring
            measurement = measure_map(batch_map(scenes, options, plane), options, stage, corrected)
            origins = [scene["origin"]["scenes"][0] for scene in scenes]
            summary.update(kind="batch", subject=f"{len(outcomes)} scenes", fingerprint=digest)
            summary.update(
                measurement.figures, origin={"scenes": origins, **self.origin}, scenes=rows
            )
            if left_out := len(outcomes) - len(placed):
                summary["notes"].append(
                    f"{left_out} of {len(outcomes)} scenes failed or have no coordinate system, "
                    "and are not in these totals."
                )
            write_csv(stage / SCENES, ["scene", "folder", "status", *SCENE_FIGURES], rows)
            write_report(summary, measurement.canvas, stage)
        return Result(out, summary)

    def _row(self, outcome: SceneResult, result: Result | None) -> dict[str, Any]:
        figures = outcome.summary
        if result and result.is_edited:  # its own summary is from before the corrections
            options = replace(self.measuring, min_area=None)
            with (
                TemporaryDirectory() as scratch,
                open_result_map(result, options) as the_map,
            ):
                figures = {**figures, **measure_map(the_map, options, Path(scratch)).figures}
        return {
            "scene": outcome.scene.name,
            "folder": outcome.folder.name,
            "status": "failed" if outcome.error else "done",
            **{key: figures.get(key) for key in SCENE_FIGURES},
            "polygons_digest": result and result.digest,
        }


def _attempt(
    source: SceneFiles, step: Callable[[SceneFiles], Outcome], goes_on: bool
) -> Outcome | str:
    """Whatever is wrong with one scene of a batch, the others still run: its error is returned."""
    try:
        return step(source)
    except Exception as error:
        if not goes_on:
            raise
        is_known = isinstance(error, InputError)
        return str(error) if is_known else f"{source}: {type(error).__name__}: {error}"


def _overlapping(
    opened: dict[SceneFiles, Scene | str], measuring: MeasureOptions, clouds: CloudMask | None
) -> list[SceneFiles]:
    """Check that the layers are about these scenes, and leave out those beyond the AOI."""
    grids = {
        source: scene.native_grid
        for source, scene in opened.items()
        if isinstance(scene, Scene) and scene.native_grid.crs
    }
    if not grids:
        return list(opened)
    plane = Plane.of_grids(list(grids.values()))
    outlines = np.array([plane.outline(grid) for grid in grids.values()])
    ground = shapely.union_all(outlines)
    measuring.check_overlap(ground, plane)
    if clouds:
        clouds.check_overlap(ground, plane)
    inside = inside_aoi(outlines, measuring.aoi_layer, plane)
    areas = dict(zip(grids, shapely.area(inside), strict=True))
    return [source for source in opened if areas.get(source) != 0]
