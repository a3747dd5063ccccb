"""Every command on a small synthetic input and on one ten times as large.

Times through Python leave the imports out. With --cli, whole processes are timed too.

    python benchmarks/scaling.py MODEL [--cli] [--only NAME...]
"""

import argparse
import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from affine import Affine
from scipy import ndimage
from timing import OURS, run_command

from mmseg_mining import apis
from mmseg_mining.cli import build_parser

CRS, CORNER = "EPSG:32722", Affine(10, 0, 500_000, 0, -10, 8_000_000)


def write_raster(path: Path, bands: np.ndarray, size: float = 10) -> Path:
    count, height, width = bands.shape
    layout = {"tiled": True, "compress": "deflate", "crs": CRS, "dtype": bands.dtype}
    transform = CORNER @ Affine.scale(size / 10)
    with rasterio.open(
        path, "w", "GTiff", width, height, count, transform=transform, **layout
    ) as x:
        x.write(bands)
        x.descriptions = ("B4", "B3", "B2")[:count] if count == 3 else x.descriptions
    return path


def cases(folder: Path, side: int, model: Path) -> Iterator[tuple[str, list[Any]]]:
    """Each case's name and arguments. Later ones take what earlier ones wrote."""
    random = np.random.default_rng(side)

    def blobs(name: str, smoothness: float, share: float, pixels: int = side) -> Path:
        field = ndimage.gaussian_filter(random.random((pixels, pixels), np.float32), smoothness)
        return write_raster(
            folder / name, (field > np.quantile(field, 1 - share))[None].astype("uint8")
        )

    def discs(name: str, count: int, radius: float) -> Path:
        centres = shapely.points(*(CORNER @ tuple(random.uniform(0, side, (2, count)))))
        gpd.GeoSeries(shapely.buffer(centres, radius), crs=CRS).to_file(folder / name)
        return folder / name

    scene = write_raster(
        folder / "scene.tif", random.uniform(0.03, 0.2, (3, side, side)).astype("f")
    )
    before, after = blobs("2024.tif", 8, 0.2), blobs("2025.tif", 8, 0.2)
    mines, permits = (
        discs("mines.gpkg", side**2 // 2000, 60),
        discs("permits.gpkg", side**2 // 20_000, 400),
    )
    roads = np.zeros((1, side, side), "uint8")
    roads[:, np.arange(side) % 100 < 6] = roads[:, :, np.arange(side) % 150 < 6] = 1
    yield "prepare", ["prepare", scene, "--labels", mines, "--out", folder / "data"]
    yield "check", ["check", folder / "data"]
    yield (
        "test",
        ["test", "swdf_quick", model, "--data", folder / "data", "--work-dir", folder / "t"],
    )
    yield "predict", ["predict", model, scene, "--skip-range-check", "--out", folder / "map"]
    yield "measure", ["measure", before, "--permits", permits, "--out", folder / "measured"]
    speckled = blobs("speckled.tif", 0.01, 0.6, side // 4)
    yield (
        "measure, speckle",
        ["measure", speckled, "--permits", permits, "--out", folder / "specks"],
    )
    yield "measure, polygons", ["measure", mines, "--permits", permits, "--out", folder / "drawn"]
    yield "change", ["change", before, after, "--out", folder / "changed"]
    dates = [blobs("2023.tif", 8, 0.2), before, after]
    yield "series", ["series", *dates, "--permits", permits, "--out", folder / "history"]
    yield (
        "roads",
        ["roads", write_raster(folder / "roads.tif", roads, 1), "--out", folder / "roads"],
    )
    yield "sample", ["sample", before, "--out", folder / "points.gpkg"]
    points = [folder / "points.gpkg", "--field", "map_class"]
    yield "estimate", ["estimate", before, *points, "--out", folder / "estimated"]


def through_python(arguments: list[Any]) -> float:
    options = vars(build_parser().parse_args(map(str, arguments)))
    function = getattr(apis, options.pop("command"))
    options = {key: x for key, x in options.items() if key not in ("report", "on_scene")}
    if arguments[0] == "test":
        options["cfg_options"] = {"log_level": "ERROR"}
    start = time.perf_counter()
    function(**options)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=lambda text: Path(text).resolve())
    parser.add_argument("--side", type=int, default=1000, help="of the small input, in pixels")
    parser.add_argument("--cli", action="store_true")
    parser.add_argument("--only", nargs="+")
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    times: dict[str, list[tuple[float, float]]] = {}
    for side in (args.side, round(args.side * 10**0.5)):
        with tempfile.TemporaryDirectory() as folder:
            for name, arguments in cases(Path(folder), side, args.model):
                if args.only and name not in args.only:
                    continue
                again = [] if arguments[0] in ("check", "test") else ["--overwrite"]
                seconds = through_python(arguments)
                whole = run_command(OURS, *arguments, *again).seconds if args.cli else np.nan
                times.setdefault(name, []).append((seconds, whole))
    for name, (small, large) in times.items():
        print(
            f"{name:<18} Python {small[0]:5.2f} s, {large[0]:5.2f} s, {large[0] / small[0]:4.1f}x; "
            f"command line {small[1]:5.2f} s, {large[1]:5.2f} s"
        )


if __name__ == "__main__":
    main()
