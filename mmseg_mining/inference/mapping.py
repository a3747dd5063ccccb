"""Mapping one scene: its class and probability rasters, on its own grid."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np
from rasterio.windows import Window

from mmseg_mining.classes import IGNORE, numbered_classes
from mmseg_mining.errors import InputError
from mmseg_mining.geo.grid import Grid, blocks
from mmseg_mining.geo.resampling import resample
from mmseg_mining.inference.fitting import Fit, check_steady, choose_bands, fit_scene
from mmseg_mining.inference.network import Network
from mmseg_mining.inference.tiling import Read, Windowing, blend
from mmseg_mining.io.class_raster import creating_class_raster, creating_cog
from mmseg_mining.io.radiometry import Jitter
from mmseg_mining.io.rasters import create_geotiff
from mmseg_mining.io.result_folder import CLASSES, PROBABILITY
from mmseg_mining.io.scene import Scene, SceneOptions
from mmseg_mining.io.scene_files import SceneFiles
from mmseg_mining.io.second_modality import Aux, AuxReader, find_aux, open_heights
from mmseg_mining.limits import check_window_size
from mmseg_mining.runtime import consume_behind, progress_bar

Part = tuple[Window, np.ndarray]


@dataclass(frozen=True)
class Mapper:
    """A network and how scenes are fed to it. The options are those of `apis.predict`."""

    network: Network
    reading: SceneOptions
    aux: Sequence[SceneFiles]
    window: int | None
    overlap: int | None
    batch_size: int

    def __post_init__(self) -> None:
        check_window_size("--window", self.window_size)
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

    def overlap_for(self, size: int) -> int:
        """In windows of that side, which a small scene makes less than `window_size`."""
        return size // 4 if self.overlap is None else min(self.overlap, size - 1)

    def fit(self, scene: Scene) -> Fit:
        card = self.network.card
        fit = fit_scene(
            scene, card.imagery, card.jitter, self.reading.bands, not self.reading.skip_range_check
        )
        if not self.reading.skip_range_check:
            check_steady(fit.scene, card.imagery, self.network, self.window_size)
        return fit

    def aux_of(self, scene: Scene) -> Scene | None:
        """The separate raster that a teacher sees beside a scene."""
        return open_heights(find_aux([scene.path], self.aux)[0]) if self.aux else None

    def map_scene(self, scene: Scene, aux: Scene | None, folder: Path) -> None:
        """Write the two rasters of a scene that `fit` has given into `folder`."""
        with ExitStack() as stack:
            parts = self._blended(self._reader(scene, aux, stack), scene.grid, scene.path)
            if scene.grid != scene.native_grid:
                parts = self._on_native_grid(parts, scene, folder)
            self._write(parts, scene, folder)

    def _reader(self, scene: Scene, separate: Scene | None, stack: ExitStack) -> Read:
        """For a teacher, the second modality's bands follow. Its voids are unobserved."""
        if (aux := self.network.card.aux) is None:
            return scene.read
        if separate:
            check = not (self.reading.skip_range_check or aux.as_relief)
            # It is warped onto the image's grid, from pixels of any size.
            imagery = replace(aux.imagery, pixel_size=None)
            layer = fit_scene(separate, imagery, Jitter(), check=check).scene
        else:
            layer = replace(scene, bands=choose_bands(scene, aux.imagery)[0], pixel_size=None)
        second = stack.enter_context(AuxReader(Aux(layer, aux.as_relief), scene))

        def read_both(window: Window) -> np.ndarray:
            both = np.concatenate([scene.read(window), second.read(window)])
            both[:, np.isnan(both).any(0)] = np.nan
            return both

        return read_both

    def _blended(self, read: Read, grid: Grid, path: Path) -> Iterator[Part]:
        size = min(self.window_size, self._rounded_up(max(grid.shape)))
        windowing = Windowing(size, self.overlap_for(size), self.batch_size)
        classes = self.network.card.classes
        with progress_bar(path.name, grid.height * grid.width) as advance:
            for window, part in blend(read, self.network, grid.shape, len(classes), windowing):
                advance(window.height * window.width)
                yield window, part

    def _on_native_grid(self, parts: Iterable[Part], scene: Scene, folder: Path) -> Iterator[Part]:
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
                part[:, np.isnan(scene.read_native(block)[0])] = np.nan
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
            for raster, (name, value) in product(
                (class_raster, probability), scene.header.placement.items()
            ):
                setattr(raster, name, value)

            def write(part: Part) -> None:
                window, probabilities = part
                missing = np.isnan(probabilities[0])
                percent = np.where(missing, IGNORE, probabilities * 100 + 0.5).astype(np.uint8)
                class_raster.write(
                    np.where(missing, IGNORE, _likeliest(probabilities)), 1, window=window
                )
                probability.write(percent, window=window)

            consume_behind(parts, write)

    def _rounded_up(self, size: int) -> int:
        return size + -size % self.network.size_divisor


def _likeliest(probabilities: np.ndarray) -> np.ndarray:
    """`argmax(0)` as 8-bit. NumPy's own is slow along a short first axis."""
    ids, best = np.zeros(probabilities.shape[1:], np.uint8), probabilities[0]
    for index in range(1, len(probabilities)):
        np.putmask(ids, probabilities[index] > best, index)
        best = np.maximum(best, probabilities[index])
    return ids
