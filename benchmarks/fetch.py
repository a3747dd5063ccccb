"""`fetch` against odc-stac, on a synthetic catalogue on the local disk, so without a network.

It needs `pip install odc-stac`. Both sides write the median of the clear pixels as a COG.

    python benchmarks/fetch.py [--sides 2048 6144] [--dates 8]
"""

import argparse
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

import geopandas as gpd
import numpy as np
import pystac
import rasterio
import shapely
from affine import Affine
from timing import OURS, Cost, compare_commands, run_command, run_process

CRS, CORNER = "EPSG:32722", Affine(10, 0, 500_000, 0, -10, 8_000_000)
BANDS = ["red", "green", "blue"]
CLEAR, CLOUD = 4, 9  # in SCL


def write_catalogue(folder: Path, side: int, dates: int) -> None:
    """A third of each date is cloud."""
    random = np.random.default_rng(side)
    ground = gpd.GeoSeries([shapely.box(*CORNER @ (0.5, side - 0.5), *CORNER @ (side - 0.5, 0.5))])
    ground.set_crs(CRS).to_file(folder / "aoi.gpkg")
    outline, items = ground.set_crs(CRS).to_crs("EPSG:4326")[0], []
    for index in range(dates):
        day = datetime(2023, 6, 1, 13) + timedelta(5 * index)
        geometry = shapely.geometry.mapping(outline)
        item = pystac.Item(f"S2_{day:%Y%m%d}", geometry, list(outline.bounds), day, {})
        item.collection_id = "sentinel-2-l2a"
        item.stac_extensions = ["https://stac-extensions.github.io/projection/v1.1.0/schema.json"]
        item.properties["proj:epsg"] = int(CRS[5:])
        clouds = random.choice([CLEAR, CLEAR, CLOUD], (side // 128, side // 128)).astype("uint8")
        layers = {name: random.integers(200, 1500, (side, side), np.uint16) for name in BANDS}
        for name, pixels in {**layers, "scl": clouds.repeat(64, 0).repeat(64, 1)}.items():
            item.add_asset(name, write_asset(folder / f"{item.id}_{name}.tif", pixels, side))
        items.append(item)
    pystac.ItemCollection(items).save_object(str(folder / "items.json"))


def write_asset(path: Path, pixels: np.ndarray, side: int) -> pystac.Asset:
    transform = CORNER @ Affine.scale(side / len(pixels))
    layout = {"tiled": True, "blockxsize": 1024, "blockysize": 1024, "compress": "deflate"}
    grid = (*pixels.shape, 1, CRS, transform)
    with rasterio.open(path, "w", "GTiff", *grid, pixels.dtype, 0, **layout) as raster:
        raster.write(pixels, 1)
    fields = {
        "proj:shape": list(pixels.shape),
        "proj:transform": list(transform)[:6],
        "raster:bands": [{"scale": 1e-4, "offset": 0, "nodata": 0, "data_type": pixels.dtype.name}],
    }
    return pystac.Asset(str(path), media_type=pystac.MediaType.COG, extra_fields=fields)


def with_odc_stac(folder: Path) -> None:
    import odc.stac

    items = pystac.ItemCollection.from_file(str(folder / "items.json"))
    chunks = {"time": -1, "x": 1024, "y": 1024}
    cube = odc.stac.load(items, [*BANDS, "scl"], groupby="solar_day", resolution=10, chunks=chunks)
    clear = cube[BANDS].to_array("band").astype("float32").where(cube.scl == CLEAR)
    median = clear.median("time").round().fillna(-32768).astype("int16").compute()
    median.odc.write_cog(folder / "peer.tif", nodata=-32768, overwrite=True)


def ours(folder: Path) -> Cost:
    with tempfile.TemporaryDirectory(dir=folder) as out:
        inputs = "--aoi", folder / "aoi.gpkg", "--catalog", folder / "items.json"
        return run_command(OURS, "fetch", *inputs, "--dates", "2023/2023", "--out", out)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sides", type=int, nargs="+", default=[2048, 6144], help="in pixels")
    parser.add_argument("--dates", type=int, default=8)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--as-peer", type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_peer:
        with_odc_stac(args.as_peer)
        return
    for side in args.sides:
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            with ProcessPoolExecutor(1) as pool:  # a child's peak memory starts from its parent's
                pool.submit(write_catalogue, folder, side, args.dates).result()
            peer = partial(run_process, OURS, sys.executable, __file__, "--as-peer", folder)
            cases = {f"odc-stac, {side} px": peer, f"fetch, {side} px": partial(ours, folder)}
            compare_commands(cases, args.rounds)


if __name__ == "__main__":
    main()
