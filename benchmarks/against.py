"""Whole commands, side by side with another checkout of this package.

    git worktree add ../baseline 60817b0
    python benchmarks/against.py ../baseline MODEL TILES... {scene,batch,aoi,accuracy}

TILES are square GeoTIFFs of one size. The scene is a deflated mosaic of them, with no overviews.
"""

import argparse
import itertools
import math
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import rasterio
import shapely
from rasterio.features import rasterize
from rasterio.windows import Window
from timing import OURS, Cost, compare_commands, run_command


def write_mosaic(tiles: Sequence[Path], path: Path, count: int) -> None:
    """Of `count` tiles a side, placed where the first lies."""
    with rasterio.open(tiles[0]) as first:
        side, names = min(first.shape), first.descriptions
        layout = {"tiled": True, "blockxsize": 256, "blockysize": 256, "compress": "deflate"}
        profile = first.profile | layout | {"height": count * side, "width": count * side}
    profile |= {"bigtiff": "if_safer", "num_threads": "all_cpus"}
    # A small cache, since the peak memory of a child process starts from this one's.
    with rasterio.Env(GDAL_CACHEMAX=2**26), rasterio.open(path, "w", **profile) as mosaic:
        mosaic.descriptions = names
        for index, tile in zip(range(count**2), itertools.cycle(tiles)):
            with rasterio.open(tile) as source:
                place = Window(index % count * side, index // count * side, side, side)
                mosaic.write(source.read(window=Window(0, 0, side, side)), window=place)


def write_aoi(scene: Path, path: Path) -> None:
    """A square of a hundredth of the scene, off its centre."""
    with rasterio.open(scene) as raster:
        side = raster.width // 10
        ground = shapely.box(*raster.window_bounds(Window(3 * side, 6 * side, side, side)))
        gpd.GeoSeries([ground], crs=raster.crs).to_file(path)


def accuracy(
    trees: dict[str, Path], model: Path, tiles: list[Path], labels: Path, out: Path
) -> None:
    """IoU on the tiles, and on a mosaic of them; and whether window edges show in the mosaic."""
    truths, mines, count = [], gpd.read_file(labels), math.ceil(len(tiles) ** 0.5)
    for tile in tiles:
        with rasterio.open(tile) as raster:
            shapes = mines.to_crs(raster.crs).geometry
            truths.append(rasterize(shapes, raster.shape, transform=raster.transform) > 0)
    write_mosaic(tiles, out / "mosaic.tif", count)
    side = min(truths[0].shape)
    cells = [truths[index % len(tiles)][:side, :side] for index in range(count**2)]
    whole = np.block([cells[row * count : (row + 1) * count] for row in range(count)])
    for name, tree in trees.items():
        run_command(tree, "predict", model, *tiles, "--out", out / name)
        run_command(tree, "predict", model, out / "mosaic.tif", "--out", out / f"{name}_mosaic")
        maps = [_band(out / name / tile.stem / "classes.tif", 1) == 1 for tile in tiles]
        mosaic = _band(out / f"{name}_mosaic/mosaic/classes.tif", 1) == 1
        percent = _band(out / f"{name}_mosaic/mosaic/probability.tif", 2).astype(float)
        # A seam is a row or a column across which the map jumps. The tiles' own edges are left out.
        jumps = np.array([np.abs(np.diff(x, axis=0)).mean(1) for x in (percent, percent.T)])
        inner = jumps[:, np.abs((np.arange(jumps.shape[1]) + side / 2) % side - side / 2) > 16]
        print(
            f"{name}: IoU {_iou(maps, truths):.1f} on the tiles and {_iou([mosaic], [whole]):.1f} "
            f"on the mosaic, whose largest jump is {inner.max() / np.median(inner):.1f}x the median"
        )


def _band(path: Path, number: int) -> np.ndarray:
    with rasterio.open(path) as raster:
        return raster.read(number)


def _iou(maps: Sequence[np.ndarray], truths: Sequence[np.ndarray]) -> float:
    pairs = list(zip(maps, truths, strict=True))
    return 100 * sum((a & b).sum() for a, b in pairs) / sum((a | b).sum() for a, b in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("baseline", type=Path)
    parser.add_argument("model", type=Path)
    parser.add_argument("tiles", type=Path, nargs="+")
    parser.add_argument("case", choices=["scene", "batch", "aoi", "accuracy"])
    parser.add_argument("--labels", type=Path, help="for accuracy")
    parser.add_argument("--count", type=int, default=12, help="tiles along the scene's side")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    trees = {"baseline": args.baseline.resolve(), "ours": OURS}
    model, tiles = args.model.resolve(), [tile.resolve() for tile in args.tiles]
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        if args.case == "accuracy":
            return accuracy(trees, model, tiles, args.labels, out)
        inputs: list[object] = [*tiles[:16]]
        if args.case != "batch":
            write_mosaic(tiles, scene := out / "scene.tif", args.count)
            write_aoi(scene, out / "aoi.gpkg")
            inputs = [scene, "--aoi", out / "aoi.gpkg"] if args.case == "aoi" else [scene]

        def predict(tree: Path, *given: object) -> Cost:
            with tempfile.TemporaryDirectory() as results:
                return run_command(tree, "predict", model, *given, "--out", results)

        for tree in trees.values():  # so that each has its kernel compiled and cached
            predict(tree, tiles[0])
        compare_commands({k: partial(predict, x, *inputs) for k, x in trees.items()}, args.rounds)


if __name__ == "__main__":
    main()
