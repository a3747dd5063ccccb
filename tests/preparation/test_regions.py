"""One dataset from several regions, each with its own labels and units."""

from pathlib import Path

import numpy as np
import pytest

from mmseg_mining import apis
from mmseg_mining.errors import InputError
from tests.helpers import box, mine_scene, north_up, read_band, read_tile, write_layer, write_raster

NAMES = ["B4", "B3", "B2"]


@pytest.fixture
def regions():
    """West has a layer in lon/lat, east one in UTM and other units, and south has masks."""
    mines = {
        name: box(col + 10, 20, 30, 20)
        for name, col in {"west": 0, "east": 5000, "south": 9000}.items()
    }
    mine_scene("images/west.tif", [mines["west"]], names=NAMES)
    mine_scene("east.tif", [mines["east"]], col=5000)
    reflectance = (read_band("east.tif", [1, 2, 3]) / 1e4).astype("float32")
    write_raster("images/east.tif", reflectance, north_up(5000), names=NAMES[::-1])
    mask = mine_scene("images/south.tif", [mines["south"]], col=9000, names=NAMES)
    write_raster("masks/south.tif", 255 * mask, north_up(9000))
    write_layer("west.geojson", [mines["west"]], to_crs=4326, kind=["pit"])
    write_layer("east.gpkg", [mines["east"]], kind=["dump"])
    return ["west.geojson", "east.gpkg", "masks"]


def test_each_scene_gets_its_own_regions_labels(regions):
    manifest = apis.prepare("images", regions, "data", scale={"east.*": 1e4}, split="1:1:1")
    assert (
        manifest.classes == ["background", "mining"] and len({x.site for x in manifest.tiles}) == 3
    )
    for tile in manifest.tiles:
        image, mask, _ = read_tile(Path("data"), tile)
        np.testing.assert_array_equal(mask, image[0] > 1100)


def test_classes_are_joined_by_name(regions):
    options = {"scale": {"east.*": 1e4}, "split": "1:0:0", "class_field": "kind"}
    manifest = apis.prepare("images", regions, "data", **options)
    held = {x.source: manifest.classes[1 + np.argmax(x.class_pixels[1:])] for x in manifest.tiles}
    assert held == {"west.tif": "pit", "east.tif": "dump", "south.tif": "mining"}


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        (["west.geojson", "masks"], "east.tif: lies under none of the labels"),
        (["west.geojson", "east.gpkg", "twin.gpkg", "masks"], "under east.gpkg and twin.gpkg"),
        (["west.geojson", "east.gpkg", "far.gpkg", "masks"], "far.gpkg: labels none"),
    ],
)
def test_labels_that_leave_a_doubt_are_refused(regions, labels, cause):
    write_layer("twin.gpkg", [box(5010, 10, 5, 5)])
    write_layer("far.gpkg", [box(3000, 10, 5, 5)])
    with pytest.raises(InputError, match=cause):
        apis.prepare("images", labels, "data", scale={"east.*": 1e4})
