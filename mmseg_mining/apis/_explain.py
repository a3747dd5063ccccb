"""`explain` and `export`. They are apart from `predict`, which need not wait for Matplotlib."""

from collections.abc import Sequence
from pathlib import Path

from mmseg_mining.apis._options import pick
from mmseg_mining.files import PathLike
from mmseg_mining.inference.explanation import ExplainOptions, explain_scene
from mmseg_mining.inference.export import Export, export_model
from mmseg_mining.io.legend import ValueMapText
from mmseg_mining.io.radiometry import PerScene
from mmseg_mining.io.scene import SceneOptions
from mmseg_mining.io.vectors import Features
from mmseg_mining.models.loading import Model


def explain(
    model: Model,
    scene: PathLike,
    out: PathLike,
    *,
    at: Sequence[int] | None = None,
    window: int | None = None,
    class_name: str | int = 1,
    labels: Features | None = None,
    label_field: str | None = None,
    label_value_map: ValueMapText | None = None,
    bands: Sequence[int] | None = None,
    scale: PerScene = None,
    offset: PerScene = None,
    nodata: float | None = None,
    skip_range_check: bool = False,
    overwrite: bool = False,
) -> Path:
    """Draw Grad-CAM for each level, PMFF's weights, the wavelet bands and the errors.

    Args:
        model: A model file or a loaded model. One that is no SWDF-Net gets Grad-CAM and the errors.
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

    Returns:
        The figure's path.

    Raises:
        InputError: The scene does not fit the model, or `out` exists.

    Example:
        >>> explain(model, "scene.tif", "explained.png", labels=mines)
    """
    given = locals()
    reading, options = pick(SceneOptions, given), pick(ExplainOptions, given)
    return explain_scene(model, scene, Path(out), reading, options, overwrite)


def export(
    model: Model,
    out: PathLike | None = None,
    *,
    window: int | None = None,
    overwrite: bool = False,
) -> Export:
    """Write a model as ONNX. The file is kept only if ONNX Runtime reproduces the model.

    Args:
        model: A model file or a loaded model.
        out: A name that ends in .onnx. By default the model file's, beside it.
        window: Side of the windows that it takes. By default what the model was validated on.
        overwrite: Replace `out`.

    Returns:
        The file, and the most by which its probabilities differed from the model's.

    Raises:
        InputError: The network cannot be exported faithfully, or `out` exists.

    Example:
        >>> export("work_dirs/mines/model.safetensors", "mines.onnx").difference
    """
    return export_model(model, out, window, overwrite)
