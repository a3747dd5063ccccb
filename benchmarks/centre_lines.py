"""Road lines, rasterised on an image's grid and passed through `roads`, against themselves.

python benchmarks/centre_lines.py IMAGE LINES [--width 4]
"""

import argparse
import tempfile
from pathlib import Path

import geopandas as gpd
import networkx as nx
import numpy as np
import shapely

from mmseg_mining import apis
from mmseg_mining.analysis.centre_lines import ends_of, merged
from mmseg_mining.geo.plane import Plane
from mmseg_mining.geo.shapes import burn
from mmseg_mining.io.rasters import create_geotiff, read_grid
from mmseg_mining.io.vectors import Layer


def describe(lines: np.ndarray) -> tuple[float, np.ndarray, int]:
    """Length, junctions and the number of connected networks."""
    ends, degree = ends_of(lines)
    junctions = shapely.points([node for node, count in degree.items() if count > 2])
    return shapely.length(lines).sum(), junctions, nx.number_connected_components(nx.Graph(ends))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", type=Path)
    parser.add_argument("lines", type=Path)
    parser.add_argument("--width", type=float, default=4, help="in metres")
    args = parser.parse_args()
    grid, layer = read_grid(args.image), Layer.read(args.lines)
    plane = Plane.of_grids([grid])
    with tempfile.TemporaryDirectory() as folder:
        with create_geotiff(Path(folder, "roads.tif"), grid, 1, "uint8") as raster:
            raster.write(burn(layer.buffered(args.width / 2).on_grid(grid), grid.whole), 1)
        apis.roads(Path(folder, "roads.tif"), folder)
        found = gpd.read_file(Path(folder, "roads.gpkg"), layer="roads").to_crs(plane.crs)

    # Snapping to 10 cm joins the lines that were drawn to meet.
    drawn = layer.features.to_crs(plane.crs).intersection(plane.outline(grid))
    truth = merged(shapely.get_parts(shapely.union_all(drawn.to_numpy(), grid_size=0.1)))
    length, junctions, networks = describe(truth)
    own_length, own_junctions, own_networks = describe(found.geometry.to_numpy())
    near = shapely.distance(junctions, shapely.MultiPoint(list(own_junctions))) <= args.width
    print(f"Length: {own_length:.0f} m for {length:.0f} m ({own_length / length - 1:+.1%})")
    print(
        f"Junctions: {near.sum()} of {len(junctions)} within a width; {len(own_junctions)} in all"
    )
    print(f"Connected networks: {own_networks} for {networks}")


if __name__ == "__main__":
    main()
