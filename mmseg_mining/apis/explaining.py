"""A figure of how a model reads one window of a scene."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from rasterio.windows import Window

import mmseg_mining.register  # noqa: F401
from mmseg_mining.analysis.scoring import reference_reader
from mmseg_mining.engine.networks import load_model
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike, check_output_file
from mmseg_mining.geo.blending import fill_gaps
from mmseg_mining.geo.classes import IGNORE, find_class, numbered_classes
from mmseg_mining.geo.pictures import to_picture
from mmseg_mining.inference.explanation import explain_window
from mmseg_mining.inference.fitting import fit_scene
from mmseg_mining.io.radiometry import Conversions, PerScene
from mmseg_mining.io.result import is_class_map, open_class_map, source_files
from mmseg_mining.io.scene import Scene
from mmseg_mining.io.scene_files import find_scenes
from mmseg_mining.io.vectors import Layer
from mmseg_mining.limits import require_window_size
from mmseg_mining.report.explanation import draw_explanation, outcomes


def explain(
    model: PathLike,
    scene: PathLike,
    out: PathLike,
    *,
    at: Sequence[int] | None = None,
    window: int | None = None,
    class_name: str | int = 1,
    labels: PathLike | None = None,
    label_field: str | None = None,
    label_value_map: str | None = None,
    bands: Sequence[int] | None = None,
    scale: PerScene = None,
    offset: PerScene = None,
    nodata: float | None = None,
    skip_range_check: bool = False,
    overwrite: bool = False,
) -> Path:
    """Draw Grad-CAM for each level, PMFF's weights, the wavelet bands and the errors.

    Args:
        model: A model file. One that is no SWDF-Net gets Grad-CAM and the errors.
        scene: A raster, or a dataset's tile.
        out: A .png, .jpg, .pdf or .svg file.
        at: Column and row of the window's centre. By default the scene's.
        window: Its side, in the model's pixels. By default what the model was validated on.
        class_name: The name or number of the class to explain.
        labels: Reference polygons or a mask, for the error map.
        label_field: The field that holds each polygon's class.
        label_value_map: The model's class for each value of the mask.
        bands: As for `predict`, as are `scale`, `offset`, `nodata` and `skip_range_check`.
        overwrite: Replace `out`.
    """
    (files, *others), out = find_scenes(scene), Path(out)
    if others:
        raise InputError(scene, f"holds {len(others) + 1} scenes.", "Give one.")
    path = files.path
    check_output_file(out, overwrite, [model, path, *(source_files(labels) if labels else ())])
    network, card = load_model(model)
    classes, side = numbered_classes(card.classes), window or card.window
    require_window_size("--window", side)
    if card.aux:
        raise InputError(model, "is a teacher, with a second modality.", "Explain its student.")
    if (class_id := find_class(classes, class_name)) is None:
        raise InputError(model, f"has no class {class_name}.", f"Choose from {card.classes}.")

    conversion = Conversions(scale, offset).of(path)
    with Scene.open(files, conversion=conversion, nodata=nodata) as opened:
        opened = fit_scene(opened, card.imagery, card.jitter, bands, not skip_range_check).scene
        area = _window_around(opened, at, side)
        image = opened.read(area)
    if (is_missing := np.isnan(image[0])).all():
        raise InputError(path, "has no data in that window.", "Move it with --at COLUMN,ROW.")
    truth = None
    if labels and is_class_map(labels):
        with open_class_map(labels, label_value_map) as mask:
            truth = reference_reader(mask, None, classes, opened.grid)(area)
    elif labels:
        reference = Layer.read(labels).require_polygons()
        truth = reference_reader(reference, label_field, classes, opened.grid)(area)

    side = max(area.height, area.width)
    side += -side % network.data_preprocessor.size_divisor
    padding = [(0, 0), (0, side - area.height), (0, side - area.width)]
    filled = fill_gaps(np.pad(image, padding, constant_values=np.nan))
    found = explain_window(network, filled, class_id)
    is_missing = np.pad(is_missing, padding[1:], constant_values=True)
    predicted = np.where(is_missing, IGNORE, found.probabilities.argmax(0))
    draw_explanation(
        out,
        f"{card.classes[class_id]} in {path.name}",
        to_picture(np.where(is_missing, np.nan, filled)),
        np.where(is_missing, np.nan, found.probabilities[class_id]),
        None if truth is None else outcomes(predicted, np.pad(truth, padding[1:]), class_id),
        found.grad_cams,
        found.scale_weights,
        found.wavelet_bands,
    )
    return out


def _window_around(scene: Scene, at: Sequence[int] | None, side: int) -> Window:
    """On the model's grid, and inside the scene. `at` is in the scene's own pixels."""
    native, sizes = scene.native_grid.shape[::-1], np.array(scene.grid.shape[::-1])
    if at and not (len(at) == 2 and all(0 <= x < n for x, n in zip(at, native, strict=True))):
        raise InputError(
            scene.path, "is {} x {} pixels.".format(*native), "Give --at COLUMN,ROW inside it."
        )
    centre, sides = sizes * (np.divide(at, native) if at else 0.5), np.minimum(sizes, side)
    corner = np.clip(centre - sides / 2, 0, sizes - sides).astype(int)
    return Window(*corner.tolist(), *sides.tolist())
