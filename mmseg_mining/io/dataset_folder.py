"""The dataset folder: mmseg's `img_dir` and `ann_dir`, and `dataset.json` to describe them."""

from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from mmseg_mining.errors import InputError
from mmseg_mining.files import read_json, write_json
from mmseg_mining.io.imagery import Imagery, SecondModality
from mmseg_mining.io.versions import require_version
from mmseg_mining.limits import require_class_count

FORMAT_VERSION = 2
MANIFEST = "dataset.json"
CONTACT_SHEET = "contact_sheet.png"
SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class Tile:
    """One image and its mask.

    Attributes:
        name: The stem of both files.
        source: The scene that it was cut from.
        site: Tiles of one site show the same mine or neighbouring ground.
        window: Column, row, width and height in the scene.
        class_pixels: How many pixels of each class its mask holds.
    """

    name: str
    split: str
    source: str
    site: str
    window: list[int]
    class_pixels: list[int]

    def image_path(self, root: Path) -> Path:
        return root / "img_dir" / self.split / f"{self.name}.tif"

    def mask_path(self, root: Path) -> Path:
        return root / "ann_dir" / self.split / f"{self.name}.png"

    def aux_path(self, root: Path) -> Path:
        return root / "aux_dir" / self.split / f"{self.name}.tif"


def read_mask(path: Path) -> np.ndarray:
    """Exactly as mmseg's `LoadAnnotations` will. Users' own masks come in by `io.masks`."""
    with Image.open(path) as picture:
        return np.array(picture)


def write_mask(path: Path, mask: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(mask.astype(np.uint8)).save(path)


def eroded_mask_path(mask: Path) -> Path:
    """Where the ISPRS benchmarks keep a mask's twin that ignores the edges of objects."""
    return mask.parents[2] / "ann_eroded_dir" / mask.parent.name / mask.name


@dataclass(frozen=True)
class Manifest:
    """The content of `dataset.json`.

    Attributes:
        mixed_levels: Whether the user accepted scenes that look to be in different units.
        has_sites: False for a benchmark's tiles, which do not say which show one mine.
    """

    classes: list[str]
    palette: list[list[int]]
    imagery: Imagery
    aux: SecondModality | None
    tile_size: int
    tiles: list[Tile]
    mixed_levels: bool = False
    has_sites: bool = True

    @classmethod
    def read(cls, root: Path) -> "Manifest":
        path = root / MANIFEST
        if not path.is_file():
            raise InputError(
                root,
                f"has no {MANIFEST}." if root.exists() else "does not exist.",
                "Make a dataset folder with 'mmseg-mining prepare' or 'mmseg-mining convert', "
                "and name it with --data.",
            )
        content = read_json(path)
        version = content.get("format_version") if isinstance(content, dict) else None
        require_version(path, version, FORMAT_VERSION, "a dataset description")
        try:
            require_class_count(path, len(content["classes"]))
            if any(len(t["class_pixels"]) != len(content["classes"]) for t in content["tiles"]):
                raise InputError(
                    path, "has other classes than its tiles count.", "Prepare the dataset again."
                )
            return cls(
                classes=content["classes"],
                palette=content["palette"],
                imagery=Imagery.from_dict(content),
                aux=SecondModality.from_dict(content["aux"]),
                tile_size=content["tile_size"],
                tiles=[Tile(**tile) for tile in content["tiles"]],
                mixed_levels=content.get("mixed_levels", False),
                has_sites=content.get("has_sites", True),
            )
        except (KeyError, TypeError) as error:
            raise InputError(
                path, f"has a missing or unknown entry ({error}).", "Prepare the dataset again."
            ) from error

    def write(self, root: Path) -> None:
        content = asdict(self)
        imagery, tiles = content.pop("imagery"), content.pop("tiles")
        write_json(
            root / MANIFEST,
            {"format_version": FORMAT_VERSION, **content, **imagery, "tiles": tiles},
        )

    def tiles_of(self, split: str) -> list[Tile]:
        return [tile for tile in self.tiles if tile.split == split]

    def class_pixels(self, split: str) -> list[int]:
        tiles = self.tiles_of(split)
        return [sum(tile.class_pixels[i] for tile in tiles) for i in range(len(self.classes))]
