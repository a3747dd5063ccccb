"""The options that `measure`, `predict` and `change` share, and the files that they name."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import shapely

from mmseg_mining.analysis.change import CHANGE_CLASSES, GAINED, STABLE
from mmseg_mining.analysis.maps import Map
from mmseg_mining.analysis.permits import Permits
from mmseg_mining.analysis.scoring import reference_map
from mmseg_mining.analysis.survey import Survey, survey
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.geo.classes import MapClass, find_class
from mmseg_mining.geo.grid import Grid
from mmseg_mining.geo.plane import Plane
from mmseg_mining.io.class_raster import ClassRaster
from mmseg_mining.io.rasters import is_raster
from mmseg_mining.io.vectors import Layer, file_of


@dataclass(frozen=True)
class MeasureOptions:
    """How a map is measured. Each layer is read once, however many maps there are.

    Attributes:
        aoi: Polygons. Ground outside them is left out.
        min_area: Polygons of fewer hectares count as background.
        disturbed: Names or numbers of the classes that are disturbed land. By default all but 0.
        permits: Polygons of the permits.
        permit_field: The field that names each permit. Rows with one name are one permit.
        permit_where: An SQL condition that a permit must meet, such as `status = 'active'`.
        permit_buffer: Land within this many metres of a permit counts as inside it.
        labels: Reference polygons or a reference mask, to score the map against.
        label_field: The field that holds each reference polygon's class.
        label_where: An SQL condition that a reference polygon must meet.
        label_value_map: The map's class for each value of a reference mask, as in '10=1,*=0'.
    """

    aoi: PathLike | None = None
    min_area: float | None = None
    disturbed: Sequence[str | int] | None = None
    permits: PathLike | None = None
    permit_field: str | None = None
    permit_where: str | None = None
    permit_buffer: float = 0
    labels: PathLike | None = None
    label_field: str | None = None
    label_where: str | None = None
    label_value_map: str | None = None

    def __post_init__(self) -> None:
        if not self.permits and (self.permit_field or self.permit_where or self.permit_buffer):
            raise InputError(
                "--permit-field, -where and -buffer", "need permits.", "Add --permits."
            )
        if not self.labels and (self.label_field or self.label_where or self.label_value_map):
            raise InputError(
                "--label-field, -where and -value-map", "need labels.", "Add --labels."
            )

    @property
    def files(self) -> list[Path]:
        return [file_of(source) for source in (self.aoi, self.permits, self.labels) if source]

    @property
    def settings(self) -> dict[str, Any]:
        """The options that were set, with files by name only: a report may go to anyone."""
        given = {key: value for key, value in asdict(self).items() if value}
        return given | {
            key: Path(given[key]).name for key in ("aoi", "permits", "labels") if key in given
        }

    @cached_property
    def aoi_layer(self) -> Layer | None:
        return Layer.read(self.aoi).require_polygons() if self.aoi else None

    @cached_property
    def _permits(self) -> Permits | None:
        if not self.permits:
            return None
        return Permits.read(self.permits, self.permit_field, self.permit_where, self.permit_buffer)

    @cached_property
    def _label_layer(self) -> Layer | None:
        if not self.labels or is_raster(Path(self.labels)):
            return None
        return Layer.read(self.labels, self.label_where).require_polygons()

    def counted(self, classes: Sequence[MapClass]) -> list[int]:
        """The ids of the classes that are disturbed land."""
        if not self.disturbed:
            if [entry.name for entry in classes] == [entry.name for entry in CHANGE_CLASSES]:
                return [STABLE, GAINED]
            return [entry.id for entry in classes if entry.id]
        ids = {find_class(classes, text) for text in self.disturbed}
        if None in ids:
            raise InputError(
                "--disturbed",
                f"{list(self.disturbed)} are not all classes of the map.",
                f"Choose from: {', '.join(entry.name for entry in classes)}.",
            )
        return sorted(index for index in ids if index is not None)

    def require_applicable(self, subject: Path, grid: Grid) -> None:
        """For a map with no CRS, refuse the options that would need one."""
        if grid.crs is None and (self.aoi or self.permits or self.min_area or self._label_layer):
            raise InputError(
                subject,
                "has no coordinate system, so neither areas nor vector layers apply to it.",
                "Georeference it in a GIS, or leave out --aoi, --permits, --min-area and --labels.",
            )

    def require_overlap(self, ground: shapely.Geometry, plane: Plane) -> None:
        """Check, before any long work, that each layer is about this ground."""
        if plane.crs is None:
            return
        covers = {str(self.aoi): plane.cover_of(self.aoi_layer.features)} if self.aoi_layer else {}
        if self._label_layer:
            # By its hull: ground between the labelled mines is labelled too, as having none.
            covers[str(self.labels)] = plane.cover_of(self._label_layer.features).convex_hull
        elif self.labels:
            with ClassRaster(Path(self.labels), self.label_value_map) as labels:
                if labels.grid.crs:
                    covers[str(self.labels)] = plane.outline(labels.grid)
        for source, cover in covers.items():
            if not cover.intersects(ground):
                raise InputError(
                    source,
                    "does not overlap the map.",
                    "Open both in a GIS, and check that it is the right layer, in the right CRS.",
                )

        if self._permits:
            self._permits.require_near(ground, plane)

    def survey(self, the_map: Map, geopackage: Path, counted: Sequence[int]) -> Survey:
        with ExitStack() as stack:
            reference = None
            if self.labels:
                labels = self._label_layer or stack.enter_context(
                    ClassRaster(Path(self.labels), self.label_value_map)
                )
                reference = reference_map(labels, self.label_field, the_map)
            return survey(
                the_map, geopackage, counted, self.min_area or 0, self._permits, reference
            )
