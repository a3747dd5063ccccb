"""The classes of a map: their ids, names and colours."""

import colorsys
import re
from collections.abc import Sequence
from dataclasses import dataclass

# Nodata in class rasters, and what mmseg ignores in labels.
IGNORE = 255


def default_palette(classes: int) -> list[list[int]]:
    """Black for the background, then bright hues that stay apart from each other."""
    hues = [(0.51 + 0.618 * index) % 1 for index in range(classes - 1)]
    colours = [[round(255 * part) for part in colorsys.hsv_to_rgb(hue, 0.9, 1)] for hue in hues]
    return [[0, 0, 0], *colours]


@dataclass(frozen=True)
class MapClass:
    id: int
    name: str
    colour: Sequence[int]


def numbered_classes(names: Sequence[str], palette: Sequence[Sequence[int]] = ()) -> list[MapClass]:
    colours = palette or default_palette(len(names))
    return [MapClass(index, name, list(colours[index])) for index, name in enumerate(names)]


UNDISTURBED, STABLE, GAINED, LOST = range(4)
CHANGE_CLASSES = numbered_classes(
    ["undisturbed", "stable", "gained", "lost"],
    [(0, 0, 0), (255, 214, 0), (255, 26, 102), (0, 176, 255)],
)


def is_change(classes: Sequence[MapClass]) -> bool:
    return [entry.name for entry in classes] == [entry.name for entry in CHANGE_CLASSES]


def default_disturbed(classes: Sequence[MapClass]) -> list[int]:
    """All but class 0 or, on a map of change, what is disturbed at the later date."""
    return [STABLE, GAINED] if is_change(classes) else [entry.id for entry in classes if entry.id]


def find_class(classes: Sequence[MapClass], text: object) -> int | None:
    """The id of the class that a person means, by its name in any case or else by its number."""
    key = str(text).strip().casefold()
    by_number = {spelling: c.id for c in classes for spelling in (f"{c.id}", f"{c.id}.0")}
    if any(entry.name.isdigit() for entry in classes):
        by_number = {"0": 0}  # where names are numbers, a number is a name
    return {**by_number, **{c.name.casefold(): c.id for c in classes}}.get(key)


def road_class(names: Sequence[str]) -> int | None:
    """The index of the first class whose name ends in the word road."""
    matches = (re.search(r"(^|[ _-])roads?$", name, re.IGNORECASE) for name in names)
    return next((index for index, match in enumerate(matches) if match and index), None)
