"""How `predict` scales, and how much of its time the network gets.

SCENE is repeated to the sizes needed, so the polygons are as dense as in a real map. Each case runs
in a process of its own, and times leave out imports and loading the model.

    python benchmarks/predict.py scaling MODEL SCENE
    python benchmarks/predict.py large MODEL SCENE
    python benchmarks/predict.py network MODEL SCENE
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import rasterio
from rasterio.windows import Window

from mmseg_mining.geo.grid import blocks


@dataclass(frozen=True)
class Cost:
    seconds: float
    network_seconds: float
    megabytes: float
    polygons: int


def repeat_scene(source: Path, path: Path, height: int, width: int) -> None:
    with rasterio.open(source) as scene:
        values, names = scene.read(), scene.descriptions
        layout = {"tiled": True, "blockxsize": 256, "blockysize": 256, "bigtiff": "if_safer"}
        profile = scene.profile | layout | {"compress": "deflate", "zlevel": 1}
    with rasterio.open(path, "w", **profile | {"height": height, "width": width}) as raster:
        raster.descriptions = names
        for block in blocks(Window(0, 0, width, height), 1024):
            rows, cols = (np.arange(*span) for span in block.toranges())
            part = values.take(rows, 1, mode="wrap").take(cols, 2, mode="wrap")
            raster.write(part, window=block)


def measure_predict(model: Path, scene: Path) -> Cost:
    from mmseg_mining.apis import predict
    from mmseg_mining.inference.network import Network

    spent = {"__init__": 0.0, "__call__": 0.0}

    def timed(name: str) -> Any:
        method = getattr(Network, name)

        def call(*arguments: Any) -> Any:
            start = time.perf_counter()
            result = method(*arguments)
            spent[name] += time.perf_counter() - start
            return result

        return patch.object(Network, name, call)

    warm = Network(model)
    warm(np.zeros((1, len(warm.card.imagery.bands), 64, 64), np.float32))
    with timed("__init__"), timed("__call__"):
        start = time.perf_counter()
        summary = predict(model, scene, scene.parent / "out").scenes[0].summary
        seconds = time.perf_counter() - start - spent["__init__"]
    megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    polygons = sum(entry["polygons"] for entry in summary["classes"])
    return Cost(seconds, spent["__call__"], megabytes, polygons)


def run_case(model: Path, source: Path, height: int, width: int) -> Cost:
    spawn = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, spawn.Pool(1, maxtasksperchild=1) as pool:
        scene = Path(folder, "scene.tif")
        pool.apply(repeat_scene, (source, scene, height, width))
        cost = pool.apply(measure_predict, (model, scene))
    print(
        f"{width:>6} x {height:<6} {cost.seconds:6.1f} s, "
        f"{cost.network_seconds / cost.seconds:.1%} in the network, "
        f"{cost.megabytes:.0f} MB at the peak, {cost.polygons} polygons",
        flush=True,
    )
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["scaling", "large", "network"])
    parser.add_argument("model", type=Path)
    parser.add_argument("scene", type=Path)
    args = parser.parse_args()
    if args.case != "scaling":
        side = 20_000 if args.case == "large" else 4096
        run_case(args.model, args.scene, side, side)
        return
    for name, order in (("wide", 1), ("tall", -1)):
        small, large = (
            run_case(args.model, args.scene, *(2000, n)[::order]) for n in (4000, 40_000)
        )
        print(
            f"{name}: ten times the pixels take {large.seconds / small.seconds:.2f}x the time "
            f"and {large.megabytes / small.megabytes:.2f}x the memory"
        )


if __name__ == "__main__":
    main()
