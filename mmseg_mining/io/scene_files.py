"""Finding scenes: single rasters, addresses and products of one file a band; and their dates."""

import datetime
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit
from xml.etree import ElementTree

import numpy as np
from rasterio.dtypes import dtype_rev, typename_fwd
from rasterio.enums import MaskFlags

from mmseg_mining.errors import InputError
from mmseg_mining.files import PathLike
from mmseg_mining.io.bands import RGB, band_key
from mmseg_mining.io.rasters import find_rasters, grid_of, open_raster

BAND = r"(?:sr_)?b\d{1,2}a?|red|green|blue|nir(?:0[89])?|swir\d{1,2}|rededge\d|coastal"
CLOUD_BANDS = r"scl|qa_pixel"
OTHER_LAYERS = r"aot|fmask|wvp|tci|visual|pvi|(?:sr_)?qa_[a-z]+|st_[a-z0-9]+|[sv][az]a|sr_[a-z_]+"
# What comes before a layer's name and after it is the same for all of a scene's files.
LAYER_NAME = re.compile(
    rf"(?<![^_.-])(?:(?P<band>{BAND})|(?P<clouds>{CLOUD_BANDS})|{OTHER_LAYERS})(?:_\d+m)?(?![^_.-])",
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
MONTH = re.compile(r"(?<!\d)(?:19|20)\d\d-(?:0[1-9]|1[0-2])(?![\d-])")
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

    # A site's name may hold a layer's too, so every place in a name is tried.
    products: dict[tuple, dict[Path, re.Match]] = defaultdict(dict)
    for path in (scene.path for scene in found.values() if scene.is_local):
        for match in filter(None, (LAYER_NAME.match(path.stem, i) for i in range(len(path.stem)))):
            products[(_product_folder(path), *_around(match))][path] = match
    product_of: dict[Path, SceneFiles] = {}
    for names in sorted(products.values(), key=len, reverse=True):
        if names.keys().isdisjoint(product_of) and (product := _stacked(names)):
            product_of.update(dict.fromkeys(product.layers, product))
    return list(dict.fromkeys(product_of.get(scene.path, scene) for scene in found.values()))


def _is_address(text: str) -> bool:
    return bool(ADDRESS.match(text)) and not Path(text).exists()


def _product_folder(path: Path) -> Path:
    """Sentinel-2 keeps each resolution's bands in a folder of their own."""
    return path.parents[1] if re.fullmatch(r"R\d0m", path.parent.name) else path.parent


def _around(match: re.Match) -> tuple[str, str]:
    return match.string[: match.start()], match.string[match.end() :]


def _stacked(names: Mapping[Path, re.Match]) -> SceneFiles | None:
    """The files as one scene, if they are single bands of the same ground."""
    bands = {path: match["band"] for path, match in names.items() if match["band"]}
    clouds = next((path for path, match in names.items() if match["clouds"]), None)
    try:
        stack = _stack_as_vrt(bands) if bands and len(names) > 1 else None
    except InputError:  # a damaged file is reported when its turn comes
        return None
    if not stack:
        return None
    first = next(iter(bands))
    (head, tail), folder = _around(names[first]), _product_folder(first)
    stem = f"{head[:-1]}{tail}".strip("_.-") or folder.resolve().name
    label = str(folder / f"{head}*{tail}{first.suffix}")
    return SceneFiles(folder / f"{stem}{first.suffix}", stack, label, tuple(names), clouds)


def _stack_as_vrt(bands: Mapping[Path, str]) -> str | None:
    """A virtual raster on the finest band's grid. Of a band in two resolutions, the finer."""
    headers, masked = {}, []
    for path in bands:
        with open_raster(path) as raster:
            headers[path] = grid_of(raster), raster.meta, raster.scales[0], raster.offsets[0]
            masked += [path] if raster.mask_flag_enums[0] == [MaskFlags.per_dataset] else []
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

    def add_source(band: ElementTree.Element, path: Path, part: str) -> None:
        source = ElementTree.SubElement(band, "SimpleSource")
        add(source, "SourceFilename", path.resolve())
        add(source, "SourceBand", part)
        for tag, area in (("SrcRect", headers[path][0]), ("DstRect", grid)):
            size = {"xSize": str(area.width), "ySize": str(area.height)}
            ElementTree.SubElement(source, tag, size, xOff="0", yOff="0")

    root = ElementTree.Element(
        "VRTDataset", rasterXSize=str(grid.width), rasterYSize=str(grid.height)
    )
    if grid.crs:
        add(root, "SRS", grid.crs.to_wkt())
    if not grid.transform.is_identity:
        add(root, "GeoTransform", ",".join(map(repr, grid.transform.to_gdal())))
    chosen = {band_key(bands[path]): path for path in reversed(finest_first)}
    for path in (chosen[key] for key in _in_usual_order(list(chosen))):
        _, meta, scale, offset = headers[path]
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
        add_source(band, path, "1")
    if masked:
        mask = ElementTree.SubElement(root, "MaskBand")
        add_source(
            ElementTree.SubElement(mask, "VRTRasterBand", dataType="Byte"), masked[0], "mask,1"
        )
    return ElementTree.tostring(root, "unicode")


def _in_usual_order(keys: Sequence[str]) -> list[str]:
    """Numbered bands by number. Named ones as red, green, blue, and then the others."""

    def rank(key: str) -> tuple[int, str]:
        if number := re.fullmatch(r"b(\d+)a?", key):
            return int(number[1]), key
        return RGB.index(key) if key in RGB else len(RGB), key

    return sorted(keys, key=rank)


def date_of(tags: Mapping[str, str], names: Iterable[str]) -> str | None:
    """An ISO day, month or year, from a raster's tags or else the first name that holds one."""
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
    if month := MONTH.search(text):
        return month[0]
    # One number alone: in SCENE_ROW_COLUMN, either may look like a year.
    numbers = re.findall(r"(?<![^\W_])\d+(?![^\W_])", text) or re.findall(r"\d+", text)
    is_year = len(numbers) == 1 and FIRST_YEAR <= int(numbers[0]) <= datetime.date.today().year
    return str(int(numbers[0])) if is_year else None
