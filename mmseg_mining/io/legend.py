"""Deciding which class each value or colour of a set of masks stands for."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from mmseg_mining.classes import IGNORE
from mmseg_mining.errors import InputError, bullet_list
from mmseg_mining.io.masks import (
    COLOUR,
    MISSING,
    NOT_A_NUMBER,
    MaskContents,
    code_name,
    colour_code,
)

# Values from here up are brightness levels, not class numbers.
FIRST_LEVEL = 64
ANY_OTHER = "*"

ValueMap = Mapping[int | str, int]
# As users give it.
ValueMapText = str | Mapping[Any, int | str]


@dataclass(frozen=True)
class Legend:
    """The class of every code of one mask."""

    classes: dict[int, int]

    def apply(self, codes: np.ndarray) -> np.ndarray:
        known, classes = np.array(sorted({**self.classes, MISSING: IGNORE}.items())).T
        return classes.astype(np.uint8)[np.searchsorted(known, codes)]


def parse_value_map(given: ValueMapText) -> dict[int | str, int]:
    """Read '0=0,255=1', '#6EC1E4=1,*=0' or '9=ignore', or a mapping of the same."""
    text = given if isinstance(given, str) else ",".join(f"{k}={x}" for k, x in given.items())
    value_map: dict[int | str, int] = {}
    for pair in text.split(","):
        match = re.fullmatch(r"\s*(-?\d+|#[0-9a-f]{6}|\*|nan)\s*=\s*(\d+|ignore)\s*", pair.lower())
        if not match or (match[2] != "ignore" and int(match[2]) > IGNORE):
            raise InputError(
                "--value-map",
                f"cannot read '{pair}'.",
                "Write VALUE=CLASS pairs, such as 0=0,255=1 or '#6EC1E4=1,*=0'. "
                "A class is a number below 255, or 'ignore'.",
            )
        key: int | str = match[1]
        if match[1].startswith("#"):
            key = int(colour_code(*np.frombuffer(bytes.fromhex(match[1][1:]), np.uint8)))
        elif match[1] == "nan":
            key = NOT_A_NUMBER
        elif match[1] != ANY_OTHER:
            key = int(match[1])
        value_map[key] = IGNORE if match[2] == "ignore" else int(match[2])
    return value_map


def decide_legends(masks: Sequence[MaskContents], value_map: ValueMap | None) -> list[Legend]:
    """A legend for each mask, judged from all of them. Where that is ambiguous, it stops."""
    meanings = _meanings(masks, value_map or {})
    counts = [_tally(s.counts, meaning) for s, meaning in zip(masks, meanings, strict=True)]
    fills = {NOT_A_NUMBER, *(mask.nodata for mask in masks)}
    rule = value_map or _infer(masks, counts, fills)

    legends, unknown = [], []
    for mask, meaning, count in zip(masks, meanings, counts, strict=True):
        fill = dict.fromkeys((mask.nodata, NOT_A_NUMBER), IGNORE) if value_map else {}
        classes = {key: rule.get(key, fill.get(key, rule.get(ANY_OTHER, -1))) for key in count}
        unknown += [
            f"{mask.path}: {code_name(key)} ({count[key]:,} pixels)"
            for key, index in classes.items()
            if index < 0
        ]
        legends.append(Legend({code: classes[key] for code, key in meaning.items()}))
    if unknown:
        raise InputError(
            "--value-map",
            f"gives no class to these values:{bullet_list(unknown)}",
            "Add them, or end it with '*=0' (background) or '*=ignore'.",
        )
    return legends


def _meanings(masks: Sequence[MaskContents], value_map: ValueMap) -> list[dict[int, int]]:
    """Put each mask's codes in terms that all the masks share: values or else colours."""
    pairs = {
        (value, colour)
        for mask in masks
        for value, colour in (mask.palette or {}).items()
        if value != mask.nodata
    }
    value_of = {colour: value for value, colour in sorted(pairs, reverse=True)}
    as_colours = _palettes_are_pictures(masks, pairs, value_map)
    levels = [key for key in value_map if isinstance(key, int) and 0 <= key <= 255]

    meanings = []
    for mask in masks:
        if mask.palette is not None and as_colours:
            meaning = {v: v if v == mask.nodata else c for v, c in mask.palette.items()}
        elif mask.palette is None and not as_colours:
            is_picture = any(code >= COLOUR for code in mask.counts)
            meaning = {c: value_of.get(c, c) if is_picture else c for c in mask.counts}
        else:
            meaning = {code: code for code in mask.counts}
        if mask.is_lossy and any(FIRST_LEVEL <= level < 255 for level in levels):
            meaning = {c: min(levels, key=lambda x: abs(x - _brightness(c))) for c in mask.counts}
        elif _is_blurred_binary(mask):
            meaning = {code: 255 * (_brightness(code) >= 128) for code in mask.counts}
        meanings.append(meaning)
    return meanings


def _palettes_are_pictures(
    masks: Sequence[MaskContents], pairs: set[tuple[int, int]], value_map: ValueMap
) -> bool:
    """Whether colours count: a picture's palette has any indices that its program chose."""
    named = {key for key in value_map if isinstance(key, int)}
    colours = dict(pairs)
    if any(key >= COLOUR for key in named):
        return True
    if not pairs or all(mask.is_placed for mask in masks if mask.palette):
        return False  # a GIS keeps the values
    if len(pairs) != len(colours):
        return True
    if not set(colours.values()) <= {0, 255} or (
        named and set(colours) <= named and 255 not in named
    ):
        return False
    if colours.get(0) == 255 and not named:
        raise InputError(
            next(mask.path for mask in masks if mask.palette),
            "has a palette in which 0 is white, so either colour could be the background.",
            "Add --value-map 0=0,1=1 if it is white, or 0=0,255=1 if it is black.",
        )
    return True


def _is_blurred_binary(mask: MaskContents) -> bool:
    """Whether a mask is black and white, but for JPEG ringing or anti-aliased edges."""
    if mask.palette is not None or not all(0 <= c <= 255 or c >= COLOUR for c in mask.counts):
        return False
    levels = _tally(mask.counts, {code: _brightness(code) for code in mask.counts})
    in_between = sum(pixels for level, pixels in levels.items() if FIRST_LEVEL <= level < 192)
    bright = sum(pixels for level, pixels in levels.items() if level >= 192)
    many_levels = sum(FIRST_LEVEL <= level < 255 for level in levels if level) > 8
    is_grey = max(mask.counts, default=0) < COLOUR
    return bright > 0 and in_between < 2 * bright and is_grey and (mask.is_lossy or many_levels)


def _brightness(code: int) -> int:
    return code if code < COLOUR else code >> 8 & 255


def _tally(counts: Counter[int], meaning: Mapping[int, int]) -> Counter[int]:
    tally: Counter[int] = Counter()
    for code, pixels in counts.items():
        tally[meaning[code]] += pixels
    return tally


def _infer(
    masks: Sequence[MaskContents], counts: Sequence[Counter[int]], fills: Iterable[float | None]
) -> ValueMap:
    values = {value for count in counts for value in count}
    ignored = {value for value in values if value in fills}
    marks = values - ignored - {0}
    # Beside class numbers, 255 is mmseg's "ignore", unless some mask is just black and white.
    if len(marks) > 1 and not any(255 in count and set(count) <= {0, 255} for count in counts):
        ignored |= marks & {255}
        marks -= {255}
    rule: dict[int | str, int] = {0: 0, **dict.fromkeys(ignored, IGNORE)}
    if len(marks) == 1:
        # Rasterising tools save the background of a binary mask as nodata.
        rule |= {0: 0} if 0 in values or len(ignored) > 1 else dict.fromkeys(ignored, 0)
        if marks == {255}:
            _check_not_collar([s for s, count in zip(masks, counts, strict=True) if 255 in count])
        if max(marks) >= FIRST_LEVEL:
            return {**rule, max(marks): 1}
    if marks and all(0 < mark < FIRST_LEVEL for mark in marks):
        return {**rule, **{mark: mark for mark in marks}}

    seen = [
        f"{code_name(value)}: {sum(count[value] for count in counts):,} pixels, as in "
        f"{next(s.path for s, count in zip(masks, counts, strict=True) if value in count)}"
        for value in sorted(values)
    ]
    raise InputError(
        masks[0].path.parent,
        f"the masks' values {'are ambiguous' if marks else 'mark nothing'}:{bullet_list(seen)}",
        "Say what each means with --value-map, such as 0=0,255=1 or 0=0,1=1,255=ignore "
        "or '#6EC1E4=1,*=0'.",
    )


def _check_not_collar(masks: Sequence[MaskContents]) -> None:
    if all(mask.collar == 255 for mask in masks):
        raise InputError(
            masks[0].path,
            "holds 255 only around its edge: that may be a collar with no data, or a mine.",
            "For a collar, give the map --nodata 255, or the value map 0=0,255=ignore. "
            "For a mine, add --value-map 0=0,255=1.",
        )
