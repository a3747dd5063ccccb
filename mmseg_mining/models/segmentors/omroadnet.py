"""OMRoadNet: a CycleGAN between the target's imagery X and road masks Y."""

from typing import Any

import torch
import torch.nn.functional as F
from mmseg.registry import MODELS
from mmseg.utils import SampleList
from torch import Tensor, nn

from mmseg_mining.classes import IGNORE
from mmseg_mining.models.backbones.cycle_generator import reflecting_conv
from mmseg_mining.models.layers import DomainClassifier, ImageHistory
from mmseg_mining.models.segmentors.adapter import Adapter, labels_of


@MODELS.register_module()
class OMRoadNet(Adapter):
    """The backbone and head are G, from image to mask. Everything else serves training only.

    The generators' losses reach only the generators, and the discriminators' only the
    discriminators, so one backward pass serves both, and DDP and AMP work as for any model.

    Args:
        backbone: G's body. F has another like it.
        discriminator: The description of D_X and of D_Y.
        crop_size: The side of the masks in the pseudo-label pool.
        source_weight: Weight of the supervised loss on the source, once adaptation has begun.
        cycle_weight: lambda_cyc.
        identity_weight: lambda_id.
        adversarial_weight: Weight of the generators' adversarial losses.
        least_squares: False gives the paper's log loss.
        history: How many earlier fakes the discriminators draw on.
        reversal_weight: Weight of gradient reversal, which acts in every third of `epochs`.
        epochs: How many parts adaptation is counted in.
        match_histograms: Whether source images move towards the target's histograms over time.
        pool_size: How many pseudo-labels are kept. 0 turns self-training off.
        pseudo_share: At most this share of D_Y's real masks are pseudo-labels.
        pseudo_weight: Weight of a supervised loss on the pool, which the paper does not have.
        **kwargs: As for `Adapter`.
    """

    def __init__(
        self,
        backbone: dict,
        discriminator: dict,
        crop_size: int,
        source_weight: float = 1,
        cycle_weight: float = 1,
        identity_weight: float = 0.5,
        adversarial_weight: float = 1,
        least_squares: bool = True,
        history: int = 50,
        reversal_weight: float = 0.1,
        epochs: int = 20,
        match_histograms: bool = True,
        pool_size: int = 128,
        pseudo_share: float = 0.5,
        pseudo_weight: float = 0,
        **kwargs: Any,
    ) -> None:
        super().__init__(backbone=backbone, **kwargs)
        if self.num_classes != 2:
            raise ValueError(f"OMRoadNet maps background and road, not {self.num_classes} classes")
        self.weights = {
            "source": source_weight,
            "cycle": cycle_weight,
            "identity": identity_weight,
            "adversarial": adversarial_weight,
            "reversal": reversal_weight,
            "pseudo": pseudo_weight,
        }
        self.least_squares, self.epochs, self.pseudo_share = least_squares, epochs, pseudo_share
        self.match_histograms = match_histograms
        bands, channels = self.backbone.in_channels, self.backbone.channels
        self.mask_to_image = nn.ModuleList(
            [MODELS.build(backbone), reflecting_conv(channels, bands, 7)]
        )
        self.discriminators = nn.ModuleList(
            MODELS.build({**discriminator, "in_channels": bands}) for _ in "XY"
        )
        self.histories = nn.ModuleList(ImageHistory(history) for _ in "XY")
        self.domain_classifier = DomainClassifier(4 * channels)
        self.pool = PseudoLabelPool(pool_size, bands, crop_size)

    def loss(self, inputs: Tensor, data_samples: SampleList) -> dict[str, Tensor]:
        labels = labels_of(data_samples)
        if not self.is_adapting:
            return {"loss_source": self.cross_entropy(self._forward(inputs), labels)}
        # One size for every batch, so that the history and the pool fit any.
        side = self.pool.masks.shape[-1]
        padding = (0, side - inputs.shape[3], 0, side - inputs.shape[2])
        inputs, labels = F.pad(inputs, padding), F.pad(labels, padding, value=IGNORE)
        x, y = self.target_batch(data_samples, inputs)[0], self._real_masks(labels)

        x_features = self.backbone(x)
        fake_y, fake_x = self._as_mask(self.decode_head(x_features)), self._f(y)
        cycled_x, cycled_y = self._f(fake_y), self._g(fake_x)
        self.discriminators.requires_grad_(False)
        losses: dict[str, Any] = {
            "adversarial": sum(
                self._gan_loss(d(fake), True)
                for d, fake in zip(self.discriminators, (fake_x, fake_y), strict=True)
            ),  # eq. 7
            "cycle": F.l1_loss(cycled_x, x) + F.l1_loss(cycled_y, y),  # eq. 8
        }
        self.discriminators.requires_grad_(True)
        if self.weights["identity"]:
            losses["identity"] = F.l1_loss(self._g(y), y) + F.l1_loss(self._f(x), x)  # eq. 9
        losses |= self._supervised_losses(inputs, labels, x, x_features[0])
        losses = {f"loss_{name}": self.weights[name] * loss for name, loss in losses.items()}
        losses["loss_discriminators"] = sum(
            (self._gan_loss(d(real), True) + self._gan_loss(d(history(fake)), False)) / 2
            for d, history, real, fake in zip(
                self.discriminators, self.histories, (x, y), (fake_x, fake_y), strict=True
            )
        )
        shown = {"X": x, "G(X)": fake_y, "F(G(X))": cycled_x, "Y": y, "F(Y)": fake_x}
        self.pictures = {name: batch.detach() for name, batch in shown.items()}
        return losses

    def _supervised_losses(
        self, source: Tensor, labels: Tensor, x: Tensor, x_encoded: Tensor
    ) -> dict[str, Tensor]:
        losses = {}
        is_reversing = (
            int(self.adaptation_progress * self.epochs) % 3 == 2 and self.weights["reversal"]
        )
        if self.weights["source"] or is_reversing:
            if self.match_histograms:
                source = source.lerp(matched_histograms(source, x), self.adaptation_progress)
            features = self.backbone(source)
            losses["source"] = self.cross_entropy(self.decode_head(features), labels)
        if is_reversing:
            scores = [self.domain_classifier(encoded) for encoded in (features[0], x_encoded)]
            losses["reversal"] = F.softplus(scores[0]).mean() + F.softplus(-scores[1]).mean()
        if self.weights["pseudo"] and self.pool.count:
            images, masks = self.pool.draw(len(x))
            losses["pseudo"] = self.cross_entropy(self._forward(images), masks)
        return losses

    def _real_masks(self, labels: Tensor) -> Tensor:
        """Subset Y: the source's masks, some of them replaced by pseudo-labels."""
        if self.pool.count:
            # A few pseudo-labels must not stand for half of all roads.
            share = self.pseudo_share * self.pool.count / len(self.pool.masks)
            is_replaced = torch.rand(len(labels), 1, 1, device=labels.device) < share
            labels = torch.where(is_replaced, self.pool.draw(len(labels))[1], labels)
        return self._widened(2.0 * (labels == 1)[:, None] - 1)

    def _g(self, x: Tensor) -> Tensor:
        return self._as_mask(self._forward(x))

    def _f(self, y: Tensor) -> Tensor:
        body, last = self.mask_to_image
        return last(body(y)[-1])

    def _as_mask(self, logits: Tensor) -> Tensor:
        """From -1 for background to 1 for road."""
        return self._widened(((logits[:, 1:] - logits[:, :1]) / 2).tanh())

    def _widened(self, mask: Tensor) -> Tensor:
        """A mask has as many channels as an image, so that either generator can take either."""
        wide = mask.expand(-1, self.backbone.in_channels, -1, -1)
        return wide.contiguous(memory_format=self.data_preprocessor.memory_format)

    def _gan_loss(self, scores: Tensor, as_real: bool) -> Tensor:
        if self.least_squares:
            return (scores.float() - float(as_real)).square().mean()
        return F.softplus(-scores.float() if as_real else scores.float()).mean()


class PseudoLabelPool(nn.Module):
    """Target crops and the masks accepted for them. As buffers, they are in every checkpoint."""

    images: Tensor
    masks: Tensor
    added: Tensor

    def __init__(self, size: int, bands: int, side: int) -> None:
        super().__init__()
        self.register_buffer("images", torch.zeros(size, bands, side, side, dtype=torch.float16))
        self.register_buffer("masks", torch.zeros(size, side, side, dtype=torch.uint8))
        self.register_buffer("added", torch.tensor(0))

    @property
    def count(self) -> int:
        return min(int(self.added), len(self.masks))

    def add(self, image: Tensor, mask: Tensor) -> None:
        """The oldest makes way."""
        slot = int(self.added) % len(self.masks)
        self.images[slot], self.masks[slot] = image, mask
        self.added += 1

    def draw(self, count: int) -> tuple[Tensor, Tensor]:
        chosen = torch.randint(self.count, (count,))
        return self.images[chosen].float(), self.masks[chosen].long()


def matched_histograms(source: Tensor, reference: Tensor) -> Tensor:
    """Give each band of each image the values of its reference, in the order of its own."""
    order = source.flatten(2).argsort(2)
    values = reference.flatten(2).sort(2).values
    return torch.empty_like(values).scatter_(2, order, values).view(source.shape)
