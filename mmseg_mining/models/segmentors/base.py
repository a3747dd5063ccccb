"""What a segmentor tells the engine about itself."""

from collections.abc import Mapping
from typing import Any, ClassVar

from mmengine.logging import MessageHub
from mmseg.models import EncoderDecoder


class TrainingSegmentor(EncoderDecoder):
    """An `EncoderDecoder` with further parts that serve training only.

    Attributes:
        inference_type: The registered segmentor that its model file builds.
        inference_parts: The arguments that the model file keeps, and the submodules of those names.
        needs_teacher: Whether it learns from the model file in the config's `teacher`.
        starts_from_teacher: Whether that file's network takes the place of the config's.
        takes_second_modality: Whether its input has those bands after the image's. Their number
            is then passed as `aux_channels`. A backbone may declare this too.
    """

    inference_type: ClassVar[str] = "EncoderDecoder"
    inference_parts: ClassVar[tuple[str, ...]] = (
        "data_preprocessor",
        "backbone",
        "neck",
        "decode_head",
        "test_cfg",
    )
    needs_teacher: ClassVar[bool] = False
    starts_from_teacher: ClassVar[bool] = False
    takes_second_modality: ClassVar[bool] = False

    @property
    def progress(self) -> float:
        """The share of training that is done."""
        hub = MessageHub.get_current_instance()
        return hub.get_info("iter", 0) / (hub.get_info("max_iters") or 1)

    @classmethod
    def settings_for_teacher(cls, teacher: Mapping[str, Any]) -> dict[str, Any] | None:
        """The arguments that follow from a teacher's config, or None if that model cannot teach."""
        return {}
