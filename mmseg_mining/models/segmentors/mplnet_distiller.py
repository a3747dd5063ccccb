"""MPLNet's second stage: a student that learns from a frozen two-modality teacher."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from mmseg.models import EncoderDecoder
from mmseg.models.utils import resize
from mmseg.registry import MODELS
from mmseg.utils import SampleList, add_prefix
from torch import Tensor, nn

from mmseg_mining.models.backbones import MambaResNet
from mmseg_mining.models.layers import GatedCue, LogitPrompt
from mmseg_mining.models.segmentors.base import TrainingSegmentor
from mmseg_mining.ops import adaptive_mean


@MODELS.register_module()
class MPLNetDistiller(TrainingSegmentor):
    """The student, and the prompts that its teacher gives it in training.

    Prediction is `EncoderDecoder`'s own, so it cannot involve the teacher. The teacher is not a
    submodule either: no optimiser, checkpoint or call of `train()` reaches it.

    Args:
        teacher_channels: Widths of the teacher's five fused levels.
        stream_channels: Widths of its two streams together, at each level.
        cue_source: What the cues are made of: the teacher's 'fused' features, or its 'streams'.
        cue_rate: The chance that a sample gets feature cues, at the start.
        cues_until: The share of training by which that has fallen to zero. None keeps it up.
        tau: The temperature of distillation and of the logit prompt.
        distillation_weight: Weight of tau^2 KL(teacher || student).
        prompt_weight: Weight of the loss on the prompted output.
        **kwargs: As for `EncoderDecoder`. The backbone must take cues, as `MambaResNet` does.
    """

    needs_teacher = True

    def __init__(
        self,
        teacher_channels: Sequence[int],
        stream_channels: Sequence[int] = (),
        cue_source: Literal["fused", "streams"] = "fused",
        cue_rate: float = 0.5,
        cues_until: float | None = 0.5,
        tau: float = 2.0,
        distillation_weight: float = 1.0,
        prompt_weight: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.cue_rate, self.cues_until, self.tau = cue_rate, cues_until, tau
        self.distillation_weight, self.prompt_weight = distillation_weight, prompt_weight
        self.cue_source = cue_source
        given = {"fused": teacher_channels, "streams": stream_channels}[cue_source]
        widths = zip(given, self.backbone.out_channels, strict=True)
        self.cues = nn.ModuleList(GatedCue(*pair) for pair in widths)
        self.logit_prompt = LogitPrompt(self.out_channels, tau)

    @classmethod
    def settings_for_teacher(cls, teacher: Mapping[str, Any]) -> dict[str, Any] | None:
        """A teacher's backbone takes two modalities, and its config gives the fused widths."""
        backbone = MODELS.module_dict.get(str(teacher["backbone"]["type"]).removeprefix("mmseg."))
        if not getattr(backbone, "takes_second_modality", False):
            return None
        with torch.device("meta"):
            stream = MambaResNet(teacher["backbone"]["model_name"])
        return {
            "teacher_channels": teacher["backbone"]["out_channels"],
            "stream_channels": [2 * width for width in stream.out_channels],
        }

    def set_teacher(self, teacher: EncoderDecoder) -> None:
        # Each convolution would otherwise copy its weights into its input's format, at every step.
        teacher.to(memory_format=teacher.data_preprocessor.memory_format)
        self.__dict__["teacher"] = teacher.eval().requires_grad_(False)

    @property
    def cue_chance(self) -> float:
        """Cues vanish at test, so the student must have done without them for a while."""
        if self.cues_until is None:
            return self.cue_rate
        return self.cue_rate * max(1 - self.progress / self.cues_until, 0)

    def loss(self, inputs: Tensor, data_samples: SampleList) -> dict[str, Tensor]:
        raw = torch.stack([sample.all_bands.data for sample in data_samples])
        features, p_t = self._ask_teacher(raw)
        is_cued = torch.rand(len(inputs), 1, 1, 1, device=inputs.device) < self.cue_chance

        def cue(level: int, r: Tensor) -> Tensor:
            return is_cued * self.cues[level](r, features[level])

        levels = self.backbone(inputs, cue if self.cue_chance else None)
        x = self.neck(levels) if self.with_neck else levels
        p_s = self.decode_head(x)
        p_t = resize(p_t, p_s.shape[2:], mode="bilinear", align_corners=self.align_corners)

        losses = add_prefix(self.decode_head.loss_by_feat(p_s, data_samples), "decode")
        prompted = self.decode_head.loss_by_feat(self.logit_prompt(p_s, p_t), data_samples)
        losses["loss_prompted"] = self.prompt_weight * self.parse_losses(prompted)[0]
        has_both = raw.isfinite().all(1, keepdim=True).float()
        losses["loss_distil"] = self.distillation_weight * self._distil(p_s, p_t, has_both)
        if not self.cue_chance:
            # The cues are skipped, but DDP waits for a gradient for every parameter.
            losses["loss_distil"] += 0 * sum(p.flatten()[0] for p in self.cues.parameters())
        if self.with_auxiliary_head:
            losses.update(self._auxiliary_head_forward_train(x, data_samples))
        return losses

    @torch.no_grad()
    def _ask_teacher(self, raw: Tensor) -> tuple[Sequence[Tensor], Tensor]:
        if "teacher" not in self.__dict__:
            raise RuntimeError("MPLNetDistiller has no teacher: add TeacherHook to custom_hooks")
        streams = self.teacher.backbone.streams(self.teacher.data_preprocessor.as_inputs(raw))
        fused = self.teacher.backbone.fuse(streams)
        logits = self.teacher.decode_head(
            self.teacher.neck(fused) if self.teacher.with_neck else fused
        )
        return fused if self.cue_source == "fused" else [torch.cat(x, 1) for x in streams], logits

    def _distil(self, p_s: Tensor, p_t: Tensor, has_both: Tensor) -> Tensor:
        """Over every pixel that has both modalities, labelled or not."""
        student, teacher = ((p.float() / self.tau).log_softmax(1) for p in (p_s, p_t))
        kl = F.kl_div(student, teacher, reduction="none", log_target=True).sum(1, keepdim=True)
        weights = adaptive_mean(has_both, *kl.shape[2:])
        return self.tau**2 * (kl * weights).sum() / weights.sum().clamp(min=1)
