import numpy as np
import pyproj
import pytest
from affine import Affine

from mmseg_mining.apis import prepare
from mmseg_mining.datasets import FolderDataset
from mmseg_mining.errors import InputError
from tests.helpers import (
    NORTH,
    UTM,
    WEST,
    box,
    mine_scene,
    north_up,
    read_band,
    read_tile,
    three_sites,
    write_layer,
    write_raster,
)

pytestmark = pytest.mark.usefixtures("registered")
MINE = [box(140, 140, 20, 20)]


@pytest.fixture
def inputs(tmp_path):
    mine_scene(tmp_path / "a.tif", MINE, (300, 300))
    return tmp_path / "a.tif", write_layer(tmp_path / "m.gpkg", MINE), tmp_path / "out"


def aux_tiles(manifest, out):
    return [(tile.window, read_band(tile.aux_path(out))) for tile in manifest.tiles]


def test_a_raster_on_another_grid_is_aligned(inputs, tmp_path):
    """Its values are a plane in the image's coordinates, which bilinear resampling keeps exact."""
    lon, lat = pyproj.Transformer.from_crs(UTM, 4326, always_xy=True).transform(WEST, NORTH)
    transform = Affine(2e-4, 0, lon - 0.003, 0, -2e-4, lat + 0.003)
    centres = transform @ tuple(np.mgrid[:200, :200][::-1] + 0.5)
    x, y = pyproj.Transformer.from_crs(4326, UTM, always_xy=True).transform(*centres)
    dsm = write_raster(
        tmp_path / "dsm.tif", (x - WEST + 2 * (NORTH - y)) / 10, transform, "EPSG:4326"
    )
    manifest = prepare(*inputs, aux=dsm, aux_as_is=True, tile=128, split="1:0:0")
    for (col, row, width, height), aux in aux_tiles(manifest, inputs[2]):
        rows, cols = np.mgrid[row : row + height, col : col + width] + 0.5
        np.testing.assert_allclose(aux, cols + 2 * rows, atol=0.1)


def test_heights_become_relief_whatever_the_tiles(inputs, tmp_path):
    heights = 900.0 + 0.5 * np.arange(300) + np.zeros((300, 1))
    heights[140:160, 140:160] -= 30
    dsm = write_raster(tmp_path / "dsm.tif", heights)
    whole = prepare(*inputs, aux=dsm, tile=300, split="1:0:0")
    ((_, relief),) = aux_tiles(whole, inputs[2])
    assert relief[150, 150] == pytest.approx(-30, abs=0.3) and abs(relief[130, 130]) < 0.3
    tiled = prepare(*inputs, aux=dsm, tile=100, split="1:0:0", overwrite=True)
    for (col, row, width, height), aux in aux_tiles(tiled, inputs[2]):
        np.testing.assert_allclose(aux, relief[row : row + height, col : col + width], atol=1e-3)


def test_further_bands_of_the_image(dataset):
    manifest = FolderDataset(dataset, "train").manifest
    tile = manifest.tiles[0]
    np.testing.assert_array_equal(
        read_band(tile.aux_path(dataset), [1, 2]), read_tile(dataset, tile)[0][[3, 1]]
    )
    assert manifest.aux.imagery.mean == [manifest.imagery.mean[3], manifest.imagery.mean[1]]


def test_it_moves_with_the_image_and_keeps_its_values(dataset):
    def sample(*kinds):
        np.random.seed(3)
        pipeline = [
            {"type": kind} for kind in ("LoadRaster", "RandomZoom", "RandomDihedral", *kinds)
        ]
        return FolderDataset(dataset, "train", with_aux=True, pipeline=pipeline)[0]["img"]

    moved, jittered = sample(), sample("RandomRadiometry")
    np.testing.assert_array_equal(moved[..., 4:], moved[..., [3, 1]])
    np.testing.assert_array_equal(jittered[..., 4:], moved[..., 4:])
    assert (jittered[..., :4] != moved[..., :4]).all()


def test_a_missing_or_misplaced_raster_is_named(tmp_path):
    images, mines = three_sites(tmp_path)
    for index, name in enumerate("ab"):
        write_raster(tmp_path / f"dsm/{name}_dsm.tif", np.ones((64, 96)), north_up(1000 * index))
    with pytest.raises(InputError, match=r"c\.tif: none found"):
        prepare(images, mines, tmp_path / "out", aux=tmp_path / "dsm")
    write_raster(tmp_path / "dsm/c_dsm.tif", np.ones((64, 96)))
    with pytest.raises(InputError, match=r"c_dsm\.tif: covers only 0%"):
        prepare(images, mines, tmp_path / "out", aux=tmp_path / "dsm")
