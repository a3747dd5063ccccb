"""A segmentor as a plain function from raw pixels to class probabilities."""

import torch
import torch.nn.functional as F
from mmseg.models import EncoderDecoder
from mmseg.models.utils import resize
from torch import Tensor, nn


class Probabilities(nn.Module):
    """Maps (N, bands, H, W) in the training data's units to (N, classes, H, W).

    It takes the steps of mmseg's `test_step`, without the data samples.
    """

    def __init__(self, model: EncoderDecoder, temperature: float = 1) -> None:
        super().__init__()
        self.model, self.temperature = model, temperature

    def forward(self, image: Tensor) -> Tensor:
        # Softmax over a few channels is several times quicker with the pixels innermost.
        return (self.logits(image).float().contiguous() / self.temperature).softmax(1)

    def logits(self, image: Tensor) -> Tensor:
        model, test_cfg = self.model, self.model.test_cfg or {}
        zoomed = model.data_preprocessor.zoomed(image)
        below, right = (-side % model.data_preprocessor.size_divisor for side in zoomed.shape[2:])
        padded = F.pad(zoomed, (0, right, 0, below), value=torch.nan) if below or right else zoomed
        inputs = model.data_preprocessor.as_inputs(padded)
        size = inputs.shape[2:]
        crop = test_cfg["crop_size"] if test_cfg.get("mode") == "slide" else size
        run = (
            model.slide_inference if size[0] > crop[0] or size[1] > crop[1] else model.encode_decode
        )
        logits = run(inputs, [{"img_shape": size}])
        logits = logits[..., : zoomed.shape[2], : zoomed.shape[3]]
        if zoomed is not image:
            logits = resize(logits, image.shape[2:], None, "bilinear", model.align_corners, False)
        if logits.shape[1] > 1:
            return logits
        # Against this, the single logit wins exactly where it passes the head's threshold.
        return torch.cat([torch.full_like(logits, model.decode_head.threshold).logit(), logits], 1)
