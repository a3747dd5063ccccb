import numpy as np
import pytest
import rasterio
from affine import Affine
from PIL import Image
from rasterio.windows import Window

from mmseg_mining.errors import InputError
from mmseg_mining.geo import resampling
from mmseg_mining.io.rasters import find_rasters
from mmseg_mining.io.scene import Scene
from tests.helpers import north_up, write_raster


def read(path, **options):
    with Scene.open(path, **options) as scene:
        return scene.read()


@pytest.mark.parametrize(
    ("dtype", "value"), [("uint16", 60_000), ("int16", -1234), ("float32", 0.0625)]
)
def test_values_keep_their_range_and_bands_their_order(tmp_path, dtype, value):
    array = np.ones((10, 4, 5), dtype)
    array[2] = value
    image = read(write_raster(tmp_path / "a.tif", array), bands=[3, 1])
    assert image.shape == (2, 4, 5) and (image[0] == value).all() and (image[1] == 1).all()


@pytest.mark.parametrize("kind", ["value", "nan", "mask", "alpha", "collar", "option"])
def test_every_kind_of_nodata_becomes_nan(tmp_path, kind):
    path, missing = tmp_path / "a.tif", np.tri(40, 40, -15, bool)
    image, options = np.full((3, 40, 40), 50, "uint8"), {}
    if kind == "value":
        write_raster(path, np.where(missing, -5, image.astype("int16")), nodata=-5)
    elif kind == "nan":
        write_raster(path, np.where(missing, np.nan, image))
    elif kind == "mask":
        with rasterio.open(write_raster(path, image), "r+") as raster:
            raster.write_mask(~missing)
    elif kind == "alpha":
        alpha = (255 * ~missing[None]).astype("uint8")
        write_raster(path, np.vstack([image, alpha]), photometric="rgb", alpha="yes")
    elif kind == "collar":
        write_raster(path, image * ~missing)
    else:
        write_raster(path, np.where(missing, 255, image))
        options = {"nodata": 255}
    np.testing.assert_array_equal(read(path, **options), np.where(missing, np.nan, image))


def test_dark_pixels_are_not_nodata(tmp_path):
    image = np.full((3, 40, 40), 50, "uint8")
    image[:, 20:25, 20:25] = 0
    assert not np.isnan(read(write_raster(tmp_path / "shadow.tif", image))).any()
    image[:2] = 9
    assert not np.isnan(read(write_raster(tmp_path / "no_blue.tif", image, nodata=0))).any()


def test_infrared_tagged_as_alpha_is_data_when_asked_for(tmp_path):
    image = np.full((4, 4, 4), 9, "uint8")
    image[3] = 0
    path = write_raster(tmp_path / "a.tif", image, photometric="rgb", alpha="yes")
    np.testing.assert_array_equal(read(path, bands=[1, 2, 3, 4]), image)


@pytest.mark.parametrize("pixel_size", [4, 25])
def test_resampling_matches_pillow_in_any_window(tmp_path, monkeypatch, pixel_size):
    monkeypatch.setattr(resampling, "PIECE", 16)
    image = np.random.rand(2, 50, 60).astype("float32")
    with Scene.open(write_raster(tmp_path / "a.tif", image), pixel_size=pixel_size) as scene:
        size = scene.grid.shape[::-1]
        expected = np.stack([Image.fromarray(band).resize(size, Image.BILINEAR) for band in image])
        assert scene.grid.pixel_size() == pytest.approx(pixel_size, rel=0.01)
        np.testing.assert_allclose(scene.read(), expected, atol=1e-5)
        np.testing.assert_allclose(
            scene.read(Window(3, 5, 9, 7)), expected[:, 5:12, 3:12], atol=1e-5
        )


def test_resampling_leaves_no_halo_beside_nodata(tmp_path):
    image = np.where(np.tri(40, dtype=bool), -9999, 7).astype("int16")
    resampled = read(write_raster(tmp_path / "a.tif", image, nodata=-9999), pixel_size=25)
    assert 0.3 < np.isnan(resampled).mean() < 0.6
    np.testing.assert_allclose(resampled[~np.isnan(resampled)], 7, rtol=1e-5)


@pytest.mark.parametrize(
    ("crs", "transform", "metres"),
    [
        ("EPSG:32650", north_up(), 10),
        ("EPSG:3857", Affine(20, 0, 0, 0, -20, 8_399_738), 10),  # 60 degrees north
        ("EPSG:2227", Affine(10, 0, 6_561_666, 0, -10, 2_000_000), 3.048),  # feet
        ("EPSG:4326", Affine(1e-4, 0, 179.9998, 0, -1e-4, 0), 11.09),
    ],
)
def test_pixel_size_is_in_ground_metres(tmp_path, crs, transform, metres):
    with Scene.open(
        write_raster(tmp_path / "a.tif", np.ones((4, 3), "uint8"), transform, crs)
    ) as scene:
        assert scene.grid.pixel_size() == pytest.approx(metres, rel=0.005)


def test_side_files_are_passed_over(tmp_path):
    for name in ("a.TIF", "b.tiff", "c.jp2", "a.TIF.aux.xml", "a.TIF.ovr", "._a.TIF", "Thumbs.db"):
        (tmp_path / name).touch()
    found = find_rasters([tmp_path, tmp_path / "a.TIF"])
    assert [path.name for path in found] == ["a.TIF", "b.tiff", "c.jp2"]


def test_a_truncated_file_is_named(tmp_path):
    path = write_raster(tmp_path / "cut.tif", np.random.rand(3, 200, 200))
    path.write_bytes(path.read_bytes()[:9000])
    with pytest.raises(InputError, match=r"cut\.tif: cannot be read"):
        read(path)
