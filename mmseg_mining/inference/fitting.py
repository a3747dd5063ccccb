"""Making a scene into what a model was trained on, or saying why it cannot be."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from mmseg_mining.errors import InputError
from mmseg_mining.io.imagery import Imagery, describe_range
from mmseg_mining.io.scene import Scene

SAMPLE_SIDE = 512
# A sample of fewer pixels may lie wholly inside a mine or a lake, and says nothing of an offset.
VARIED_SAMPLE = 200**2


def bands_for(path: Path, imagery: Imagery, chosen: Sequence[int] | None) -> list[int]:
    """The scene's bands in the model's order: as chosen, or by description, or by position."""
    with Scene(path, find_collar=False) as scene:
        named, own = scene.bands_named(imagery.band_names), scene.band_names
        is_own_tile = scene.source_bands == imagery.bands and len(own) == len(imagery.bands)
    if chosen:
        if len(chosen) == len(imagery.bands):
            return list(chosen)
    elif named:
        return named
    elif is_own_tile:  # `prepare` has put its bands in order already
        return list(range(1, len(own) + 1))
    elif len(own) == imagery.source_band_count:
        # A scene that has lost the names of reordered bands may have been reordered too.
        is_in_order = imagery.bands == list(range(1, len(own) + 1))
        if not all(imagery.band_names) or (is_in_order and not all(own)):
            return imagery.bands
    wanted = ", ".join(
        name or f"band {number} of {imagery.source_band_count}"
        for number, name in zip(imagery.bands, imagery.band_names, strict=True)
    )
    listed = f" ({', '.join(name or 'unnamed' for name in own)})" if any(own) else ""
    raise InputError(
        path,
        f"has {len(own)} band(s){listed}, but the model takes {len(imagery.bands)}: {wanted}.",
        "Give their numbers in this scene, in that order, with --bands.",
    )


def require_value_range(scene: Scene, imagery: Imagery, scale: float, offset: float) -> None:
    """Refuse values in other units, which would give a confident and wrong map."""
    preview = scene.preview(SAMPLE_SIDE)[0]
    sample = preview[:, ~np.isnan(preview[0])] * scale + offset
    if not sample.size:
        return
    own = np.percentile(sample, [1, 99], axis=1).T
    dtype = scene.dtype if (scale, offset) == (1, 0) else None
    if not imagery.fits_range(own, dtype):
        factor = scale / (imagery.scale_of(own) or 1)
        raise InputError(
            scene.path,
            f"has {scene.dtype} values {describe_range(own)}{'' if dtype else ' once scaled'}, "
            f"but the model was trained on {imagery.dtype} {describe_range(imagery.value_range)}.",
            "Convert them with --scale and --offset (value x scale + offset; the ranges suggest a "
            f"scale near {factor:.1g}). If the units are right, add --skip-range-check.",
        )
    # An offset, such as the one that Sentinel-2 gained in 2022, moves every band off its ground.
    dark, mean, std = np.array(imagery.value_range)[:, 0], imagery.mean, np.array(imagery.std)
    is_shifted = (own[:, 0] > mean).all() or (np.median(sample, 1) < dark - std / 2).all()
    if is_shifted and sample.shape[1] >= VARIED_SAMPLE:
        suggested = offset + (dark - own[:, 0]).mean()
        raise InputError(
            scene.path,
            f"has values {describe_range(own)}, but the model was trained on values "
            f"{describe_range(imagery.value_range)}: every band is shifted.",
            f"Correct that with --offset (the darkest ground suggests {suggested:.2g}). "
            "If the ground really is like this, add --skip-range-check.",
        )
