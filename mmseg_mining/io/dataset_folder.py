"""The dataset folder: mmseg's `img_dir` and `ann_dir`, `dataset.json`, and benchmarks' classes."""

import shlex
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from mmseg_mining.errors import InputError
from mmseg_mining.files import read_json, write_json
from mmseg_mining.io.stored import Imagery, SecondModality, check_version, parse_stored
from mmseg_mining.limits import check_class_count

FORMAT_VERSION = 2
MANIFEST = "dataset.json"
CONTACT_SHEET = "contact_sheet.png"
SPLITS = ("train", "val", "test")

FJMINE_CLASSES = ["background", "mining"]
DEEPGLOBE_CLASSES = ["background", "road"]

# The order is inferred from the paper's figures. The colours are PASCAL VOC's first six.
TVRSI_COLOURS = {
    "background": [0, 0, 0],
    "farmland": [128, 0, 0],
    "building": [0, 128, 0],
    "drainage": [128, 128, 0],
    "road": [0, 0, 128],
    "vegetation": [128, 0, 128],
}
ISPRS_COLOURS = {
    "impervious_surface": [255, 255, 255],
    "building": [0, 0, 255],
    "low_vegetation": [0, 255, 255],
    "tree": [0, 255, 0],
    "car": [255, 255, 0],
    "clutter": [255, 0, 0],
}


@dataclass(frozen=True)
class Benchmark:
    """A public dataset: the names that `convert` knows it by, its classes, and its source."""

    names: tuple[str, ...]
    classes: list[str]
    origin: str

    def missing_from(self, root: Path) -> InputError:
        name = root.name if root.name in self.names else "|".join(self.names)
        return InputError(
            root,
            f"{f'has no {MANIFEST}' if root.exists() else 'does not exist'}. {self.origin}",
            "With the download as SOURCE, a zip file or a folder, run:\n"
            f"    mmseg-mining convert {name} SOURCE --out {shlex.quote(root.as_posix())}\n"
            "For your own imagery, run 'mmseg-mining prepare', and name its folder with --data.",
        )


BENCHMARKS = {
    "DeepGlobeRoadDataset": Benchmark(
        ("deepglobe",),
        DEEPGLOBE_CLASSES,
        "The dataset is that of the DeepGlobe 2018 road extraction challenge (deepglobe.org).",
    ),
    "FJMineDataset": Benchmark(
        ("fjmine",),
        FJMINE_CLASSES,
        "CUG-FJMine comes from the authors of the SWDF-Net paper, 'Spatial Prompt and Wavelet "
        "Mamba-Based Multi-Scale Cross-domain Feature Fusion Network for Segmentation of "
        "Mining-Disturbed Land'.",
    ),
    "TVRSIDataset": Benchmark(
        ("tvrsi",),
        list(TVRSI_COLOURS),
        "TV-RSI comes from the authors of the paper 'MPLNet: Mamba prompt learning network for "
        "semantic segmentation of remote sensing images of traditional villages'.",
    ),
    "ISPRSTilesDataset": Benchmark(
        ("vaihingen", "potsdam"),
        list(ISPRS_COLOURS),
        "The dataset is from ISPRS's 2D Semantic Labeling Contest (isprs.org).",
    ),
}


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
        check_version(path, version, FORMAT_VERSION, "a dataset description")
        manifest = parse_stored(path, content, cls, "Prepare the dataset again.")
        check_class_count(path, len(manifest.classes))
        if any(len(tile.class_pixels) != len(manifest.classes) for tile in manifest.tiles):
            raise InputError(
                path, "has other classes than its tiles count.", "Prepare the dataset again."
            )
        return manifest

    def __repr__(self) -> str:
        counts = ", ".join(f"{len(self.tiles_of(split))} {split}" for split in SPLITS)
        return f"<Dataset of {', '.join(self.classes) or 'no classes'}: {counts} tiles>"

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
