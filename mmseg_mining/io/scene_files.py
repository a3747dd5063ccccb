"""Finding scenes: single rasters, addresses and products of one file a band; and their dates."""

import datetime
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

import numpy as np
from rasterio.dtypes import dtype_rev, typename_fwd

from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.io.bands import RGB, band_key
from mmseg_mining.io.rasters import find_rasters, grid_of, open_raster

BAND = r"(?:sr_)?b\d{1,2}a?|red|green|blue|nir(?:0[89])?|swir\d{1,2}|rededge\d|coastal"
CLOUD_BANDS = r"scl|qa_pixel"
OTHER_LAYERS = r"aot|wvp|tci|visual|pvi|(?:sr_)?qa_[a-z]+|st_[a-z0-9]+|[sv][az]a|sr_[a-z_]+"
# What comes before a layer's name and after it is the same for all of a scene's files.
LAYER_FILE = re.compile(
    rf"(?P<head>|.*?[_.-])(?:(?P<band>{BAND})|(?P<clouds>{CLOUD_BANDS})|{OTHER_LAYERS})"
    r"(?:_\d+m)?(?P<tail>|[_.-].*)",
    re.IGNORECASE,
)
# A URL, one of GDAL's virtual paths, or a subdataset such as NETCDF:file.nc:red.
ADDRESS = re.compile(r"/vsi|[A-Za-z][\w+]+:")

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


# Files, folders and addresses: one, or several.
Places = PathLike | Sequence[PathLike]


@dataclass(frozen=True)
class SceneFiles:
    """Where a scene is.

    Attributes:
        path: Its file or, if it has no single file here, the name that it goes by.
        address: What GDAL opens.
        label: What messages and results call it. A URL's password and query are left out.
        layers: For a scene of one file for each band, all of its files.
        cloud_band: Of those, Sentinel-2's SCL or Landsat's QA_PIXEL.
    """

    path: Path
    address: str
    label: str
    layers: tuple[Path, ...] = ()
    cloud_band: Path | None = None

    def __str__(self) -> str:
        return self.label

    @classmethod
    def at(cls, place: PathLike) -> "SceneFiles":
        """One raster, by its path or address."""
        text = str(place)
        if not _is_address(text):
            return cls(Path(text), text, text)
        url = urlsplit(text)
        label = url._replace(netloc=url.netloc.rpartition("@")[2], query="").geturl()
        label = label if "://" in text or text.startswith("/vsi") else text
        return cls(Path(re.sub(r'[:"]+', "_", label)), text, label)

    @property
    def is_local(self) -> bool:
        return bool(self.layers) or not _is_address(self.address)

    @property
    def location(self) -> str:
        """The same text from any working folder."""
        return str(self.path.resolve()) if self.is_local else self.label


def find_scenes(places: Places, leave_out: Iterable[Path] = ()) -> list[SceneFiles]:
    """The scenes in some files, folders and addresses, in their order, without `leave_out`."""
    others = {path.resolve() for path in leave_out}
    found: dict[str, SceneFiles] = {}
    for place in [places] if isinstance(places, str | os.PathLike) else places:
        members = [place] if _is_address(str(place)) else find_rasters(place)
        for scene in map(SceneFiles.at, members):
            if scene.path.resolve() not in others:
                found.setdefault(scene.location, scene)

    products = defaultdict(list)
    for scene in found.values():
        if scene.is_local and (match := LAYER_FILE.fullmatch(scene.path.stem)):
            products[scene.path.parent, match["head"], match["tail"]].append((scene.path, match))
    product_of = {}
    for members_and_names in products.values():
        for product in _stacked(dict(members_and_names)):
            product_of.update(dict.fromkeys(product.layers, product))
    return list(dict.fromkeys(product_of.get(scene.path, scene) for scene in found.values()))


def _is_address(text: str) -> bool:
    return bool(ADDRESS.match(text)) and not Path(text).exists()


def _stacked(names: Mapping[Path, re.Match]) -> Iterator[SceneFiles]:
    """The files as one scene, if they are single bands of the same ground."""
    bands = {path: match["band"] for path, match in names.items() if match["band"]}
    clouds = next((path for path, match in names.items() if match["clouds"]), None)
    if not bands or len(names) < 2:
        return
    with suppress(InputError):  # a damaged file is reported when its turn comes
        if not (stack := _stack_as_vrt(bands)):
            return
        first, match = next((path, names[path]) for path in bands)
        stem = f"{match['head'][:-1]}{match['tail']}".strip("_.-")
        path = first.with_name(f"{stem or first.resolve().parent.name}{first.suffix}")
        label = first.with_name(f"{match['head']}*{match['tail']}{first.suffix}")
        yield SceneFiles(path, stack, str(label), tuple(names), clouds)


def _stack_as_vrt(bands: Mapping[Path, str]) -> str | None:
    """A virtual raster on the finest band's grid. Of a band in two resolutions, the finer."""
    headers = {}
    for path in bands:
        with open_raster(path) as raster:
            headers[path] = grid_of(raster), raster.meta, raster.scales[0], raster.offsets[0]
    finest_first = sorted(bands, key=lambda path: -headers[path][0].width)
    grid = headers[finest_first[0]][0]
    for own, meta, *_ in headers.values():
        corners = [~grid.transform @ own.transform @ x for x in ((0, 0), own.shape[::-1])]
        is_aligned = own.crs == grid.crs and np.allclose(
            corners, [(0, 0), grid.shape[::-1]], rtol=0, atol=1
        )
        if meta["count"] != 1 or not is_aligned:
            return None

    def add(parent: ElementTree.Element, tag: str, text: object) -> None:
        ElementTree.SubElement(parent, tag).text = str(text)

    root = ElementTree.Element(
        "VRTDataset", rasterXSize=str(grid.width), rasterYSize=str(grid.height)
    )
    if grid.crs:
        add(root, "SRS", grid.crs.to_wkt())
    if not grid.transform.is_identity:
        add(root, "GeoTransform", ",".join(map(repr, grid.transform.to_gdal())))
    chosen = {band_key(bands[path]): path for path in reversed(finest_first)}
    for path in (chosen[key] for key in _in_usual_order(list(chosen))):
        own, meta, scale, offset = headers[path]
        kind = typename_fwd[dtype_rev[meta["dtype"]]]
        band = ElementTree.SubElement(root, "VRTRasterBand", dataType=kind)
        for tag, value in {
            "Description": bands[path],
            "NoDataValue": meta["nodata"],
            "Scale": scale,
            "Offset": offset,
        }.items():
            if value is not None:
                add(band, tag, value)
        source = ElementTree.SubElement(band, "SimpleSource")
        add(source, "SourceFilename", path.resolve())
        for tag, area in (("SrcRect", own), ("DstRect", grid)):
            size = {"xSize": str(area.width), "ySize": str(area.height)}
            ElementTree.SubElement(source, tag, size, xOff="0", yOff="0")
    return ElementTree.tostring(root, "unicode")


def _in_usual_order(keys: Sequence[str]) -> list[str]:
    """Numbered bands by number. Named ones as red, green, blue, and then the others."""

    def rank(key: str) -> tuple[int, str]:
        if number := re.fullmatch(r"b(\d+)a?", key):
            return int(number[1]), key
        return RGB.index(key) if key in RGB else len(RGB), key

    return sorted(keys, key=rank)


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
