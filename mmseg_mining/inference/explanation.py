"""Grad-CAM, PMFF's weights and the wavelet bands, for one window."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from mmseg.models import EncoderDecoder
from rasterio.windows import Window
from torch import Tensor

from mmseg_mining.analysis.scoring import reference_reader
from mmseg_mining.classes import IGNORE, find_class, numbered_classes
from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike, check_output_file
from mmseg_mining.inference.tiling import fill_gaps
from mmseg_mining.io.class_raster import RasterValues
from mmseg_mining.io.fitting import fit_scene
from mmseg_mining.io.legend import ValueMapText
from mmseg_mining.io.result import is_class_map, open_class_map, source_files
from mmseg_mining.io.scene import Scene, SceneOptions
from mmseg_mining.io.vectors import Layer
from mmseg_mining.limits import check_window_size
from mmseg_mining.models.layers import PMFF, WMFE
from mmseg_mining.models.loading import Model, file_of_model, load_model
from mmseg_mining.models.probabilities import Probabilities
from mmseg_mining.ops import dwt
from mmseg_mining.report.figures import draw_explanation, outcomes
from mmseg_mining.report.pictures import to_picture

WAVELET_BANDS = ("low", "horizontal", "vertical", "diagonal")


@dataclass
class Explanation:
    """Maps of the window, each at its own resolution, by name.

    Attributes:
        probabilities: (classes, H, W).
        grad_cams: For each level that the head reads, from 0 to 1.
        scale_weights: PMFF's, which sum to one on every pixel.
        wavelet_bands: The finest WMFE's, as the root mean square over channels.
    """

    probabilities: np.ndarray
    grad_cams: dict[str, np.ndarray]
    scale_weights: dict[str, np.ndarray] = field(default_factory=dict)
    wavelet_bands: dict[str, np.ndarray] = field(default_factory=dict)


def explain_window(
    model: EncoderDecoder, window: np.ndarray, class_id: int, temperature: float = 1
) -> Explanation:
    """Grad-CAM is of the class's log odds, summed over the pixels that it wins, or else all."""
    pmff = next((part for part in model.modules() if isinstance(part, PMFF)), None)
    wmfe = next((part for part in model.modules() if isinstance(part, WMFE)), None)
    parts = {"levels": model.neck if model.with_neck else model.backbone}
    parts |= {"prompt": pmff.prompt} if pmff else {}
    parts |= {"phi": wmfe.phi} if wmfe else {}
    seen: dict = {}
    with ExitStack() as hooks, torch.enable_grad():
        for name, part in parts.items():
            hooks.enter_context(part.register_forward_hook(_keep_output(seen, name)))
        logits = Probabilities(model).logits(torch.from_numpy(window)[None].requires_grad_())[0]
        others = logits.index_fill(0, torch.tensor(class_id), -torch.inf).logsumexp(0)
        wins = logits.argmax(0) == class_id
        score = (logits[class_id] - others)[wins | ~wins.any()].sum()
        levels = _by_stride(seen["levels"], len(window[0]))
        gradients = torch.autograd.grad(score, list(levels.values()), allow_unused=True)
    with torch.no_grad():
        cams = {
            name: _grad_cam(level, gradient)
            for (name, level), gradient in zip(levels.items(), gradients, strict=True)
            if gradient is not None
        }
        explanation = Explanation((logits / temperature).softmax(0).numpy(), cams)
        if pmff:
            weights = pmff.scale_weights(seen["prompt"])[0].numpy()
            explanation.scale_weights = dict(
                zip(list(levels)[-len(weights) :], weights, strict=True)
            )
        if wmfe:
            low, high = dwt(seen["phi"], wmfe.wavelet)
            strengths = torch.cat([low, high[0]]).square().mean(1).sqrt().numpy()
            explanation.wavelet_bands = dict(zip(WAVELET_BANDS, strengths, strict=True))
    return explanation


def _keep_output(seen: dict, name: str) -> Callable:
    return lambda _module, _inputs, output: seen.update({name: output})


def _by_stride(levels: Tensor | tuple[Tensor, ...], height: int) -> dict[str, Tensor]:
    """Of two levels at one stride the later counts, so SWDF-Net shows its enhanced ones."""
    levels = (levels,) if isinstance(levels, Tensor) else levels
    return {f"stride {round(height / level.shape[2])}": level for level in levels}


def _grad_cam(level: Tensor, gradient: Tensor) -> np.ndarray:
    """Selvaraju et al. (2017): the channels, weighed by their mean gradients."""
    cam = F.relu((gradient.mean((2, 3), keepdim=True) * level).sum(1))[0]
    return (cam / cam.max().clamp(min=1e-30)).numpy()


@dataclass(frozen=True)
class ExplainOptions:
    """The options of `apis.explain` that say what to draw."""

    at: Sequence[int] | None
    window: int | None
    class_name: str | int
    labels: PathLike | None
    label_field: str | None
    label_value_map: ValueMapText | None


def explain_scene(
    model: Model,
    scene: PathLike,
    out: Path,
    reading: SceneOptions,
    options: ExplainOptions,
    overwrite: bool,
) -> Path:
    """The work of `apis.explain`."""
    (files, *others), labels = reading.find(scene), options.labels
    if others:
        raise InputError(scene, f"holds {len(others) + 1} scenes.", "Give one.")
    path = files.path
    check_output_file(
        out, overwrite, [file_of_model(model), path, *(source_files(labels) if labels else ())]
    )
    network, card = load_model(model)
    classes, side = numbered_classes(card.classes), options.window or card.window
    check_window_size("--window", side)
    if card.aux:
        raise InputError(
            "The model", "is a teacher, with a second modality.", "Explain its student."
        )
    if (class_id := find_class(classes, options.class_name)) is None:
        raise InputError(
            "The model", f"has no class {options.class_name}.", f"Choose from {card.classes}."
        )

    with reading.open(files) as opened:
        opened = fit_scene(
            opened, card.imagery, card.jitter, reading.bands, not reading.skip_range_check
        ).scene
        area = _window_around(opened, options.at, side)
        image = opened.read(area)
    if (is_missing := np.isnan(image[0])).all():
        raise InputError(path, "has no data in that window.", "Move it with --at COLUMN,ROW.")
    truth = None
    if labels and is_class_map(labels):
        with open_class_map(labels, RasterValues(options.label_value_map)) as mask:
            truth = reference_reader(mask, None, classes, opened.grid)(area)
    elif labels:
        reference = Layer.read(labels).check_polygons()
        truth = reference_reader(reference, options.label_field, classes, opened.grid)(area)

    side = max(area.height, area.width)
    side += -side % network.data_preprocessor.size_divisor
    padding = [(0, 0), (0, side - area.height), (0, side - area.width)]
    filled = fill_gaps(np.pad(image, padding, constant_values=np.nan))
    found = explain_window(network, filled, class_id, card.temperature)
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
