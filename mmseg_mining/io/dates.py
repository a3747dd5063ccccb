"""When a scene was taken, as ISO text: a day or, if no more is known, a year."""

import datetime
import re
from collections.abc import Iterable, Mapping

# TIFFTAG_DATETIME is not among them: it says when the file was written.
DATE_TAGS = (
    "ACQUISITIONDATETIME",
    "ACQUISITION_DATE",
    "DATE_ACQUIRED",
    "PRODUCT_START_TIME",
    "SENSING_TIME",
)
DAY = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_.]?)(\d\d)\2(\d\d)(?!\d)")
# Not SCENE_ROW_COLUMN, whose numbers may look like years.
YEAR = re.compile(r"\D*((?:19|20)\d\d)\D*")
FIRST_YEAR = 1972  # Landsat 1


def date_of(tags: Mapping[str, str], names: Iterable[str]) -> str | None:
    """From a raster's tags or, failing that, the first of the names that holds a date."""
    by_name = {name.upper(): text for name, text in tags.items()}
    texts = [*(by_name[tag] for tag in DATE_TAGS if tag in by_name), *names]
    return next(filter(None, map(_date_in, texts)), None)


def is_later(first: str | None, second: str | None) -> bool:
    """Whether the first date is known to come after the second."""
    if not (first and second):
        return False
    shared = min(len(first), len(second))
    return first[:shared] > second[:shared]


def _date_in(text: str) -> str | None:
    for year, _, month, day in DAY.findall(text):
        try:
            return datetime.date(int(year), int(month), int(day)).isoformat()
        except ValueError:
            continue
    match = YEAR.fullmatch(text)
    return match[1] if match and FIRST_YEAR <= int(match[1]) <= datetime.date.today().year else None
