"""What a network looked at, and what SWDF-Net's parts did, for one window."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field

import numpy as np
import torch
import torch.nn.functional as F
from mmseg.models import EncoderDecoder
from torch import Tensor

from mmseg_mining.inference.network import Probabilities
from mmseg_mining.models.layers import PMFF, WMFE
from mmseg_mining.ops import dwt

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


def explain_window(model: EncoderDecoder, window: np.ndarray, class_id: int) -> Explanation:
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
        explanation = Explanation(logits.softmax(0).numpy(), cams)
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
