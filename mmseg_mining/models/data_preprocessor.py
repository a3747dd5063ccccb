"""Normalising and batching imagery of any band count and value range."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseDataPreprocessor
from mmengine.structures import PixelData
from mmseg.registry import MODELS
from mmseg.utils import stack_batch
from torch import Tensor

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)


@MODELS.register_module()
class RasterPreprocessor(BaseDataPreprocessor):
    """Normalise each band, give nodata (NaN) the band's mean, and pad to one size.

    Bands are never reordered. The mean and deviation are saved with the weights, so a checkpoint
    brings its own.

    Args:
        mean: One value a band. By default the dataset folder's, or else ImageNet's for 8-bit RGB.
        std: Likewise.
        size_divisor: Inputs are padded to a multiple of this; predictions are cropped back.
        channels_last: The memory format in which convolutions are fastest.
        keep_all_bands: In training, take further bands too, and hand the whole raw stack on as
            each sample's `all_bands`, for a teacher.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        mean: Sequence[float] = IMAGENET_MEAN,
        std: Sequence[float] = IMAGENET_STD,
        size_divisor: int = 32,
        channels_last: bool = True,
        keep_all_bands: bool = False,
    ) -> None:
        super().__init__()
        self.size_divisor, self.keep_all_bands = size_divisor, keep_all_bands
        self.memory_format = torch.channels_last if channels_last else torch.contiguous_format
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))

    def normalise(self, image: Tensor) -> Tensor:
        """Raw values, (..., bands, H, W), to what the network takes."""
        if image.shape[-3] != len(self.mean):
            raise ValueError(f"the model takes {len(self.mean)} bands, not {image.shape[-3]}")
        return ((image.float() - self.mean) / self.std).nan_to_num(0.0, 0.0, 0.0)

    def as_inputs(self, batch: Tensor) -> Tensor:
        """For raw values that are stacked and of a fitting size already."""
        return self.normalise(batch).contiguous(memory_format=self.memory_format)

    def forward(self, data: dict, training: bool = False) -> dict[str, Any]:
        data = self.cast_data(data)
        raw, samples = data["inputs"], data.get("data_samples")
        bands = len(self.mean) if self.keep_all_bands else None
        images = [self.normalise(image[:bands]) for image in raw]
        if training:
            inputs, samples = stack_batch(images, samples, size_divisor=self.size_divisor)
            if self.keep_all_bands:
                for image, sample in zip(raw, samples, strict=True):
                    padded = F.pad(image.float(), sample.padding_size, value=torch.nan)
                    sample.all_bands = PixelData(data=padded)
        else:
            # Labels stay unpadded: they are compared with predictions that were cropped back.
            inputs, paddings = stack_batch(images, size_divisor=self.size_divisor)
            for sample, padding in zip(samples or [], paddings, strict=False):
                sample.set_metainfo({**padding, "img_shape": inputs.shape[2:]})
        return {
            "inputs": inputs.contiguous(memory_format=self.memory_format),
            "data_samples": samples,
        }
