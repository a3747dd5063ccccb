"""The registry that `_scope_="mmseg_mining"` selects. Every other part is in mmseg's own."""

from mmengine.registry import Registry
from mmseg.registry import TRANSFORMS as MMSEG_TRANSFORMS

TRANSFORMS = Registry("transform", parent=MMSEG_TRANSFORMS, scope="mmseg_mining")
