"""Sizes far beyond real use. Past them, an input is a mistake or a trap, and is refused at once."""

import zipfile
from pathlib import Path

from mmseg_mining.errors import InputError

LONGEST_SIDE = 2_000_000  # pixels: 1,000 km at half a metre
MOST_PIXELS = 10**11
MOST_BANDS = 1024
LARGEST_WINDOW = 8192  # the side of a tile or a window, which is held in memory whole
COARSEST_PIXELS = 4  # times the wanted pixel size, on either axis
MOST_CLASSES = 255  # with the background; 255 itself is nodata
MOST_UNPACKED_BYTES = 500 * 10**9
MOST_ARCHIVE_MEMBERS = 2_000_000
DEEPEST_NESTING = 4


def check_raster_size(subject: object, height: int, width: int, bands: int = 1) -> None:
    if max(height, width) > LONGEST_SIDE or height * width > MOST_PIXELS or bands > MOST_BANDS:
        raise InputError(
            subject,
            f"is {width:,} x {height:,} pixels in {bands} band(s). The limits are "
            f"{LONGEST_SIDE:,} a side, {MOST_PIXELS:,} in all, and {MOST_BANDS} bands.",
            "Check its size and pixel size in a GIS. If they are right, cut it into parts.",
        )


def check_window_size(subject: object, side: int) -> None:
    if not 0 < side <= LARGEST_WINDOW:
        raise InputError(
            subject, f"asks for {side} pixels a side.", f"Give from 1 to {LARGEST_WINDOW}."
        )


def check_class_count(subject: object, count: int) -> None:
    if count > MOST_CLASSES:
        raise InputError(
            subject,
            f"has {count} classes, and the limit is {MOST_CLASSES}.",
            "Merge some, and check that they are classes and not names or ids.",
        )


class ArchiveBudget:
    """What the zip files of one input may hold between them, judged before any is unpacked."""

    def __init__(self) -> None:
        self._bytes = self._members = 0

    def spend(self, subject: Path, archive: zipfile.ZipFile, depth: int = 1) -> None:
        # zipfile reads no more of a member than it declares.
        self._bytes += sum(member.file_size for member in archive.infolist())
        self._members += len(archive.infolist())
        if (
            self._bytes > MOST_UNPACKED_BYTES
            or self._members > MOST_ARCHIVE_MEMBERS
            or depth > DEEPEST_NESTING
        ):
            raise InputError(
                subject,
                f"unpacks to {self._bytes / 1e9:,.0f} GB in {self._members:,} files, {depth} zip "
                f"file(s) deep. The limits are {MOST_UNPACKED_BYTES // 10**9} GB, "
                f"{MOST_ARCHIVE_MEMBERS:,} files and {DEEPEST_NESTING} deep.",
                "If you trust it, unpack it yourself and give the folder.",
            )
