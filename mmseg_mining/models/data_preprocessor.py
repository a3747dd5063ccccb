"""Normalising and batching imagery of any band count and value range."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.model import BaseDataPreprocessor
from mmengine.structures import PixelData
from mmseg.registry import MODELS
from mmseg.utils import SampleList, stack_batch
from torch import Tensor

from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.models.mixing import blended, pasted

IMAGENET_MEAN = (123.675, 116.28, 103.53)
IMAGENET_STD = (58.395, 57.12, 57.375)
NETWORK_PARTS = ("backbone.", "neck.", "decode_head.")


@MODELS.register_module()
class RasterPreprocessor(BaseDataPreprocessor):
    """Normalise each band, give nodata (NaN) the band's mean, and pad to one size.

    The mean and deviation are saved with the weights, so a checkpoint brings its own.

    Args:
        mean: One value a band. By default the dataset folder's, or else ImageNet's for 8-bit RGB.
        std: Likewise.
        size_divisor: Inputs are padded to a multiple of this; predictions are cropped back.
        channels_last: The memory format in which convolutions are fastest.
        keep_all_bands: In training, take further bands too, and hand the whole raw stack on as
            each sample's `all_bands`, for a teacher.
        zoom: Images are first resized by this, or by a factor for height and one for width.
        band_order: For each of the network's channels, the index of the band that it takes.
        mix: In training, the chance that a quarter of a sample is replaced by another's.
        blend: Likewise, that another shows through all of it.
        calibrate_dark: Apply OMRoadNet's eq. 11 to each normalised image.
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
        zoom: float | Sequence[float] = 1,
        band_order: Sequence[int] | None = None,
        mix: float = 0,
        blend: float = 0,
        calibrate_dark: bool = False,
    ) -> None:
        super().__init__(non_blocking=torch.cuda.is_available())  # from the loader's pinned memory
        self.size_divisor, self.keep_all_bands = size_divisor, keep_all_bands
        self.mix, self.blend, self.calibrate_dark = mix, blend, calibrate_dark
        self.zoom = tuple(zoom) if isinstance(zoom, Sequence) else (zoom, zoom)
        self.band_order = band_order and list(band_order)
        self.memory_format = torch.channels_last if channels_last else torch.contiguous_format
        self.register_buffer("mean", torch.tensor(mean, dtype=torch.float32).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(std, dtype=torch.float32).view(-1, 1, 1))
        self._load_report: Sequence[list[str]] = ([], [], [])

    @property
    def statistics(self) -> tuple[list[float], list[float]]:
        return self.mean.flatten().tolist(), self.std.flatten().tolist()

    def zoomed(self, layers: Tensor, mode: str = "bilinear") -> Tensor:
        """(..., bands, H, W) at the network's scale."""
        if self.zoom == (1, 1):
            return layers
        size = [max(round(n * x), 1) for n, x in zip(layers.shape[-2:], self.zoom, strict=True)]
        batch = layers if layers.ndim == 4 else layers[None]
        resized = F.interpolate(batch.float(), size, mode=mode)
        return resized if layers.ndim == 4 else resized[0]

    def normalise(self, image: Tensor) -> Tensor:
        """Raw values, (..., bands, H, W), to what the network takes."""
        if image.shape[-3] != len(self.mean):
            raise ValueError(f"the model takes {len(self.mean)} bands, not {image.shape[-3]}")
        normalised = (image.float() - self.mean) / self.std
        if self.calibrate_dark:
            normalised = _dark_calibrated(normalised)
        normalised = normalised.nan_to_num(0.0, 0.0, 0.0)
        return normalised[..., self.band_order, :, :] if self.band_order else normalised

    def as_inputs(self, batch: Tensor) -> Tensor:
        """For raw values that are stacked and zoomed already."""
        return self.normalise(batch).contiguous(memory_format=self.memory_format)

    def forward(self, data: dict, training: bool = False) -> dict[str, Any]:
        self._check_loaded_weights(training)
        data = self.cast_data(data)
        raw, samples = [self.zoomed(image) for image in data["inputs"]], data.get("data_samples")
        bands = len(self.mean) if self.keep_all_bands else None
        images = [self.normalise(image[:bands]) for image in raw]
        if training:
            for sample in samples if self.zoom != (1, 1) else ():
                labels = self.zoomed(sample.gt_sem_seg.data, "nearest-exact")
                sample.gt_sem_seg = PixelData(data=labels.long())
            inputs, samples = stack_batch(images, samples, size_divisor=self.size_divisor)
            if self.keep_all_bands or self.mix or self.blend:
                inputs = self.normalise(self._mixed_stack(raw, samples)[:, :bands])
        else:
            # Labels stay unpadded: they are compared with predictions that were cropped back.
            inputs, paddings = stack_batch(images, size_divisor=self.size_divisor)
            for sample, padding in zip(samples or [], paddings, strict=False):
                sample.set_metainfo({**padding, "img_shape": inputs.shape[2:]})
        return {
            "inputs": inputs.contiguous(memory_format=self.memory_format),
            "data_samples": samples,
        }

    def _mixed_stack(self, raw: Sequence[Tensor], samples: SampleList) -> Tensor:
        """Raw values, padded with NaN. The samples get the labels and `all_bands` that match."""
        pairs = zip(raw, samples, strict=True)
        stack = torch.stack(
            [F.pad(x.float(), own.padding_size, value=torch.nan) for x, own in pairs]
        )
        labels = torch.stack([sample.gt_sem_seg.data for sample in samples])
        if self.mix:
            stack, labels = pasted(stack, labels, self.mix)
        if self.blend:
            stack, labels = blended(stack, labels, self.blend)
        for sample, image, mask in zip(samples, stack, labels, strict=True):
            sample.gt_sem_seg.data = mask
            if self.keep_all_bands:
                sample.all_bands = PixelData(data=image)
        return stack

    def _load_from_state_dict(self, *args: Any) -> None:
        # The lists of missing keys, surplus keys and errors, which the other parts go on to fill.
        self._load_report = args[-3:]
        super()._load_from_state_dict(*args)

    def _check_loaded_weights(self, training: bool) -> None:
        """mmseg's `init_model` only warns of weights that do not fit, and predicts with chance."""
        (missing, surplus, errors), self._load_report = self._load_report, ([], [], [])
        faults = [error.split(":")[0] for error in errors if error.startswith("size mismatch")]
        faults += [key for key in (*missing, *surplus) if key.startswith(NETWORK_PARTS)]
        faults = [x for x in faults if "auxiliary_head" not in x and "num_batches" not in x]
        if faults and not training:
            self._load_report = missing, surplus, errors
            raise InputError(
                "The weights",
                f"do not fit the config:{bullet_list(faults, 5)}",
                "Give the config in the run's work folder, or "
                "mmseg_mining.apis.load_config(MODEL_FILE).",
            )


def _dark_calibrated(image: Tensor) -> Tensor:
    """Eq. 11, on (..., bands, H, W). The dark channel is each pixel's least value."""
    dark = image.amin(-3, keepdim=True)
    mean = dark.nanmean((-2, -1), keepdim=True)
    variance = (dark - mean).square().nanmean((-2, -1), keepdim=True)
    return (image - mean) / (variance + 1e-6)
