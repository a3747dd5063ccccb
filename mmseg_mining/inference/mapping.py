"""Mapping one scene: its class and probability rasters, on its own grid."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyproj
from rasterio.windows import Window

from mmseg_mining.background import consume_behind
from mmseg_mining.errors import InputError
from mmseg_mining.geo.blending import Read, Windowing, blend
from mmseg_mining.geo.classes import IGNORE, numbered_classes
from mmseg_mining.geo.grid import Grid, blocks
from mmseg_mining.geo.resampling import resample
from mmseg_mining.inference.fitting import bands_for, require_value_range
from mmseg_mining.inference.network import Network
from mmseg_mining.io.class_raster import creating_class_raster, creating_cog
from mmseg_mining.io.clouds import CloudMask
from mmseg_mining.io.rasters import create_geotiff
from mmseg_mining.io.result_folder import CLASSES, PROBABILITY
from mmseg_mining.io.scene import Scene
from mmseg_mining.io.second_modality import AuxReader, AuxSource, find_aux
from mmseg_mining.limits import require_window_size
from mmseg_mining.progress import progress_bar

Part = tuple[Window, np.ndarray]


@dataclass(frozen=True)
class Mapper:
    """A network and how scenes are fed to it. The options are those of `apis.predict`."""

    network: Network
    bands: Sequence[int] | None
    aux: Sequence[Path]
    scale: float
    offset: float
    nodata: float | None
    skip_range_check: bool
    clouds: CloudMask | None
    window: int | None
    overlap: int | None
    batch_size: int

    def __post_init__(self) -> None:
        require_window_size("--window", self.window_size)
        aux = self.network.card.aux
        if bool(self.aux) != bool(aux and not aux.in_image):
            raise InputError(
                "--aux",
                "is not used by this model." if self.aux else "is missing: the model is a teacher.",
                "Leave it out." if self.aux else "Give its second modality, or use its student.",
            )
        if self.network.has_fixed_window and self.window not in (None, self.network.card.window):
            raise InputError(
                f"--window {self.window}",
                f"does not fit a model that was exported for {self.network.card.window} pixels.",
                "Leave it out, or export again with that --window.",
            )
        if self.overlap is not None and not 0 <= self.overlap < self.window_size:
            raise InputError(
                f"--overlap {self.overlap}",
                f"does not fit windows of {self.window_size} pixels.",
                "Give a smaller overlap.",
            )

    @property
    def window_size(self) -> int:
        return self._rounded_up(self.window or self.network.card.window)

    def map_scene(self, path: Path, folder: Path) -> dict:
        """Write the two rasters into `folder`, and return what the report says of the scene."""
        imagery = self.network.card.imagery
        bands = bands_for(path, imagery, self.bands)
        with ExitStack() as stack:
            scene = stack.enter_context(Scene(path, bands, self.nodata, imagery.pixel_size))
            if not self.skip_range_check:
                require_value_range(scene, imagery, self.scale, self.offset)
            native, read = scene.native_grid, self._reader(scene, stack)
            resampled = (
                partial(resample, read, native, scene.grid) if scene.grid != native else None
            )
            parts = self._blended(self._with_aux(resampled or read, scene, stack), scene.grid, path)
            if resampled:
                parts = self._on_native_grid(parts, read, scene, folder)
            self._write(parts, scene, folder)
        return {
            "path": str(path.resolve()),
            "bands": bands,
            "nodata": self.nodata,
            "size": [native.width, native.height],
            "crs": native.crs and pyproj.CRS(native.crs).name,
            "pixel_size": native.pixel_size(),
            "resampled": scene.grid != native,
        }

    def _reader(self, scene: Scene, stack: ExitStack) -> Read:
        """Reads the scene's own grid in the model's units, with NaN under the clouds too."""
        hidden = self.clouds and stack.enter_context(
            self.clouds.open(scene.path, scene.native_grid)
        )

        def read(window: Window) -> np.ndarray:
            image = scene.read_native(window)
            if (self.scale, self.offset) != (1, 0):
                image = image * np.float32(self.scale) + np.float32(self.offset)
            if hidden:
                image[:, hidden(window)] = np.nan
            return image

        return read

    def _with_aux(self, read: Read, scene: Scene, stack: ExitStack) -> Read:
        """For a teacher, add the second modality's bands. Its voids are unobserved."""
        if (aux := self.network.card.aux) is None:
            return read
        path = self.aux_of(scene.path)
        bands = bands_for(path, aux.imagery, None)
        second = stack.enter_context(AuxReader(AuxSource(path, bands, aux.as_relief), scene))
        scale, offset = (self.scale, self.offset) if aux.in_image else (1, 0)
        if not (self.skip_range_check or aux.as_relief):
            require_value_range(second.scene, aux.imagery, scale, offset)

        def read_both(window: Window) -> np.ndarray:
            both = np.concatenate([read(window), second.read(window) * scale + offset])
            both[:, np.isnan(both).any(0)] = np.nan
            return both

        return read_both

    def aux_of(self, scene: Path) -> Path:
        return find_aux([scene], self.aux)[scene] if self.aux else scene

    def _blended(self, read: Read, grid: Grid, path: Path) -> Iterator[Part]:
        size = min(self.window_size, self._rounded_up(max(grid.shape)))
        overlap = size // 4 if self.overlap is None else min(self.overlap, size - 1)
        windowing, classes = Windowing(size, overlap, self.batch_size), self.network.card.classes
        with progress_bar(path.name, grid.height * grid.width) as advance:
            for window, part in blend(read, self.network, grid.shape, len(classes), windowing):
                advance(window.height * window.width)
                yield window, part

    def _on_native_grid(
        self, parts: Iterable[Part], read: Read, scene: Scene, folder: Path
    ) -> Iterator[Part]:
        """Collect parts at the model's pixel size in a draft, and resample that."""
        native, grid, draft = scene.native_grid, scene.grid, folder / "draft-resampled.tif"
        layout = {"tiled": True, "compress": "none", "bigtiff": "if_safer"}
        with create_geotiff(
            draft, grid, len(self.network.card.classes), "float32", **layout
        ) as raster:
            for window, part in parts:
                raster.write(part, window=window)
            for block in blocks(native.whole, 1024):
                part = resample(lambda window: raster.read(window=window), grid, native, block)
                part[:, np.isnan(read(block)[0])] = np.nan
                yield block, part
        draft.unlink()

    def _write(self, parts: Iterable[Part], scene: Scene, folder: Path) -> None:
        card, grid = self.network.card, scene.native_grid
        classes = numbered_classes(card.classes, card.palette)
        with (
            creating_class_raster(folder / CLASSES, grid, classes) as class_raster,
            creating_cog(folder / PROBABILITY, grid, len(classes), "average") as probability,
        ):
            probability.descriptions = card.classes
            probability.units = ["%"] * len(classes)
            if grid.transform.is_identity and scene.control_points[0]:
                class_raster.gcps = probability.gcps = scene.control_points

            def write(part: Part) -> None:
                window, chances = part
                missing = np.isnan(chances[0])
                percent = np.where(missing, IGNORE, chances * 100 + 0.5).astype(np.uint8)
                class_raster.write(np.where(missing, IGNORE, _likeliest(chances)), 1, window=window)
                probability.write(percent, window=window)

            consume_behind(parts, write)

    def _rounded_up(self, size: int) -> int:
        return size + -size % self.network.size_divisor


def _likeliest(chances: np.ndarray) -> np.ndarray:
    """`argmax(0)` as 8-bit. NumPy's own is slow along a short first axis."""
    ids, best = np.zeros(chances.shape[1:], np.uint8), chances[0]
    for index in range(1, len(chances)):
        np.putmask(ids, chances[index] > best, index)
        best = np.maximum(best, chances[index])
    return ids
